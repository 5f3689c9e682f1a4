/* Three ranks. The test kills rank 1, and the others go on as a team of two. */
#include "team.h"

int main(void) {
    join_world(NULL);
    barrier();
    int sum = me + 1, other = 2 - me;
    pshm_operation *reduction = NULL, *receive;
    pshm_pattern survivor = {.sources = &other, .source_count = 1};
    OK(pshm_team_recv_into(world, &survivor, NULL, 0, NULL, &receive));
    if (me == 0) OK(pshm_team_all_reduce(world, &sum, &sum, 1, SUM_OF_INTS, &reduction));
    say("ready");
    if (me == 1) hear();

    if (me == 0) {
        FAILS(PSHM_ERR_DIED, finish(reduction));
        CHECK(pshm_last_error_rank() == 1);
        FAILS(PSHM_ERR_TIMED_OUT, pshm_operation_wait(receive, MILLISECOND, NULL));
        OK(pshm_team_revoke(world));
    }
    /* It does not depend on the dead rank, so only the revocation ends it. */
    int result = finish(receive);
    CHECK(result == PSHM_ERR_REVOKED || result == PSHM_ERR_DIED);

    pshm_team *survivors;
    uint64_t least;
    OK(pshm_team_shrink(world, 10 - (uint64_t)me, PATIENCE, &least, &survivors));
    pshm_team_free(world);
    CHECK(least == 8 && pshm_team_size(survivors) == 2 && pshm_team_member(survivors, 1) == 2);
    sum = me + 1;
    OK(pshm_team_all_reduce(survivors, &sum, &sum, 1, SUM_OF_INTS, NULL));
    CHECK(sum == 4);
    pshm_team_free(survivors);
    OK(pshm_leave(endpoint));
    return 0;
}
