/* Collectives, windows and joining through an all-gather, at three ranks. */
#include "rank.h"

enum { RANKS = 3, LEN = 200000 };
static unsigned char bytes[RANKS * LEN];

static void barriers(void) {
    /* The others arrive only once rank 0 has timed out. */
    if (me == 0) FAILS(PSHM_ERR_TIMED_OUT, pshm_job_barrier(endpoint, MILLISECOND));
    if (me != 0) OK(pshm_recv_into(endpoint, previous, NULL, 0, PSHM_FOREVER, NULL));
    if (next != 0) OK(pshm_send(endpoint, next, NULL, 0, PSHM_FOREVER));
    barrier();

    int64_t id;
    OK(pshm_job_barrier_notify(endpoint, me));
    FAILS(PSHM_ERR_MISMATCH, pshm_job_barrier_wait(endpoint, PSHM_FOREVER, &id));
    OK(pshm_job_barrier_notify(endpoint, me == 1 ? (int64_t)UINT32_MAX : PSHM_NO_BARRIER_ID));
    OK(pshm_job_barrier_wait(endpoint, PSHM_FOREVER, &id));
    CHECK(id == UINT32_MAX);
    OK(pshm_job_barrier_notify(endpoint, PSHM_NO_BARRIER_ID));
    OK(pshm_job_barrier_wait(endpoint, PSHM_FOREVER, &id));
    CHECK(id == PSHM_NO_BARRIER_ID);
}

static void transfers(void) {
    OK(pshm_job_broadcast(endpoint, 1, fill(bytes, LEN, me), LEN, PSHM_FOREVER));
    CHECK(is_filled(bytes, LEN, 1));

    int all[RANKS];
    OK(pshm_job_exchange(endpoint, &next, all, sizeof next, PSHM_FOREVER));
    CHECK(all[0] == 1 && all[1] == 2 && all[2] == 0);
    /* Rank 0's part is in its place, and the others' are overwritten. */
    OK(pshm_job_exchange(endpoint, fill(bytes, LEN, me), bytes, LEN, PSHM_FOREVER));
    for (int rank = 0; rank < RANKS; rank++) CHECK(is_filled(bytes + rank * LEN, LEN, rank));
    OK(pshm_job_exchange(endpoint, NULL, NULL, 0, PSHM_FOREVER));
}

static bool all_have_counted(void *unused) {
    (void)unused;
    uint64_t count;
    OK(pshm_atomic64(endpoint, PSHM_COMMON, 8, PSHM_ATOMIC_LOAD, 0, &count));
    return count == RANKS;
}

static void windows(void) {
    void *own;
    size_t len;
    FAILS(PSHM_ERR_NO_WINDOW, pshm_put(endpoint, me, 0, bytes, 1));
    OK(pshm_window_create(endpoint, LEN + 16, me == 0 ? PSHM_WINDOW_SPARSE : 0));
    OK(pshm_window_data(endpoint, me, &own, &len));
    CHECK(len == LEN + 16);
    barrier();

    OK(pshm_put(endpoint, next, 16, fill(bytes, LEN, me), LEN));
    OK(pshm_fence(endpoint));
    OK(pshm_atomic64(endpoint, PSHM_COMMON, 8, PSHM_ATOMIC_ADD, 1, NULL));
    OK(pshm_window_wake(endpoint, PSHM_COMMON));
    OK(pshm_wait_until(endpoint, all_have_counted, NULL, PSHM_FOREVER));
    CHECK(is_filled((char *)own + 16, LEN, previous));
    OK(pshm_get(endpoint, previous, 16, bytes, LEN));
    CHECK(is_filled(bytes, LEN, next));

    FAILS(PSHM_ERR_OUT_OF_RANGE, pshm_put(endpoint, next, 17, bytes, LEN));
    FAILS(PSHM_ERR_OUT_OF_RANGE, pshm_get(endpoint, next, SIZE_MAX, bytes, 2));
    FAILS(PSHM_ERR_MISALIGNED, pshm_atomic64(endpoint, next, 4, PSHM_ATOMIC_ADD, 1, NULL));
    FAILS(PSHM_ERR_ARGUMENT, pshm_atomic32(endpoint, next, 4, 99, 1, NULL));
}

static void atomics(void) {
    /* An operation, its operand, and what it finds. */
    static const int steps[][3] = {
        {PSHM_ATOMIC_SWAP, 13, 0}, {PSHM_ATOMIC_ADD, 5, 13}, {PSHM_ATOMIC_SUB, 4, 18},
        {PSHM_ATOMIC_AND, 7, 14},  {PSHM_ATOMIC_OR, 12, 6},  {PSHM_ATOMIC_XOR, 5, 14},
        {PSHM_ATOMIC_MIN, 7, 11},  {PSHM_ATOMIC_MAX, 9, 7},  {PSHM_ATOMIC_LOAD, 1, 9},
    };
    uint32_t narrow;
    uint64_t wide;
    for (size_t step = 0; step < sizeof steps / sizeof *steps; step++) {
        OK(pshm_atomic32(endpoint, next, 4, steps[step][0], steps[step][1], &narrow));
        OK(pshm_atomic64(endpoint, next, 8, steps[step][0], steps[step][1], &wide));
        CHECK((int)narrow == steps[step][2] && wide == narrow);
    }
    for (int again = 0; again < 2; again++) {
        OK(pshm_compare_exchange32(endpoint, next, 4, 9, UINT32_MAX, &narrow));
        OK(pshm_compare_exchange64(endpoint, next, 8, 9, UINT64_MAX, &wide));
        CHECK(again ? narrow == UINT32_MAX && wide == UINT64_MAX : narrow == 9 && wide == 9);
    }
}

static int gather(const void *mine, void *all, size_t len, void *runtime) {
    return pshm_job_exchange(runtime, mine, all, len, PSHM_FOREVER);
}

static void joining_through(pshm_job_options *options) {
    pshm_endpoint *near;
    OK(pshm_job_options_set(options, PSHM_JOB_MAX_LOCAL_SIZE, 2));
    OK(pshm_join_through(options, size, gather, endpoint, &near));
    CHECK(pshm_size(near) == (me < 2 ? 2 : 1) && pshm_global_rank(near, pshm_rank(near)) == me);
    CHECK(pshm_local_rank(near, 2) == (me < 2 ? PSHM_NO_RANK : 0) && pshm_global_rank(near, 2) == PSHM_NO_RANK);
    OK(pshm_leave(near));
    FAILS(PSHM_ERR_ALL_GATHER, pshm_join_through(options, size, gather, NULL, &near));
}

int main(void) {
    pshm_job_options *options;
    OK(pshm_job_options_new(&options));
    OK(pshm_job_options_set(options, PSHM_JOB_COMMON_LEN, 16));
    join(options);
    CHECK(size == RANKS);
    barriers();
    transfers();
    windows();
    atomics();
    joining_through(options);
    pshm_job_options_free(options);
    return leave();
}
