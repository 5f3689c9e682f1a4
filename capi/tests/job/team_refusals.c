/* Bad arguments to the calls of teams, between two ranks. */
#include "team.h"

#include <sys/wait.h>
#include <unistd.h>

static int values[300];

/* Rank 0 makes the call. It counts as a collective, so rank 1's fails too. The next barrier tells both, and
 * then they are in step. */
#define COUNTS(number, call)                                                                                           \
    do {                                                                                                               \
        if (me == 0) FAILS(number, call);                                                                              \
        if (me == 1) FAILS(PSHM_ERR_MISMATCH, pshm_team_exchange(world, &me, values, sizeof me, NULL));                \
        FAILS(PSHM_ERR_MISMATCH, pshm_team_barrier(world, NULL));                                                      \
        OK(pshm_team_barrier(world, NULL));                                                                            \
    } while (0)

static void keep_first(void *so_far, const void *next_values, size_t count, void *context) {
    (void)so_far, (void)next_values, (void)count, (void)context;
}

static int reduce_by(pshm_reduction reduction) {
    return ended(pshm_team_all_reduce(world, values, values, 1, &reduction, how));
}

static void collectives(void) {
    size_t lengths[] = {1, 1}, huge[] = {SIZE_MAX, 2};
    COUNTS(PSHM_ERR_NULL, ended(pshm_team_broadcast(world, 0, NULL, 1, how)));
    COUNTS(PSHM_ERR_ARGUMENT, ended(pshm_team_broadcast(world, -1, values, 1, how)));
    COUNTS(PSHM_ERR_NO_SUCH_RANK, ended(pshm_team_broadcast(world, 2, values, 1, how)));
    COUNTS(PSHM_ERR_NULL, ended(pshm_team_exchange(world, values, NULL, 1, how)));
    COUNTS(PSHM_ERR_NULL, ended(pshm_team_gather(world, 0, NULL, values, 1, NULL, how)));
    COUNTS(PSHM_ERR_ARGUMENT, ended(pshm_team_scatter(world, 0, values, values, 1, huge, how)));
    COUNTS(PSHM_ERR_ARGUMENT, ended(pshm_team_gather(world, 0, values, values, 1, huge, how)));
    COUNTS(PSHM_ERR_NULL, ended(pshm_team_all_to_all(world, values, values, 1, lengths, NULL, how)));
    COUNTS(PSHM_ERR_NULL, ended(pshm_team_all_reduce(world, values, values, 1, NULL, how)));
    COUNTS(PSHM_ERR_NULL, ended(pshm_team_all_reduce(world, NULL, NULL, 1, SUM_OF_INTS, how)));
    COUNTS(PSHM_ERR_ARGUMENT, ended(pshm_team_all_reduce(world, values, (char *)values + 9, 1, SUM_OF_INTS, how)));
    COUNTS(PSHM_ERR_ARGUMENT, ended(pshm_team_reduce_scatter(world, values, values, SIZE_MAX, SUM_OF_INTS, how)));
    COUNTS(PSHM_ERR_ARGUMENT, ended(pshm_team_reduce(world, -1, values, values, 1, SUM_OF_INTS, how)));
    COUNTS(PSHM_ERR_NO_SUCH_RANK, ended(pshm_team_reduce(world, 2, values, values, 1, SUM_OF_INTS, how)));
    COUNTS(PSHM_ERR_ARGUMENT, reduce_by((pshm_reduction){.type = PSHM_NUMBER_U8}));
    COUNTS(PSHM_ERR_ARGUMENT, reduce_by((pshm_reduction){.type = 13, .op = PSHM_REDUCE_SUM}));
    COUNTS(PSHM_ERR_MISUSE, reduce_by((pshm_reduction){.type = PSHM_NUMBER_F32, .op = PSHM_REDUCE_XOR}));
    COUNTS(PSHM_ERR_ARGUMENT, reduce_by((pshm_reduction){.fold = keep_first}));
    COUNTS(PSHM_ERR_ARGUMENT, reduce_by((pshm_reduction){.fold = keep_first, .size = 1, .reserved = 1}));
    COUNTS(PSHM_ERR_ARGUMENT, reduce_by((pshm_reduction){.fold = keep_first, .size = 1, .op = PSHM_REDUCE_SUM}));
    COUNTS(PSHM_ERR_TOO_LARGE, reduce_by((pshm_reduction){.fold = keep_first, .size = 513}));

    FAILS(PSHM_ERR_MISMATCH, reduce_by((pshm_reduction){.type = PSHM_NUMBER_I32, .op = PSHM_REDUCE_MIN + me}));
    SAYS("i32 by maximum");
    FAILS(PSHM_ERR_MISMATCH, reduce_by((pshm_reduction){.fold = keep_first, .size = 5 + (size_t)me}));
    SAYS("values of 6 bytes");
    FAILS(PSHM_ERR_NULL, ended(pshm_team_barrier(NULL, how)));
}

