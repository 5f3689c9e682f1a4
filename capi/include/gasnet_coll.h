/* GASNet-EX's broadcast and reductions, and three of GASNet-1's blocking collectives among all nodes. */
#ifndef PSHM_GASNET_COLL_H
#define PSHM_GASNET_COLL_H

#include "pshm/gasnet/ex/all.h"

GASNETT_BEGIN_EXTERNC

typedef void (*gex_Coll_ReduceFn_t)(const void *left, void *right_and_result, size_t count, const void *data);

typedef struct {
    gex_DT_t type;
    gex_OP_t operation;
    size_t size;
    gex_Coll_ReduceFn_t function;
    const void *data;
} pshm_gasnet_reduction_t;

gex_Event_t pshm_gasnet_start_broadcast(gex_TM_t tm, gex_Rank_t root, void *destination, const void *source,
                                        size_t len);
gex_Event_t pshm_gasnet_start_reduction(gex_TM_t tm, const gex_Rank_t *root, void *destination, const void *source,
                                        size_t count, const pshm_gasnet_reduction_t *reduction);

PSHM_GASNET_INLINE gex_Event_t gex_Coll_BroadcastNB(gex_TM_t tm, gex_Rank_t root, void *destination, const void *source,
                                                    size_t len, gex_Flags_t flags) {
    (void)flags;
    return pshm_gasnet_start_broadcast(tm, root, destination, source, len);
}

PSHM_GASNET_INLINE gex_Event_t gex_Coll_ReduceToOneNB(gex_TM_t tm, gex_Rank_t root, void *destination,
                                                      const void *source, gex_DT_t type, size_t size, size_t count,
                                                      gex_OP_t operation, gex_Coll_ReduceFn_t function,
                                                      const void *data, gex_Flags_t flags) {
    pshm_gasnet_reduction_t reduction = {type, operation, size, function, data};
    (void)flags;
    return pshm_gasnet_start_reduction(tm, &root, destination, source, count, &reduction);
}

PSHM_GASNET_INLINE gex_Event_t gex_Coll_ReduceToAllNB(gex_TM_t tm, void *destination, const void *source, gex_DT_t type,
                                                      size_t size, size_t count, gex_OP_t operation,
                                                      gex_Coll_ReduceFn_t function, const void *data,
                                                      gex_Flags_t flags) {
    pshm_gasnet_reduction_t reduction = {type, operation, size, function, data};
    (void)flags;
    return pshm_gasnet_start_reduction(tm, NULL, destination, source, count, &reduction);
}

/* GASNet-1 */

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
void pshm_gasnet_gather(const gasnet_image_t *root, void *destination, const void *source, size_t len, int flags);

/* The functions are for GASNet-1's reductions, which are not offered. */
PSHM_GASNET_INLINE void gasnet_coll_init(const gasnet_image_t *images, gasnet_image_t image, const void *functions,
                                         size_t function_count, int flags) {
    gasnet_node_t node;
    (void)image, (void)functions, (void)function_count, (void)flags;
    for (node = 0; images && node < gasnet_nodes(); node++) {
        if (images[node] != 1) gasnett_fatalerror("gasnet_coll_init: each node must have one image");
    }
}

PSHM_GASNET_INLINE void pshm_gasnet_check_team(gasnet_team_handle_t team) {
    if (team != GASNET_TEAM_ALL) pshm_gasnet_fatal("the only team of gasnet_coll_* is GASNET_TEAM_ALL");
}

PSHM_GASNET_INLINE void gasnet_coll_broadcast(gasnet_team_handle_t team, void *destination, gasnet_image_t root,
                                              const void *source, size_t len, int flags) {
    pshm_gasnet_check_team(team);
    pshm_gasnet_broadcast(destination, root, source, len, flags);
}

PSHM_GASNET_INLINE void gasnet_coll_gather(gasnet_team_handle_t team, gasnet_image_t root, void *destination,
                                           const void *source, size_t len, int flags) {
    pshm_gasnet_check_team(team);
    pshm_gasnet_gather(&root, destination, source, len, flags);
}

PSHM_GASNET_INLINE void gasnet_coll_gather_all(gasnet_team_handle_t team, void *destination, const void *source,
                                               size_t len, int flags) {
    pshm_gasnet_check_team(team);
    pshm_gasnet_gather(NULL, destination, source, len, flags);
}

GASNETT_END_EXTERNC

#endif
