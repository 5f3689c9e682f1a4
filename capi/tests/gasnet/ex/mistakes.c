/* Without an argument, the mistakes that give an error. With one, a mistake of rank 0's that is fatal. */
#include "rank.h"

enum { ONLY_REPLY = 200 };

static void on_reply(gex_Token_t token) { (void)token; }

static gex_AM_Entry_t entry = {ONLY_REPLY, HANDLER(on_reply), GEX_FLAG_AM_REPLY | GEX_FLAG_AM_SHORT, 0, NULL, NULL};

static int be_refused(int argc, char **argv) {
    gex_AM_Entry_t table[] = {entry, entry};
    gex_Segment_t segment;
    gex_EP_t second;
    FAILS(GASNET_ERR_NOT_INIT, gex_Client_Init(&client, &endpoint, &world, "AGAIN", &argc, &argv, 0));
    FAILS(GASNET_ERR_RESOURCE, gex_EP_Create(&second, client, GEX_EP_CAPABILITY_RMA, 0));
    table[0].gex_index = 0;
    FAILS(GASNET_ERR_BAD_ARG, gex_EP_RegisterHandlers(endpoint, table, 2));
    CHECK(table[0].gex_index == 0);
    table[0].gex_flags = GEX_FLAG_AM_SHORT;
    FAILS(GASNET_ERR_BAD_ARG, gex_EP_RegisterHandlers(endpoint, table, 1));
    FAILS(GASNET_ERR_BAD_ARG, gex_Segment_Attach(&segment, world, 100));
    FAILS(GASNET_ERR_BAD_ARG, gex_Segment_Attach(&segment, world, gasnet_getMaxLocalSegmentSize() + GASNET_PAGESIZE));
    FAILS(GASNET_ERR_BAD_ARG, gex_Segment_Create(&segment, client, NULL, 0, GEX_MK_HOST, 0));
    FAILS(GASNET_ERR_RESOURCE, gex_Segment_Create(&segment, client, NULL, UINTPTR_MAX / 2, GEX_MK_HOST, 0));
    attach();
    FAILS(GASNET_ERR_BAD_ARG, gex_Segment_Attach(&segment, world, SEGMENT));
    OK(gex_Segment_Create(&segment, client, NULL, 1, GEX_MK_HOST, 0));
    FAILS(GASNET_ERR_BAD_ARG, gex_EP_BindSegment(endpoint, segment, 0));
    return finish();
}

#define IS(name) (strcmp(argv[1], name) == 0)
#define PREPARE(len) gex_AM_PrepareRequestMedium(world, 1, NULL, len, len, NULL, 0, 0)

int main(int argc, char **argv) {
    static int64_t values[10000];
    start(argc, argv);
    OK(gex_EP_RegisterHandlers(endpoint, &entry, 1));
    if (argc == 1) return be_refused(argc, argv);
    attach();
    if (ME == 0) {
        char *remote = segment_of(1);
        gex_Memvec_t eight = {remote, 8}, nine = {values, 9};
        size_t count = 2;
        ptrdiff_t backwards = -8;
        gex_AD_t domain;
        gex_AD_Create(&domain, world, GEX_DT_I64, GEX_OP_ADD, 0);
        if (IS("rank")) gex_RMA_PutBlocking(world, 2, remote, values, 8, 0);
        if (IS("kind")) gex_AM_RequestShort0(world, 1, ONLY_REPLY, 0);
        if (IS("unheard")) usleep(50000), gex_AM_RequestShort0(world, 1, 222, 0);
        if (IS("medium")) gex_AM_RequestMedium0(world, 1, ONLY_REPLY, values, sizeof values, GEX_EVENT_NOW, 0);
        if (IS("twice")) PREPARE(8), PREPARE(8);
        if (IS("commit")) gex_AM_CommitRequestMedium0(PREPARE(8), ONLY_REPLY, 9);
        if (IS("vector")) gex_VIS_VectorPutBlocking(world, 1, 1, &eight, 1, &nine, 0);
        if (IS("stride"))
            gex_VIS_StridedPutBlocking(world, 1, remote, &backwards, values + 1, &backwards, 8, &count, 1, 0);
        if (IS("levels")) {
            size_t twos[33];
            ptrdiff_t zeros[33] = {0};
            for (size_t level = 0; level < COUNT(twos); level++) twos[level] = 2;
            gex_VIS_StridedPutBlocking(world, 1, remote, zeros, values, zeros, 1, twos, COUNT(twos), 0);
        }
        if (IS("notice")) gex_VIS_SetPeerCompletionHandler(ONLY_REPLY, values, GEX_VIS_MAX_PEERCOMPLETION + 1, 0);
        if (IS("operation")) gex_AD_OpNBI_I64(domain, NULL, 1, remote, GEX_OP_SUB, 1, 0, 0);
        if (IS("misaligned")) gex_AD_OpNBI_I64(domain, NULL, 1, remote + 4, GEX_OP_ADD, 1, 0, 0);
        if (IS("domain")) gex_AD_Create(&domain, world, GEX_DT_DBL, GEX_OP_XOR, 0);
        if (IS("size")) gex_Coll_ReduceToAllNB(world, values, values, GEX_DT_I64, 4, 1, GEX_OP_ADD, NULL, NULL, 0);
        if (IS("pair")) gex_Coll_BarrierNB(gex_TM_Pair(endpoint, 0), 0);
        if (IS("world")) gex_TM_Destroy(world, NULL, 0);
        if (IS("event")) gex_Event_Wait(GEX_EVENT_NO_OP);
    }
    if (ME == 1 && IS("unheard")) meet(world);
    if (IS("mismatch")) gex_Event_Wait(gex_Coll_BroadcastNB(world, 0, values, values, 8 + 8 * ME, 0));
    GASNET_BLOCKUNTIL(0);
}
