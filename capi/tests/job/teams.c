/* Making teams, and the collectives that move data, among at most four ranks. */
#include "team.h"

enum { PART = 40000, MOST = 4 };
static unsigned char mine[MOST * PART], all[MOST * MOST * PART];

static void equal_parts(void) {
    int root = size - 1;
    OK(ended(pshm_team_barrier(world, how)));
    OK(ended(pshm_team_broadcast(world, root, fill(mine, PART, me), PART, how)));
    CHECK(is_filled(mine, PART, root));
    OK(ended(pshm_team_exchange(world, fill(all + me * PART, PART, me), all, PART, how)));
    for (int rank = 0; rank < size; rank++) CHECK(is_filled(all + rank * PART, PART, rank));

    OK(ended(pshm_team_gather(world, root, fill(mine, PART, me + 9), me == root ? all : NULL, PART, NULL, how)));
    for (int rank = 0; rank < size && me == root; rank++) CHECK(is_filled(all + rank * PART, PART, rank + 9));
    OK(ended(pshm_team_scatter(world, root, me == root ? all : NULL, all + 1, PART, NULL, how)));
    CHECK(is_filled(all + 1, PART, me + 9));

    for (int rank = 0; rank < size; rank++) fill(all + rank * PART, PART, me * MOST + rank);
    OK(ended(pshm_team_all_to_all(world, all, all, PART, NULL, NULL, how)));
    for (int rank = 0; rank < size; rank++) CHECK(is_filled(all + rank * PART, PART, rank * MOST + me));
}

static void unequal_parts(void) {
    size_t lengths[MOST], own[MOST], len = (size_t)me * PART, at = 0;
    for (int rank = 0; rank < size; rank++) lengths[rank] = (size_t)rank * PART, own[rank] = len;
    OK(ended(pshm_team_gather(world, 0, fill(mine, len, me), all, len, me == 0 ? lengths : NULL, how)));
    for (int rank = 0; rank < size && me == 0; at += lengths[rank++]) CHECK(is_filled(all + at, lengths[rank], rank));
    OK(ended(pshm_team_scatter(world, 0, all, memset(mine, 0, len), len, lengths, how)));
    CHECK(is_filled(mine, len, me));

    static unsigned char sent[sizeof all];
    at = 0;
    for (int rank = 0; rank < size; at += lengths[rank++]) fill(sent + at, lengths[rank], me * MOST + rank);
    OK(ended(pshm_team_all_to_all(world, sent, all, 0, lengths, own, how)));
    for (int rank = 0; rank < size; rank++) CHECK(is_filled(all + rank * len, len, rank * MOST + me));
}

static void a_split_renumbers(void) {
    pshm_team *part;
    OK(pshm_team_split(world, me == 1 ? PSHM_NO_COLOUR : 5, -me, PATIENCE, &part));
    CHECK((part == NULL) == (me == 1));
    if (!part) return;
    int rank = pshm_team_rank(part), count = pshm_team_size(part), before = (rank + count - 1) % count, sender;
    CHECK(count == (size == 1 ? 1 : size - 1) && pshm_team_member(part, rank) == me);
    CHECK(pshm_team_member(part, 0) == (size == 2 ? 0 : size - 1) && pshm_team_member(part, count - 1) == 0);
    CHECK(pshm_team_member(part, count) == PSHM_NO_RANK && pshm_team_member(part, -1) == PSHM_NO_RANK);

    pshm_receipt receipt;
    FAILS(PSHM_ERR_TOO_LONG,
          pshm_team_send_recv(part, (rank + 1) % count, 3, &me, sizeof me, ANYTHING, NULL, 0, &receipt));
    CHECK(receipt.source == before && receipt.tag == 3 && receipt.len == sizeof me);
    FAILS(PSHM_ERR_WOULD_BLOCK, pshm_team_probe(world, ANYTHING, PSHM_NOW, NULL));
    OK(pshm_team_recv_into(part, FROM(before, 3), &sender, sizeof sender, NULL, NULL));
    CHECK(sender == pshm_team_member(part, before));

    /* An operation outlives its team's handle. */
    pshm_operation *last;
    OK(pshm_team_barrier(part, &last));
    pshm_team_free(part);
    OK(finish(last));
}

static void revoking_frees_a_collective(void) {
    pshm_team *pair;
    pshm_operation *lonely;
    OK(pshm_team_of(endpoint, (int[]){2, 0}, 2, 0, PATIENCE, &pair));
    CHECK(pshm_team_rank(pair) == (me == 0));
    if (me == 0) OK(pshm_team_send(pair, 0, 0, NULL, 0, NULL));
    if (me == 2) {
        bool cancelled;
        /* The other has the team before it is revoked. */
        OK(pshm_team_recv_into(pair, FROM(1, 0), NULL, 0, NULL, NULL));
        OK(pshm_team_exchange(pair, mine, all, 8, &lonely));
        OK(pshm_operation_cancel(lonely, &cancelled));
        CHECK(!cancelled);
        FAILS(PSHM_ERR_MISUSE, pshm_operation_free(lonely));
        SAYS("revoke its team");
        OK(pshm_team_revoke(pair));
        OK(pshm_operation_free(lonely));
    }
    FAILS(PSHM_ERR_REVOKED, pshm_team_probe(pair, ANYTHING, PATIENCE, NULL));
    CHECK(pshm_last_error_rank() == 2);
    pshm_team_free(pair);
}

int main(void) {
    join_world(NULL);
    CHECK(pshm_team_rank(world) == me && pshm_team_size(world) == size);
    both_ways(equal_parts);
    both_ways(unequal_parts);
    a_split_renumbers();
    if (size > 2 && me % 2 == 0) revoking_frees_a_collective();
    return leave_world();
}
