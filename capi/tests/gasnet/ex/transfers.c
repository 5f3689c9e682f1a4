/* Puts and gets: contiguous, vector, indexed and strided. */
#include "rank.h"

enum { LEN = 3000, NOTICE = 130 };

static char from[LEN], back[LEN];
static int notices;

static void on_notice(gex_Token_t token, void *bytes, size_t len) {
    (void)token;
    CHECK(len == GEX_VIS_MAX_PEERCOMPLETION && is_filled(bytes, len, 9));
    CHECK(is_filled(segment_of(ME) + 2 * LEN, LEN, PREVIOUS));
    notices++;
}

static void contiguous(char *remote) {
    gex_Event_t events[3], local;
    fill(from, LEN, ME);
    OK(gex_RMA_PutBlocking(world, NEXT, remote, from, 1000, 0));
    events[0] = gex_RMA_PutNB(world, NEXT, remote + 1000, from + 1000, 1000, &local, 0);
    gex_Event_Wait(local);
    gex_NBI_BeginAccessRegion(0);
    OK(gex_RMA_PutNBI(world, NEXT, remote + 2000, from + 2000, 1000, GEX_EVENT_DEFER, 0));
    events[1] = gex_NBI_EndAccessRegion(0);
    events[2] = gex_RMA_PutNBVal(world, NEXT, remote + LEN, 0x1122334455, 4, 0);
    gex_Event_WaitAll(events, 3, 0);
    meet(world);
    CHECK(is_filled(segment_of(ME), LEN, PREVIOUS));
    CHECK(gex_RMA_GetBlockingVal(world, NEXT, remote + LEN, 4, 0) == 0x22334455);
    OK(gex_RMA_GetBlocking(gex_TM_Pair(endpoint, 0), back, NEXT, remote, 1000, 0));
    gex_Event_Wait(gex_RMA_GetNB(world, back + 1000, NEXT, remote + 1000, 1000, 0));
    OK(gex_RMA_GetNBI(world, back + 2000, NEXT, remote + 2000, 1000, 0));
    gex_NBI_Wait(GEX_EC_GET, 0);
    CHECK(is_filled(back, LEN, ME));
}

/* The two sides are cut at different places. */
static void vector_and_indexed(char *remote) {
    gex_Memvec_t there[] = {{remote + 100, 7}, {remote, 0}, {remote + 10, 33}};
    gex_Memvec_t here[] = {{from, 30}, {from + 30, 1}, {from + 31, 9}};
    void *pieces[] = {remote + 10, remote + 21, remote + 32}, *whole[] = {back};
    OK(gex_VIS_VectorPutBlocking(world, NEXT, 3, there, 3, here, 0));
    gex_Event_Wait(gex_VIS_IndexedGetNB(world, 1, whole, 33, NEXT, 3, pieces, 11, 0));
    CHECK(is_filled(back, 33, ME + 7));

    void *reversed[] = {from + 22, from + 11, from};
    gex_Memvec_t all[] = {{back, 40}};
    OK(gex_VIS_IndexedPutNBI(world, NEXT, 3, pieces, 11, 3, reversed, 11, 0));
    gex_NBI_Wait(GEX_EC_PUT, 0);
    OK(gex_VIS_VectorGetBlocking(world, 1, all, NEXT, 3, there, 0));
    CHECK(is_filled(back, 7, ME) && is_filled(back + 7, 11, ME + 22) && is_filled(back + 29, 11, ME));
}

/* The put transposes a matrix, and the get reverses that one's rows. */
static void strided(char *remote) {
    int matrix[3][5], turned[5][3];
    size_t counts[] = {5, 1, 3}, turned_counts[] = {3, 5};
    ptrdiff_t by_rows[] = {4, 0, 20}, by_columns[] = {12, 0, 4}, forwards[] = {4, 12}, upwards[] = {4, -12};
    for (int at = 0; at < 15; at++) matrix[at / 5][at % 5] = at;
    OK(gex_VIS_StridedPutBlocking(world, NEXT, remote, by_columns, matrix, by_rows, 4, counts, 3, 0));
    OK(gex_VIS_StridedGetBlocking(world, turned, forwards, NEXT, remote + 48, upwards, 4, turned_counts, 2, 0));
    for (int at = 0; at < 15; at++) CHECK(turned[4 - at % 5][at / 5] == at);
    counts[1] = 0;
    OK(gex_VIS_StridedPutBlocking(world, NEXT, NULL, by_columns, NULL, by_rows, 4, counts, 3, 0));
}

static void notify_peer(char *remote) {
    char payload[GEX_VIS_MAX_PEERCOMPLETION];
    fill(payload, sizeof payload, 9);
    gex_VIS_SetPeerCompletionHandler(NOTICE, payload, sizeof payload, 0);
    OK(gex_VIS_StridedPutBlocking(world, NEXT, remote + 2 * LEN, NULL, from, NULL, LEN, NULL, 0, 0));
    CHECK(RANKS > 1 || notices == 1);
    /* It is for one put alone. */
    OK(gex_VIS_StridedPutBlocking(world, NEXT, remote, NULL, from, NULL, 1, NULL, 0, 0));
    GASNET_BLOCKUNTIL(notices > 0);
    meet(world);
    gasnet_AMPoll();
    CHECK(notices == 1);
}

int main(int argc, char **argv) {
    gex_AM_Entry_t notice = {NOTICE, HANDLER(on_notice), GEX_FLAG_AM_REPLY | GEX_FLAG_AM_MEDIUM, 0, NULL, NULL};
    start(argc, argv);
    OK(gex_EP_RegisterHandlers(endpoint, &notice, 1));
    attach();
    contiguous(segment_of(NEXT));
    meet(world);
    vector_and_indexed(segment_of(NEXT));
    strided(segment_of(NEXT));
    notify_peer(segment_of(NEXT));
    return finish();
}
