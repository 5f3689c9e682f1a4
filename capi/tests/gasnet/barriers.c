/* Names, mismatches and the broadcast, on at least three nodes. */
#include "node.h"

enum { NAMED = 0, ANONYMOUS = GASNET_BARRIERFLAG_ANONYMOUS, MISMATCH = GASNET_ERR_BARRIER_MISMATCH };

static int by_trying;

static int pass(int id, int flags, int later_id, int later_flags) {
    int outcome;
    gasnet_barrier_notify(id, flags);
    if (!by_trying) return gasnet_barrier_wait(later_id, later_flags);
    while ((outcome = gasnet_barrier_try(later_id, later_flags)) == GASNET_ERR_NOT_READY) {}
    return outcome;
}

static void differ_on(gasnet_node_t odd) {
    int is_odd = ME == odd, id = 0, flags = is_odd ? NAMED : ANONYMOUS;
    OK(pass(is_odd ? -1 : 5, flags, is_odd ? -1 : 6, flags));
    CHECK(gasnet_barrier_result(&id) == 0 && id == -1);
    OK(pass(ME, ANONYMOUS, ME, NAMED));
    CHECK(gasnet_barrier_result(&id) != 0);
    OK(pass(ME, GASNET_BARRIERFLAG_UNNAMED, ME, GASNET_BARRIERFLAG_UNNAMED));
    FAILS(MISMATCH, pass(is_odd, NAMED, is_odd, NAMED));
    OK(pass(0, NAMED, 9, ANONYMOUS));

    /* It reaches nodes that gave no name, and does not outlast its barrier. */
    flags = is_odd ? GASNET_BARRIERFLAG_MISMATCH : ANONYMOUS;
    FAILS(MISMATCH, pass(0, flags, 0, flags));
    OK(gasnet_barrier(1, NAMED));
    OK(gasnet_barrier(2, NAMED));

    /* A wrong name in the wait fails that node alone. */
    FAILS(is_odd ? MISMATCH : GASNET_OK, pass(7, is_odd ? ANONYMOUS : NAMED, 7 + is_odd, NAMED));
}

static void broadcast_from(gasnet_node_t root, int flags) {
    static int source[50000], destination[50000];
    for (int at = 0; at < COUNT(source); at++) source[at] = at * (ME + 1) + flags;
    gasnet_coll_broadcast(GASNET_TEAM_ALL, destination, root, ME == root ? source : NULL, sizeof source, flags);
    for (int at = 0; at < COUNT(source); at++) CHECK(destination[at] == at * ((int)root + 1) + flags);
}

static int may_arrive;

static void on_go(gasnet_token_t token) { (void)token, may_arrive = 1; }

int main(int argc, char **argv) {
    gasnet_handlerentry_t go = {0, HANDLER(on_go)};
    OK(gasnet_init(&argc, &argv));
    OK(gasnet_attach(&go, 1, 0, 0));
    CHECK(segment_of(NEXT) == NULL);
    gasnet_coll_init(NULL, 0, NULL, 0, 0);

    if (ME == 1) GASNET_BLOCKUNTIL(may_arrive);
    gasnet_barrier_notify(3, NAMED);
    if (ME == 0) {
        FAILS(GASNET_ERR_NOT_READY, gasnet_barrier_try(3, NAMED));
        OK(gasnet_AMRequestShort0(1, go.index));
    }
    OK(gasnet_barrier_wait(3, NAMED));

    for (gasnet_node_t node = 0; node < gasnet_nodes(); node++) {
        OK(gasnet_set_waitmode(node % 2 ? GASNET_WAIT_SPINBLOCK : GASNET_WAIT_BLOCK));
        for (by_trying = 0; by_trying < 2; by_trying++) differ_on(node);
        broadcast_from(node, GASNET_COLL_LOCAL | GASNET_COLL_IN_ALLSYNC | GASNET_COLL_OUT_ALLSYNC);
        broadcast_from(node, GASNET_COLL_LOCAL | GASNET_COLL_IN_NOSYNC | GASNET_COLL_OUT_MYSYNC);
    }
    return finish();
}
