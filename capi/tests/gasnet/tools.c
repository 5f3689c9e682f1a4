/* gasnet_tools.h */
#include "node.h"

#if !(GASNET_PAR && GASNET_SEGMENT_FAST && HAVE_PTHREAD_H && PLATFORM_OS_LINUX && PLATFORM_ARCH_64) || PLATFORM_ARCH_32
#error "clients would take a wrong branch"
#endif

enum { THREADS = 3, ROUNDS = 20000 };

static gasnett_atomic_t count = gasnett_atomic_init(0), running = gasnett_atomic_init(THREADS);
static gasnett_atomic64_t wide = gasnett_atomic64_init(UINT32_MAX);
static gasnett_mutex_t mutex = GASNETT_MUTEX_INITIALIZER;
static gasnett_cond_t all_done = GASNETT_COND_INITIALIZER;
static int guarded, is_over;
GASNETT_THREADKEY_DECLARE(key);
GASNETT_THREADKEY_DEFINE(key);

static void *work(void *argument) {
    CHECK(gasnett_threadkey_get(key) == NULL);
    gasnett_threadkey_set(key, argument);
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t seen;
        gasnett_atomic_increment(&count, 0);
        do seen = gasnett_atomic64_read(&wide, 0);
        while (!gasnett_atomic64_compare_and_swap(&wide, seen, seen + 1, GASNETT_ATOMIC_ACQ_IF_TRUE));
        gasnett_mutex_lock(&mutex);
        guarded++;
        gasnett_mutex_unlock(&mutex);
    }
    CHECK(gasnett_threadkey_get(key) == argument);
    if (gasnett_atomic_decrement_and_test(&running, GASNETT_ATOMIC_MB_PRE)) {
        gasnett_mutex_lock(&mutex);
        is_over = 1;
        gasnett_cond_broadcast(&all_done);
        gasnett_mutex_unlock(&mutex);
    }
    return NULL;
}

static void share_between_threads(void) {
    pthread_t threads[THREADS];
    char own[THREADS] = {0};
    gasnett_threadkey_set(key, &count);
    for (int at = 0; at < THREADS; at++) OK(pthread_create(&threads[at], NULL, work, &own[at]));
    gasnett_mutex_lock(&mutex);
    while (!is_over) gasnett_cond_wait(&all_done, &mutex);
    FAILS(EBUSY, gasnett_mutex_trylock(&mutex));
    FAILS(GASNET_ERR_NOT_READY, gasnet_hsl_trylock(&mutex));
    gasnett_mutex_unlock(&mutex);
    gasnett_local_wmb(), gasnett_local_rmb(), gasnett_local_mb(), gasnett_compiler_fence();
    CHECK(guarded == THREADS * ROUNDS && gasnett_atomic_swap(&count, 1, 0) == THREADS * ROUNDS);
    CHECK(gasnett_atomic64_read(&wide, 0) == (uint64_t)UINT32_MAX + THREADS * ROUNDS);
    CHECK(gasnett_atomic_signed(gasnett_atomic_subtract(&count, 3, 0)) == -2 && gasnett_atomic_add(&count, 5, 0) == 3);
    for (int at = 0; at < THREADS; at++) OK(pthread_join(threads[at], NULL));
}

static const char *set(const char *value) { return gasnett_setenv("SETTING", value), "SETTING"; }

static void read_settings(void) {
    CHECK(gasnett_getenv_int_withdefault(set(" -12 "), 5, 0) == -12);
    CHECK(gasnett_getenv_int_withdefault(set("0x1B"), 5, 0) == 27);
    CHECK(gasnett_getenv_int_withdefault(set("3"), 5, 1024) == 3072);
    CHECK(gasnett_getenv_int_withdefault(set("1.5 GB"), 5, 1024) == 3ll << 29);
    CHECK(gasnett_getenv_int_withdefault(set(""), 5, 1024) == 5);
    CHECK(gasnett_parse_int("64k", 1) == 65536 && gasnett_parse_int("7b", 1024) == 7);
    CHECK(gasnett_parse_int("2MiB", 1) == 2 << 20 && gasnett_parse_int("9223372036854775807", 0) == INT64_MAX);
    CHECK(gasnett_getenv_dbl_withdefault(set("3/8"), 1) == 0.375);
    CHECK(gasnett_getenv_yesno_withdefault(set("Yes"), 0) && !gasnett_getenv_yesno_withdefault(set("n"), 1));
    CHECK(strcmp(gasnet_getenv("SETTING"), "n") == 0);
    gasnett_unsetenv("SETTING");
    CHECK(!gasnet_getenv("SETTING") && strcmp(gasnett_getenv_withdefault("SETTING", "other"), "other") == 0);
}

static void use_the_small_tools(void) {
    gasnett_rwlock_t lock = GASNETT_RWLOCK_INITIALIZER;
    char text[64], copy[5];
    gasnett_rwlock_rdlock(&lock);
    FAILS(EBUSY, gasnett_rwlock_trywrlock(&lock));
    gasnett_rwlock_unlock(&lock);
    OK(gasnett_rwlock_trywrlock(&lock));
    gasnett_rwlock_unlock(&lock);
    CHECK(strcmp(gasnett_format_number(3 << 20, text, sizeof text, 1), "3 MB") == 0);
    CHECK(strcmp(gasnett_format_number(2001, text, sizeof text, 0), "2001") == 0);
    CHECK(gasnett_format_op(text, GEX_OP_MIN | GEX_OP_FADD) == 9 && strcmp(text, "MIN|FADD") == 0);
    CHECK(gasnett_count0s_copy(copy, "a\0\0b", 5) == 3 && copy[3] == 'b' && gasnett_count0s_uint32_t(0xff00) == 3);
    OK(gasnett_set_affinity(sched_getcpu()));
    cpu_set_t allowed;
    CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0 && CPU_COUNT(&allowed) == 1);
}

int main(int argc, char **argv) {
    OK(gasnet_init(&argc, &argv));
    OK(gasnet_attach(NULL, 0, 0, 0));
    share_between_threads();
    read_settings();
    use_the_small_tools();

    int64_t wall_start = gasnett_gettimeofday_us();
    gasnett_tick_t start = gasnett_ticks_now();
    OK(gasnett_nsleep(10000000));
    int64_t passed = gasnett_ticks_to_us(gasnett_ticks_now() - start);
    CHECK(passed >= 10000 && passed <= 2 * (gasnett_gettimeofday_us() - wall_start));
    CHECK(gasnett_tick_granularityus() > 0 && gasnett_tick_overheadus() > 0);
    CHECK(GASNETT_PAGESIZE == sysconf(_SC_PAGESIZE) && gasnett_cpu_count() == sysconf(_SC_NPROCESSORS_ONLN));
    CHECK(gasnett_checksum("a", 1) == 0xaf63dc4c8601ec8c);
    CHECK(strcmp(gasnet_ErrorName(GASNET_ERR_BAD_ARG), "GASNET_ERR_BAD_ARG") == 0);
    return finish();
}
