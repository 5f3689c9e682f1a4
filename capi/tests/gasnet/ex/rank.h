/* What the GASNet-EX test programs share. */
#include "../mode.h"

#include <gasnetex.h>

#include <gasnet_coll.h>
#include <gasnet_ratomic.h>
#include <gasnet_vis.h>

#include "check.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define HANDLER(function) ((gex_AM_Fn_t)(function))
#define ME gex_System_QueryJobRank()
#define RANKS gex_System_QueryJobSize()
#define NEXT ((ME + 1) % RANKS)
#define PREVIOUS ((ME + RANKS - 1) % RANKS)

enum { SEGMENT = 1 << 20 };

static gex_Client_t client;
static gex_EP_t endpoint;
static gex_TM_t world;

static inline void start(int argc, char **argv) {
    OK(gex_Client_Init(&client, &endpoint, &world, "TEST", &argc, &argv, 0));
}

static inline gex_Segment_t attach(void) {
    gex_Segment_t segment;
    OK(gex_Segment_Attach(&segment, world, SEGMENT));
    return segment;
}

static inline void meet(gex_TM_t team) { gex_Event_Wait(gex_Coll_BarrierNB(team, 0)); }

/* A rank's segment, at the address that it has there. */
static inline char *segment_of(gex_Rank_t rank) {
    void *address;
    gex_Event_Wait(gex_EP_QueryBoundSegmentNB(world, rank, &address, NULL, NULL, 0));
    return (char *)address;
}

static inline void fill(void *bytes, size_t len, size_t seed) {
    for (size_t at = 0; at < len; at++) ((unsigned char *)bytes)[at] = (unsigned char)((at + seed) % 251);
}

static inline bool is_filled(const void *bytes, size_t len, size_t seed) {
    for (size_t at = 0; at < len; at++) {
        if (((const unsigned char *)bytes)[at] != (at + seed) % 251) return false;
    }
    return true;
}

static inline int finish(void) {
    meet(world);
    printf("node %d of %d passed\n", (int)ME, (int)RANKS);
    fflush(stdout);
    meet(world);
    gasnet_exit(0);
}
