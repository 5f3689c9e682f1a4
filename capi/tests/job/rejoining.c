/* Three ranks under `pshm run --restart 1`. Rank 1 is killed, and the others rejoin with its successor. */
#include "team.h"

#include <signal.h>

static int unheard = 1;

static int greet(const pshm_active_message *message, void *context) {
    pshm_endpoint *same = context;
    CHECK(message->source == previous && pshm_rank(same) == me);
    FAILS(PSHM_ERR_MISUSE, pshm_rejoin(&same));
    SAYS("handler");
    unheard--;
    return PSHM_OK;
}

static void is_held(void) {
    FAILS(PSHM_ERR_MISUSE, pshm_rejoin(&endpoint));
    SAYS("free them");
}

static void rejoin_once_nothing_holds_it(void) {
    pshm_operation *operation;
    pshm_message message;
    pshm_events *events;
    is_held();
    OK(pshm_team_send(world, me, 0, NULL, 0, &operation));
    pshm_team_free(world);
    is_held();
    OK(finish(operation));
    OK(pshm_recv(endpoint, me, PATIENCE, &message));
    is_held();
    pshm_message_release(&message);
    OK(pshm_events_open(endpoint, &events));
    is_held();
    pshm_events_free(events);

    pshm_endpoint *before = endpoint;
    OK(pshm_rejoin(&endpoint));
    CHECK(endpoint == before);
}

int main(void) {
    join_world(NULL);
    OK(pshm_on_request(endpoint, 0, greet, endpoint, NULL));
    if (pshm_is_restart()) {
        CHECK(me == 1);
        pshm_team_free(world);
    } else {
        if (me == 1) raise(SIGKILL);
        FAILS(PSHM_ERR_DIED, pshm_team_probe(world, FROM(1, 0), PATIENCE, NULL));
        rejoin_once_nothing_holds_it();
    }
    OK(pshm_request(endpoint, next, 0, NULL, 0, NULL, 0, PATIENCE));
    OK(pshm_wait_until(endpoint, is_zero, &unheard, PATIENCE));
    puts("whole again");
    return leave();
}