static void messages(void) {
    pshm_message message;
    FAILS(PSHM_ERR_NULL, ended(pshm_team_send(NULL, 0, 0, values, 1, how)));
    FAILS(PSHM_ERR_NULL, ended(pshm_team_send(world, 0, 0, NULL, 1, how)));
    FAILS(PSHM_ERR_ARGUMENT, ended(pshm_team_send(world, PSHM_ANY_RANK, 0, values, 1, how)));
    FAILS(PSHM_ERR_NO_SUCH_RANK, ended(pshm_team_send(world, 2, 0, values, 1, how)));
    FAILS(PSHM_ERR_NULL, ended(pshm_team_recv(world, ANYTHING, NULL, how)));
    FAILS(PSHM_ERR_NULL, ended(pshm_team_recv(world, NULL, &message, how)));
    CHECK(message.payload == NULL);
    FAILS(PSHM_ERR_NO_SUCH_RANK, ended(pshm_team_recv(world, FROM(2, 0), &message, how)));
    FAILS(PSHM_ERR_ARGUMENT, ended(pshm_team_recv(world, FROM(-1, 0), &message, how)));
    FAILS(PSHM_ERR_ARGUMENT, ended(pshm_team_recv(world, &(pshm_pattern){.reserved = 1}, &message, how)));
    FAILS(PSHM_ERR_NULL, ended(pshm_team_recv(world, &(pshm_pattern){.source_count = 1}, &message, how)));
    FAILS(PSHM_ERR_ARGUMENT, ended(pshm_team_recv(world, &(pshm_pattern){.sources = &me}, &message, how)));
    FAILS(PSHM_ERR_NULL, ended(pshm_team_recv_into(world, ANYTHING, NULL, 1, NULL, how)));
    FAILS(PSHM_ERR_NO_SUCH_RANK, pshm_team_send_recv(world, me, 0, values, 1, FROM(2, 0), values, 1, NULL));
    FAILS(PSHM_ERR_WOULD_BLOCK, pshm_team_probe(world, ANYTHING, PSHM_NOW, NULL));
    FAILS(PSHM_ERR_ARGUMENT, pshm_team_probe(world, ANYTHING, -2, NULL));
}

static void handles(void) {
    pshm_team *team = world;
    pshm_endpoint *none = NULL;
    bool has_ended;
    size_t index;
    FAILS(PSHM_ERR_NULL, pshm_world(NULL, &team));
    CHECK(team == NULL);
    FAILS(PSHM_ERR_NULL, pshm_team_of(endpoint, NULL, 1, 0, PATIENCE, &team));
    FAILS(PSHM_ERR_MISUSE, pshm_team_of(endpoint, &next, 1, 0, PATIENCE, &team));
    COUNTS(PSHM_ERR_NULL, pshm_team_split(world, 0, 0, PATIENCE, NULL));
    COUNTS(PSHM_ERR_ARGUMENT, pshm_team_split(world, -2, 0, PATIENCE, &team));
    FAILS(PSHM_ERR_NULL, pshm_team_shrink(world, 0, PATIENCE, NULL, NULL));
    FAILS(PSHM_ERR_NULL, pshm_team_revoke(NULL));
    CHECK(pshm_team_rank(NULL) == PSHM_NO_RANK && pshm_team_size(NULL) == 0);
    CHECK(pshm_team_member(NULL, 0) == PSHM_NO_RANK);
    pshm_team_free(NULL);
    FAILS(PSHM_ERR_NULL, pshm_operation_test(NULL, &has_ended, NULL));
    FAILS(PSHM_ERR_NULL, pshm_operation_wait(NULL, PSHM_NOW, NULL));
    FAILS(PSHM_ERR_NULL, pshm_operation_cancel(NULL, NULL));
    FAILS(PSHM_ERR_NULL, pshm_operation_wait_any(NULL, 1, PSHM_NOW, &index));
    FAILS(PSHM_ERR_NULL, pshm_operation_wait_any(NULL, 0, PSHM_NOW, NULL));
    FAILS(PSHM_ERR_NULL, pshm_operation_wait_all(NULL, 1, PSHM_NOW));
    OK(pshm_operation_free(NULL));
    FAILS(PSHM_ERR_NULL, pshm_rejoin(NULL));
    FAILS(PSHM_ERR_NULL, pshm_rejoin(&none));
}

static void a_child_is_no_member(void) {
    pshm_operation *receive;
    int status;
    OK(pshm_team_recv_into(world, FROM(me, 0), NULL, 0, NULL, &receive));
    if (fork() == 0) {
        FAILS(PSHM_ERR_FORKED, pshm_team_barrier(world, NULL));
        FAILS(PSHM_ERR_FORKED, pshm_operation_cancel(receive, NULL));
        FAILS(PSHM_ERR_FORKED, finish(receive));
        pshm_team_free(world);
        FAILS(PSHM_ERR_FORKED, pshm_rejoin(&endpoint));
        _exit(endpoint != NULL);
    }
    CHECK(wait(&status) > 0 && status == 0);
    OK(pshm_operation_free(receive));
}

int main(void) {
    join_world(NULL);
    both_ways(collectives);
    both_ways(messages);
    handles();
    a_child_is_no_member();
    return leave_world();
}
