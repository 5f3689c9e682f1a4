/* Mutexes, condition variables and barriers through pshm.h. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "roles.h"

static const pshm_type U64 = {.name = "u64", .size = 8, .alignment = 8};
static pshm_store *store;
static pshm_mutex *mutex;
static pshm_condvar *changed;
static pshm_store_barrier *barrier;
static uint64_t *counter;

static void open_all(void) {
    void *data;
    store = open_store();
    OK(pshm_mutex_open(store, PSHM_OPEN_OR_CREATE, "counter", &U64, NULL, NULL, PSHM_FOREVER, &mutex));
    OK(pshm_condvar_open(store, PSHM_OPEN_OR_CREATE, "changed", PSHM_FOREVER, &changed));
    OK(pshm_store_barrier_open(store, PSHM_OPEN_OR_CREATE, "barrier", 2, PSHM_FOREVER, &barrier));
    OK(pshm_mutex_data(mutex, &data));
    counter = data;
}

static void *unlock_anothers(void *nothing) {
    FAILS(PSHM_ERR_MISUSE, pshm_mutex_unlock(mutex));
    GIVES_UP(pshm_mutex_lock(mutex, limit, NULL));
    return nothing;
}

static void misuse(void) {
    pthread_t thread;
    int status;
    open_all();
    FAILS(PSHM_ERR_MISUSE, pshm_mutex_unlock(mutex));
    FAILS(PSHM_ERR_MISUSE, pshm_mutex_mark_repaired(mutex));
    FAILS(PSHM_ERR_MISUSE, pshm_condvar_wait(changed, mutex, NULL, NULL, PSHM_FOREVER, NULL));
    OK(pshm_mutex_lock(mutex, PSHM_NOW, NULL));
    FAILS(PSHM_ERR_MISUSE, pshm_mutex_lock(mutex, PSHM_FOREVER, NULL));
    FAILS(PSHM_ERR_NULL, pshm_condvar_wait(NULL, mutex, NULL, NULL, PSHM_FOREVER, NULL));
    if (fork() == 0) {
        void *data;
        FAILS(PSHM_ERR_FORKED, pshm_mutex_data(mutex, &data));
        FAILS(PSHM_ERR_FORKED, pshm_mutex_lock(mutex, PSHM_FOREVER, NULL));
        FAILS(PSHM_ERR_FORKED, pshm_mutex_unlock(mutex));
        pshm_mutex_free(mutex);
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
    CHECK(pthread_create(&thread, NULL, unlock_anothers, NULL) == 0 && pthread_join(thread, NULL) == 0);
    pshm_mutex_free(mutex);
    open_all();
    OK(pshm_mutex_lock(mutex, PSHM_NOW, NULL));
}

static void nulls(void) {
    pshm_mutexes *mutexes;
    void *data;
    bool flag;
    open_all();
    pshm_mutex *other;
    const int results[] = {
        pshm_mutex_open(NULL, PSHM_OPEN, "a", NULL, NULL, NULL, -1, &other),
        pshm_mutex_data(NULL, &data),
        pshm_mutex_data(mutex, NULL),
        pshm_mutex_lock(NULL, -1, NULL),
        pshm_mutex_unlock(NULL),
        pshm_mutex_owner_died(NULL, &flag),
        pshm_mutex_mark_repaired(NULL),
        pshm_mutexes_open(store, PSHM_OPEN, NULL, NULL, 1, NULL, NULL, -1, &mutexes),
        pshm_mutexes_get(NULL, 0, &other),
        pshm_condvar_open(store, PSHM_OPEN, "changed", -1, NULL),
        pshm_condvar_wait(changed, NULL, NULL, NULL, -1, NULL),
        pshm_condvar_notify(NULL),
        pshm_store_barrier_open(store, PSHM_OPEN, "barrier", 0, -1, NULL),
        pshm_store_barrier_wait(NULL, -1, NULL),
        pshm_store_barrier_reset(NULL),
    };
    for (size_t at = 0; at < sizeof results / sizeof *results; at++) FAILS(PSHM_ERR_NULL, results[at]);
    pshm_mutex_free(NULL), pshm_mutexes_free(NULL), pshm_condvar_free(NULL), pshm_store_barrier_free(NULL);
}

static void arrays(void) {
    pshm_mutexes *all;
    pshm_mutex *first, *last;
    open_all();
    OK(pshm_mutexes_open(store, PSHM_CREATE, "bare", NULL, 3, NULL, NULL, PSHM_FOREVER, &all));
    CHECK(pshm_mutexes_len(all) == 3 && pshm_mutexes_len(NULL) == 0);
    FAILS(PSHM_ERR_ARGUMENT, pshm_mutexes_get(all, 3, &last));
    OK(pshm_mutexes_get(all, 0, &first)), OK(pshm_mutexes_get(all, 2, &last));
    pshm_mutexes_free(all);
    FAILS(PSHM_ERR_WRONG_TYPE, pshm_mutexes_open(store, PSHM_OPEN, "bare", &U64, 0, NULL, NULL, -1, &all));
    OK(pshm_mutex_lock(last, PSHM_NOW, NULL)), OK(pshm_mutex_lock(first, PSHM_NOW, NULL));
    OK(pshm_mutex_unlock(first));
    halt();
}

static void *add(void *nothing) {
    for (int count = 0; count < 20000; count++) {
        OK(pshm_mutex_lock(mutex, PSHM_FOREVER, NULL));
        ++*counter;
        OK(pshm_mutex_unlock(mutex));
    }
    return nothing;
}

/* Two threads share one handle. */
static void adder(void) {
    pthread_t thread;
    open_all();
    OK(pshm_store_barrier_wait(barrier, PSHM_FOREVER, NULL));
    CHECK(pthread_create(&thread, NULL, add, NULL) == 0);
    add(NULL);
    CHECK(pthread_join(thread, NULL) == 0);
    OK(pshm_condvar_notify(changed));
    pshm_store_barrier_free(barrier);
}

