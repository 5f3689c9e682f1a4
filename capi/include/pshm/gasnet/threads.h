/* Part of gasnet_tools.h: locks, condition variables and thread keys. They are real in every mode. */

/* For clients that size arrays by it. pshm has no limit. */
#define GASNETT_MAX_THREADS 256

PSHM_GASNET_INLINE void pshm_gasnet_require(int error, const char *action) {
    if_pf (error) gasnett_fatalerror("cannot %s: %s", action, strerror(error));
}

typedef pthread_mutex_t gasnett_mutex_t;
#define GASNETT_MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER
#define gasnett_mutex_init(mutex) pshm_gasnet_require(pthread_mutex_init(mutex, NULL), "make a lock")
#define gasnett_mutex_destroy(mutex) pshm_gasnet_require(pthread_mutex_destroy(mutex), "destroy a lock")
#define gasnett_mutex_destroy_ignoreerr pthread_mutex_destroy
#define gasnett_mutex_lock(mutex) pshm_gasnet_require(pthread_mutex_lock(mutex), "take a lock")
#define gasnett_mutex_unlock(mutex) pshm_gasnet_require(pthread_mutex_unlock(mutex), "release a lock")
#define gasnett_mutex_trylock pthread_mutex_trylock
/* GASNet checks these only in its debug builds. */
#define gasnett_mutex_assertlocked(mutex) ((void)(mutex))
#define gasnett_mutex_assertunlocked(mutex) ((void)(mutex))

/* Strict C hides them. */
#ifdef PTHREAD_RWLOCK_INITIALIZER
typedef pthread_rwlock_t gasnett_rwlock_t;
#define GASNETT_RWLOCK_INITIALIZER PTHREAD_RWLOCK_INITIALIZER
#define gasnett_rwlock_init(lock) pshm_gasnet_require(pthread_rwlock_init(lock, NULL), "make a lock")
#define gasnett_rwlock_destroy(lock) pshm_gasnet_require(pthread_rwlock_destroy(lock), "destroy a lock")
#define gasnett_rwlock_rdlock(lock) pshm_gasnet_require(pthread_rwlock_rdlock(lock), "share a lock")
#define gasnett_rwlock_wrlock(lock) pshm_gasnet_require(pthread_rwlock_wrlock(lock), "take a lock")
#define gasnett_rwlock_unlock(lock) pshm_gasnet_require(pthread_rwlock_unlock(lock), "release a lock")
#define gasnett_rwlock_tryrdlock pthread_rwlock_tryrdlock
#define gasnett_rwlock_trywrlock pthread_rwlock_trywrlock
#endif

typedef pthread_cond_t gasnett_cond_t;
#define GASNETT_COND_INITIALIZER PTHREAD_COND_INITIALIZER
#define gasnett_cond_init(cond) pshm_gasnet_require(pthread_cond_init(cond, NULL), "make a condition variable")
#define gasnett_cond_destroy(cond) pshm_gasnet_require(pthread_cond_destroy(cond), "destroy a condition variable")
#define gasnett_cond_signal(cond) pshm_gasnet_require(pthread_cond_signal(cond), "wake a thread")
#define gasnett_cond_broadcast(cond) pshm_gasnet_require(pthread_cond_broadcast(cond), "wake threads")
#define gasnett_cond_wait(cond, mutex) pshm_gasnet_require(pthread_cond_wait(cond, mutex), "wait for a condition")

#define GASNETT_THREADKEY_DECLARE(key) extern __thread void *key
#define GASNETT_THREADKEY_DEFINE(key) __thread void *key
#define gasnett_threadkey_init(key) ((void)(key))
#define gasnett_threadkey_get(key) ((void *)(key))
#define gasnett_threadkey_set(key, value) ((void)((key) = (void *)(value)))
#define gasnett_threadkey_get_noinit gasnett_threadkey_get
#define gasnett_threadkey_set_noinit gasnett_threadkey_set
