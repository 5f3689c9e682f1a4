/* The client's queries, and a segment that is attached or, with an argument, created. */
#include "rank.h"

static void query_the_job(void) {
    gex_RankInfo_t *neighbours;
    gex_Rank_t count, own, hosts;
    CHECK(strcmp(gex_Client_QueryName(client), "TEST") == 0 && gex_Client_QueryFlags(client) == 0);
    CHECK(gex_EP_QueryClient(endpoint) == client && gex_EP_QuerySegment(endpoint) == GEX_SEGMENT_INVALID);
    gex_Client_SetCData(client, &count), gex_EP_SetCData(endpoint, &own);
    CHECK(gex_Client_QueryCData(client) == &count && gex_EP_QueryCData(endpoint) == &own);
    gex_System_QueryNbrhdInfo(&neighbours, &count, &own);
    gex_System_QueryMyPosition(NULL, NULL, &hosts, NULL);
    CHECK(count == RANKS && own == ME && hosts == 1);
    for (gex_Rank_t rank = 0; rank < count; rank++) CHECK(neighbours[rank].gex_jobrank == rank);
}

/* Each rank's has its own size, and every rank can load from all. */
static gex_Segment_t attached(void) {
    gex_Segment_t segment;
    void *mapped;
    uintptr_t size;
    OK(gex_Segment_Attach(&segment, world, (ME + 1) * GASNET_PAGESIZE));
    fill(gex_Segment_QueryAddr(segment), gex_Segment_QuerySize(segment), ME);
    meet(world);
    gex_Event_Wait(gex_EP_QueryBoundSegmentNB(world, NEXT, NULL, &mapped, &size, 0));
    CHECK(size == (NEXT + 1) * GASNET_PAGESIZE && is_filled(mapped, size, NEXT));
    return segment;
}

/* Others learn where it is, but only its own rank can reach it. */
static gex_Segment_t created(void) {
    static char memory[1000];
    gex_Segment_t segment;
    void *mapped;
    uintptr_t size;
    OK(gex_Segment_Create(&segment, client, NULL, 1, GEX_MK_HOST, 0));
    CHECK(gex_Segment_QuerySize(segment) == GASNET_PAGESIZE);
    fill(gex_Segment_QueryAddr(segment), GASNET_PAGESIZE, 0);
    gex_Segment_Destroy(segment, 0);

    OK(gex_Segment_Create(&segment, client, memory, sizeof memory - ME, GEX_MK_HOST, 0));
    OK(gex_EP_BindSegment(endpoint, segment, 0));
    OK(gex_EP_PublishBoundSegment(world, &endpoint, 1, 0));
    gex_Event_Wait(gex_EP_QueryBoundSegmentNB(world, NEXT, NULL, &mapped, &size, 0));
    CHECK(size == sizeof memory - NEXT && mapped == (NEXT == ME ? memory : NULL));
    size_t count = 3;
    ptrdiff_t apart = 2, together = 1;
    OK(gex_VIS_StridedPutBlocking(world, ME, memory, &apart, "ace", &together, 1, &count, 1, 0));
    OK(gex_RMA_PutBlocking(world, ME, memory + 1, "b", 1, 0));
    CHECK(memcmp(memory, "abc\0e", 5) == 0);
    return segment;
}

int main(int argc, char **argv) {
    start(argc, argv);
    query_the_job();
    gex_Segment_t segment = argc > 1 ? created() : attached();
    CHECK(gex_EP_QuerySegment(endpoint) == segment && gex_Segment_QueryAddr(segment) == segment_of(ME));
    printf("the largest segment has %" PRIuPTR " bytes\n", gasnet_getMaxLocalSegmentSize());
    return finish();
}
