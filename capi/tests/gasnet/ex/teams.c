/* Making teams, and their collectives. */
#include "rank.h"

enum { VALUES = 20000, SCRATCH = SEGMENT / 2 };

/* Appending digits does not commute. The ballast makes a value too large for pshm's own reductions. */
typedef struct {
    uint64_t digits, scale;
    char ballast[1000];
} number_t;

static const size_t small_size = 2 * sizeof(uint64_t), large_size = sizeof(number_t);

static void append(const void *left, void *right, size_t count, const void *size) {
    for (size_t at = 0; at < count; at++) {
        const uint64_t *first = (const uint64_t *)((const char *)left + at * *(const size_t *)size);
        uint64_t *second = (uint64_t *)((char *)right + at * *(const size_t *)size);
        second[0] += first[0] * second[1];
        second[1] *= first[1];
    }
}

static void reduce_in_order(gex_TM_t team, const size_t *size) {
    gex_Rank_t rank = gex_TM_QueryRank(team), last = gex_TM_QuerySize(team) - 1;
    number_t mine = {rank + 1, 10, {0}}, all = mine, at_last = mine;
    uint64_t expected = 0;
    for (gex_Rank_t other = 0; other <= last; other++) expected = 10 * expected + other + 1;
    gex_Event_t events[] = {
        gex_Coll_ReduceToAllNB(team, &all, &all, GEX_DT_USER, *size, 1, GEX_OP_USER_NC, append, size, 0),
        gex_Coll_ReduceToOneNB(team, last, &at_last, &mine, GEX_DT_USER, *size, 1, GEX_OP_USER_NC, append, size, 0),
    };
    gex_Event_WaitAll(events, 2, 0);
    CHECK(all.digits == expected && at_last.digits == (rank == last ? expected : rank + 1));
}

/* All are under way at once. */
static void run_collectives(gex_TM_t team) {
    static double values[VALUES], sums[VALUES];
    static char sent[100000], received[sizeof sent];
    gex_Rank_t rank = gex_TM_QueryRank(team), size = gex_TM_QuerySize(team);
    int32_t negative = -(int32_t)rank, least = 1;
    uint64_t bits = 1u << rank;
    for (int at = 0; at < VALUES; at++) values[at] = at + 0.5 * rank;
    fill(sent, sizeof sent, rank);
    gex_Event_t events[] = {
        gex_Coll_BroadcastNB(team, size - 1, received, sent, sizeof sent, 0),
        gex_Coll_BarrierNB(team, 0),
        gex_Coll_ReduceToAllNB(team, sums, values, GEX_DT_DBL, sizeof(double), VALUES, GEX_OP_ADD, NULL, NULL, 0),
        gex_Coll_ReduceToOneNB(team, 0, &least, &negative, GEX_DT_I32, 4, 1, GEX_OP_MIN, NULL, NULL, 0),
        gex_Coll_ReduceToAllNB(team, &bits, &bits, GEX_DT_U64, 8, 1, GEX_OP_XOR, NULL, NULL, 0),
    };
    gex_Event_WaitSome(events, COUNT(events), 0);
    while (gex_Event_TestAll(events, COUNT(events), 0) != GASNET_OK) gasnet_AMPoll();
    for (size_t at = 0; at < COUNT(events); at++) CHECK(events[at] == GEX_EVENT_INVALID);
    CHECK(is_filled(received, sizeof received, size - 1));
    for (int at = 0; at < VALUES; at++) CHECK(sums[at] == (double)at * size + 0.25 * size * (size - 1));
    CHECK(least == (rank == 0 ? 1 - (int32_t)size : 1) && bits == (1u << size) - 1);
    reduce_in_order(team, &small_size);
    reduce_in_order(team, &large_size);
}

/* The last rank arrives only when rank 0 has seen the barrier open. */
static void barrier_waits_for_all(void) {
    volatile uint64_t *has_looked = (uint64_t *)segment_of(ME);
    if (ME == RANKS - 1) GASNET_BLOCKUNTIL(*has_looked == 1);
    gex_Event_t barrier = gex_Coll_BarrierNB(world, 0);
    if (ME == 0) {
        FAILS(GASNET_ERR_NOT_READY, gex_Event_Test(barrier));
        OK(gex_RMA_PutBlockingVal(world, RANKS - 1, segment_of(RANKS - 1), 1, 8, 0));
    }
    gex_Event_Wait(barrier);
}

