/* Of GASNet's collectives, the blocking broadcast among all nodes. */
#ifndef PSHM_GASNET_COLL_H
#define PSHM_GASNET_COLL_H

#include "smp-conduit/gasnet_core.h"

GASNETT_BEGIN_EXTERNC

typedef uint32_t gasnet_image_t;
typedef struct pshm_gasnet_team *gasnet_team_handle_t;
#define GASNET_TEAM_ALL ((gasnet_team_handle_t)1)

/* ALLSYNC adds a barrier. The others change nothing, since a node touches only its own buffers. */
#define GASNET_COLL_IN_NOSYNC (1 << 0)
#define GASNET_COLL_IN_MYSYNC (1 << 1)
#define GASNET_COLL_IN_ALLSYNC (1 << 2)
#define GASNET_COLL_OUT_NOSYNC (1 << 3)
#define GASNET_COLL_OUT_MYSYNC (1 << 4)
#define GASNET_COLL_OUT_ALLSYNC (1 << 5)
#define GASNET_COLL_SINGLE (1 << 6)
#define GASNET_COLL_LOCAL (1 << 7)
#define GASNET_COLL_DST_IN_SEGMENT (1 << 8)
#define GASNET_COLL_SRC_IN_SEGMENT (1 << 9)

void pshm_gasnet_broadcast(void *destination, gasnet_image_t root, const void *source, size_t len, int flags);

/* The functions are for reductions, which are not offered. */
PSHM_GASNET_INLINE void gasnet_coll_init(const gasnet_image_t *images, gasnet_image_t image, const void *functions,
                                         size_t function_count, int flags) {
    gasnet_node_t node;
    (void)image, (void)functions, (void)function_count, (void)flags;
    for (node = 0; images && node < gasnet_nodes(); node++) {
        if (images[node] != 1) gasnett_fatalerror("gasnet_coll_init: each node must have one image");
    }
}

PSHM_GASNET_INLINE void gasnet_coll_broadcast(gasnet_team_handle_t team, void *destination, gasnet_image_t root,
                                              const void *source, size_t len, int flags) {
    if (team != GASNET_TEAM_ALL) gasnett_fatalerror("gasnet_coll_broadcast: the only team is GASNET_TEAM_ALL");
    pshm_gasnet_broadcast(destination, root, source, len, flags);
}

GASNETT_END_EXTERNC

#endif
