/* Three ranks. The test kills rank 2, and the others carry on until rank 1 leaves. */
#include "rank.h"

static int statuses[3];

static int note(int rank, int status, void *context) {
    CHECK(context == statuses && statuses[rank] == PSHM_RANK_ALIVE);
    statuses[rank] = status;
    return PSHM_OK;
}

static bool has_gone(void *status) { return *(int *)status != PSHM_RANK_ALIVE; }

int main(void) {
    join(NULL);
    OK(pshm_on_departure(endpoint, note, statuses));
    FAILS(PSHM_ERR_MISUSE, pshm_on_departure(endpoint, note, statuses));
    barrier();
    say("ready");
    if (me == 2) hear();

    pshm_message message;
    int status, other = 1 - me;
    FAILS(PSHM_ERR_DIED, pshm_recv(endpoint, PSHM_ANY_RANK, PSHM_FOREVER, &message));
    CHECK(pshm_last_error_rank() == 2);
    SAYS("rank 2 died");
    FAILS(PSHM_ERR_DIED, pshm_job_barrier(endpoint, PSHM_FOREVER));
    FAILS(PSHM_ERR_DIED, pshm_wait_until(endpoint, never, NULL, PSHM_FOREVER));
    FAILS(PSHM_ERR_DIED, pshm_send(endpoint, 2, NULL, 0, PSHM_FOREVER));
    OK(pshm_rank_status(endpoint, 2, &status));
    CHECK(status == PSHM_RANK_DIED && statuses[2] == PSHM_RANK_DIED);
    FAILS(PSHM_ERR_TIMED_OUT, pshm_wait_among(endpoint, &other, 1, never, NULL, MILLISECOND));
    say("bereaved");
    hear();

    OK(pshm_send(endpoint, other, &me, sizeof me, PSHM_FOREVER));
    OK(pshm_recv_among(endpoint, (int[]){0, 1}, 2, PSHM_FOREVER, &message));
    CHECK(message.source == other && *(const int *)message.payload == other);
    pshm_message_release(&message);
    if (me == 0) {
        OK(pshm_wait_among(endpoint, NULL, 0, has_gone, &statuses[1], PSHM_FOREVER));
        CHECK(statuses[1] == PSHM_RANK_LEFT);
        FAILS(PSHM_ERR_LEFT, pshm_recv(endpoint, 1, PSHM_FOREVER, &message));
    }
    OK(pshm_leave(endpoint));
    return 0;
}