/* The odd and the even ranks, each in reverse. */
static void split(void) {
    gex_TM_t half;
    gex_Memvec_t returned;
    char *scratch = segment_of(ME) + SCRATCH;
    gex_Rank_t size = (RANKS + 1 - ME % 2) / 2;
    size_t wanted = gex_TM_Split(&half, world, (int)ME % 2, -(int)ME, NULL, 0, GEX_FLAG_TM_SCRATCH_SIZE_RECOMMENDED);
    CHECK(wanted > 0 && wanted <= SEGMENT - SCRATCH);
    gex_TM_Split(&half, world, (int)ME % 2, -(int)ME, scratch, wanted, 0);
    CHECK(gex_TM_QuerySize(half) == size && gex_TM_QueryRank(half) == size - 1 - ME / 2);
    CHECK(gex_TM_TranslateRankToJobrank(half, size - 1) == ME % 2);
    CHECK(RANKS == 1 || gex_TM_TranslateJobrankToRank(half, 1 - ME % 2) == GEX_RANK_INVALID);
    gex_TM_SetCData(half, &half);
    CHECK(gex_TM_QueryCData(half) == &half && !gex_TM_QueryCData(world) && gex_TM_QueryEP(half) == endpoint);
    run_collectives(half);

    /* A rank is the team's, not the job's. */
    if (gex_TM_QueryRank(half) == 0) OK(gex_RMA_PutBlockingVal(half, size - 1, segment_of(ME % 2) + 8, ME, 8, 0));
    meet(half);
    CHECK(ME > 1 || ((uint64_t *)segment_of(ME))[1] == gex_TM_TranslateRankToJobrank(half, 0));
    CHECK(gex_TM_Destroy(half, &returned, 0) && returned.gex_addr == scratch && returned.gex_len == wanted);
}

/* The last rank and the first, more often than there can be teams at once. */
static void create(void) {
    gex_EP_Location_t ends[] = {{RANKS - 1, 0}, {0, 0}};
    size_t is_member = ME == 0 || ME == RANKS - 1;
    for (int round = 0; round < 1100; round++) {
        gex_TM_t pair = GEX_TM_INVALID;
        gex_Memvec_t returned;
        gex_TM_Create(&pair, is_member, world, ends, 2 * is_member, NULL, 0, GEX_FLAG_TM_NO_SCRATCH);
        CHECK((pair != GEX_TM_INVALID) == is_member);
        if (!is_member) continue;
        CHECK(gex_TM_QueryRank(pair) == (ME == 0) && gex_TM_TranslateRankToEP(pair, 0, 0).gex_rank == RANKS - 1);
        if (round == 0) run_collectives(pair);
        CHECK(!gex_TM_Destroy(pair, &returned, 0));
    }
}

static void gather_as_in_gasnet_1(void) {
    gex_Rank_t mine = 3 * ME, all[16] = {0}, at_root[16] = {0};
    int flags = GASNET_COLL_LOCAL | GASNET_COLL_IN_MYSYNC | GASNET_COLL_OUT_ALLSYNC;
    gasnet_coll_gather_all(GASNET_TEAM_ALL, all, &mine, sizeof mine, flags);
    gasnet_coll_gather(GASNET_TEAM_ALL, RANKS - 1, at_root, &mine, sizeof mine, flags);
    for (gex_Rank_t rank = 0; rank < RANKS; rank++) {
        CHECK(all[rank] == 3 * rank && at_root[rank] == (ME == RANKS - 1 ? 3 * rank : 0));
    }
}

int main(int argc, char **argv) {
    start(argc, argv);
    /* Collectives need no segment. */
    run_collectives(world);
    attach();
    split();
    if (RANKS > 1) barrier_waits_for_all(), create();
    gather_as_in_gasnet_1();
    return finish();
}
