/* What the C tests of teams share. */
#ifndef TEAM_H
#define TEAM_H

#include "rank.h"

#define PATIENCE (20000 * (int64_t)MILLISECOND)
#define FROM(rank, wanted) (&(pshm_pattern){.source = (rank), .tag = (wanted)})
#define ANYTHING (&(pshm_pattern){.source = PSHM_ANY_RANK, .ignored_bits = UINT64_MAX})
#define SUM_OF_INTS (&(pshm_reduction){.type = PSHM_NUMBER_I32, .op = PSHM_REDUCE_SUM})

static pshm_team *world;

static inline void join_world(const pshm_job_options *options) {
    join(options);
    OK(pshm_world(endpoint, &world));
}

/* The team outlives the endpoint's handle. */
static inline int leave_world(void) {
    OK(pshm_leave(endpoint));
    OK(pshm_team_barrier(world, NULL));
    pshm_team_free(world);
    return 0;
}

/* Waits for an operation, frees it, and returns its result. */
static inline int finish(pshm_operation *operation) {
    int result = pshm_operation_wait(operation, PATIENCE, NULL);
    OK(pshm_operation_free(operation));
    return result;
}

/* Pass `how` as a call's last argument, and its result to `ended`. It blocks if `how` is NULL. */
static pshm_operation **how;

static inline int ended(int result) {
    if (how && result != PSHM_OK) CHECK(*how == NULL);
    return how && result == PSHM_OK ? finish(*how) : result;
}

static inline void both_ways(void (*test)(void)) {
    pshm_operation *operation;
    test();
    how = &operation;
    test();
    how = NULL;
}

#endif