static bool has_reached(void *value, void *goal) { return *(uint64_t *)value == *(uint64_t *)goal; }

static void watcher(void) {
    uint64_t goal = 80000;
    open_all();
    GIVES_UP((OK(pshm_mutex_lock(mutex, PSHM_NOW, NULL)), pshm_condvar_wait(changed, mutex, NULL, NULL, limit, NULL)));
    OK(pshm_mutex_lock(mutex, PSHM_NOW, NULL));
    say("ready");
    OK(pshm_condvar_wait(changed, mutex, has_reached, &goal, PSHM_FOREVER, NULL));
    CHECK(*counter == goal);
    OK(pshm_mutex_unlock(mutex));
}

static void holder(void) {
    open_all();
    OK(pshm_mutex_lock(mutex, PSHM_FOREVER, NULL));
    *counter = 7;
    halt();
}

static void heir(void) {
    bool has_died;
    open_all();
    GIVES_UP(pshm_mutex_lock(mutex, limit, &has_died));
    say("ready");
    FAILS(PSHM_ERR_OWNER_DIED, pshm_mutex_lock(mutex, PSHM_FOREVER, NULL));
    CHECK(pshm_mutex_lock(mutex, PSHM_NOW, &has_died) == PSHM_OK && has_died && *counter == 7);
    OK(pshm_mutex_mark_repaired(mutex));
    CHECK(pshm_mutex_owner_died(mutex, &has_died) == PSHM_OK && !has_died);
    OK(pshm_mutex_unlock(mutex));
    OK(pshm_mutex_lock(mutex, PSHM_NOW, NULL));
}

static void party(void) {
    open_all();
    GIVES_UP(pshm_store_barrier_wait(barrier, limit, NULL));
    halt();
}

static void *arrive(void *is_last) {
    OK(pshm_store_barrier_wait(barrier, PSHM_FOREVER, is_last));
    return NULL;
}

static void survivor(void) {
    pthread_t thread;
    bool is_last[2];
    open_all();
    CHECK(pshm_store_barrier_parties(barrier) == 2 && pshm_store_barrier_parties(NULL) == 0);
    say("ready");
    FAILS(PSHM_ERR_PARTY_DIED, pshm_store_barrier_wait(barrier, PSHM_FOREVER, NULL));
    OK(pshm_store_barrier_reset(barrier));
    CHECK(pthread_create(&thread, NULL, arrive, &is_last[0]) == 0);
    arrive(&is_last[1]);
    CHECK(pthread_join(thread, NULL) == 0 && is_last[0] != is_last[1]);
}

MAIN(ROLE(misuse), ROLE(nulls), ROLE(arrays), ROLE(adder), ROLE(watcher), ROLE(holder), ROLE(heir), ROLE(party),
     ROLE(survivor))
