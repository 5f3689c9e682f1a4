/* Part of gasnet_tools.h: memory barriers and atomics. They are real in every mode. */

#define gasnett_compiler_fence() __atomic_signal_fence(__ATOMIC_SEQ_CST)
#define gasnett_local_mb() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#define gasnett_local_rmb() __atomic_thread_fence(__ATOMIC_ACQUIRE)
/* It must also hold back later loads. */
#define gasnett_local_wmb gasnett_local_mb
#define gasnett_weak_mb gasnett_local_mb
#define gasnett_weak_rmb gasnett_local_rmb
#define gasnett_weak_wmb gasnett_local_wmb

#define GASNETT_ATOMIC_NONE 0
#define GASNETT_ATOMIC_RMB_PRE 1
#define GASNETT_ATOMIC_WMB_PRE 2
#define GASNETT_ATOMIC_RMB_POST 4
#define GASNETT_ATOMIC_WMB_POST 8
#define GASNETT_ATOMIC_MB_PRE (GASNETT_ATOMIC_RMB_PRE | GASNETT_ATOMIC_WMB_PRE)
#define GASNETT_ATOMIC_MB_POST (GASNETT_ATOMIC_RMB_POST | GASNETT_ATOMIC_WMB_POST)
#define GASNETT_ATOMIC_RMB_POST_IF_TRUE GASNETT_ATOMIC_RMB_POST
#define GASNETT_ATOMIC_RMB_POST_IF_FALSE GASNETT_ATOMIC_RMB_POST
#define GASNETT_ATOMIC_REL GASNETT_ATOMIC_WMB_PRE
#define GASNETT_ATOMIC_ACQ GASNETT_ATOMIC_RMB_POST
#define GASNETT_ATOMIC_ACQ_IF_TRUE GASNETT_ATOMIC_RMB_POST_IF_TRUE
#define GASNETT_ATOMIC_ACQ_IF_FALSE GASNETT_ATOMIC_RMB_POST_IF_FALSE

PSHM_GASNET_INLINE void pshm_gasnet_fence(int flags) {
    if (flags & (GASNETT_ATOMIC_WMB_PRE | GASNETT_ATOMIC_WMB_POST)) {
        gasnett_local_mb();
    } else if (flags) {
        gasnett_local_rmb();
    }
}

/* On x86-64, an operation that reads and writes is a full fence already. */
#ifdef __x86_64__
#define PSHM_GASNET_UNMET(flags) ((flags) & 0)
#else
#define PSHM_GASNET_UNMET(flags) (flags)
#endif

#define PSHM_GASNET_FENCED(flags, operation)            \
    pshm_gasnet_fence((flags) & GASNETT_ATOMIC_MB_PRE); \
    operation;                                          \
    pshm_gasnet_fence((flags) & GASNETT_ATOMIC_MB_POST)

#define PSHM_GASNET_UPDATE(name, word, operation, builtin)                                                      \
    PSHM_GASNET_INLINE word name##_##operation(name##_t *atomic, word value, int flags) {                       \
        PSHM_GASNET_FENCED(PSHM_GASNET_UNMET(flags), value = builtin(&atomic->word_, value, __ATOMIC_SEQ_CST)); \
        return value;                                                                                           \
    }

#define PSHM_GASNET_ATOMIC(name, word, storage)                                                                  \
    typedef storage name##_t;                                                                                    \
    PSHM_GASNET_INLINE void name##_set(name##_t *atomic, word value, int flags) {                                \
        PSHM_GASNET_FENCED(flags, __atomic_store_n(&atomic->word_, value, __ATOMIC_RELAXED));                    \
    }                                                                                                            \
    PSHM_GASNET_INLINE word name##_read(const name##_t *atomic, int flags) {                                     \
        word value;                                                                                              \
        PSHM_GASNET_FENCED(flags, value = __atomic_load_n(&atomic->word_, __ATOMIC_RELAXED));                    \
        return value;                                                                                            \
    }                                                                                                            \
    PSHM_GASNET_INLINE int name##_compare_and_swap(name##_t *atomic, word expected, word value, int flags) {     \
        int has_swapped;                                                                                         \
        PSHM_GASNET_FENCED(PSHM_GASNET_UNMET(flags),                                                             \
                           has_swapped = __sync_bool_compare_and_swap(&atomic->word_, expected, value));         \
        return has_swapped;                                                                                      \
    }                                                                                                            \
    PSHM_GASNET_UPDATE(name, word, swap, __atomic_exchange_n)                                                    \
    PSHM_GASNET_UPDATE(name, word, add, __atomic_add_fetch)                                                      \
    PSHM_GASNET_UPDATE(name, word, subtract, __atomic_sub_fetch)                                                 \
    PSHM_GASNET_INLINE void name##_increment(name##_t *atomic, int flags) { name##_add(atomic, 1, flags); }      \
    PSHM_GASNET_INLINE void name##_decrement(name##_t *atomic, int flags) { name##_subtract(atomic, 1, flags); } \
    PSHM_GASNET_INLINE int name##_decrement_and_test(name##_t *atomic, int flags) {                              \
        return name##_subtract(atomic, 1, flags) == 0;                                                           \
    }

/* Clients may cast a pointer to any number of the same size to one of these. */
typedef struct __attribute__((__may_alias__)) { uint32_t word_; } pshm_gasnet_atomic32_t;
typedef struct __attribute__((__may_alias__)) { uint64_t word_; } pshm_gasnet_atomic64_t;

PSHM_GASNET_ATOMIC(gasnett_atomic, uint32_t, pshm_gasnet_atomic32_t)
PSHM_GASNET_ATOMIC(gasnett_atomic32, uint32_t, pshm_gasnet_atomic32_t)
PSHM_GASNET_ATOMIC(gasnett_atomic64, uint64_t, pshm_gasnet_atomic64_t)
PSHM_GASNET_ATOMIC(gasnett_strongatomic, uint32_t, pshm_gasnet_atomic32_t)
PSHM_GASNET_ATOMIC(gasnett_strongatomic32, uint32_t, pshm_gasnet_atomic32_t)
PSHM_GASNET_ATOMIC(gasnett_strongatomic64, uint64_t, pshm_gasnet_atomic64_t)

#define gasnett_atomic32_init(value) {(uint32_t)(value)}
#define gasnett_atomic64_init(value) {(uint64_t)(value)}
#define gasnett_atomic_init gasnett_atomic32_init
#define gasnett_strongatomic_init gasnett_atomic32_init
#define gasnett_strongatomic32_init gasnett_atomic32_init
#define gasnett_strongatomic64_init gasnett_atomic64_init

typedef uint32_t gasnett_atomic_val_t, gasnett_strongatomic_val_t;
typedef int32_t gasnett_atomic_sval_t, gasnett_strongatomic_sval_t;
#define gasnett_atomic_signed(value) ((gasnett_atomic_sval_t)(value))
#define gasnett_strongatomic_signed gasnett_atomic_signed
#define GASNETT_ATOMIC_MAX UINT32_MAX
#define GASNETT_ATOMIC_SIGNED_MIN INT32_MIN
#define GASNETT_ATOMIC_SIGNED_MAX INT32_MAX
#define GASNETT_HAVE_ATOMIC_ADD_SUB 1
#define GASNETT_HAVE_ATOMIC_CAS 1
#define GASNETT_HAVE_STRONGATOMIC_ADD_SUB 1
#define GASNETT_HAVE_STRONGATOMIC_CAS 1
