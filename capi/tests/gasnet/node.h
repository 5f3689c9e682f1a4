/* What the GASNet test programs share. */
#include "mode.h"

#include <gasnet.h>

#include "check.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define HANDLER(function) ((void (*)())(function))
#define ME gasnet_mynode()
#define NEXT ((ME + 1) % gasnet_nodes())
#define PREVIOUS ((ME + gasnet_nodes() - 1) % gasnet_nodes())

enum { SEGMENT = 1 << 20 };

static inline void meet(void) { OK(gasnet_barrier(0, GASNET_BARRIERFLAG_ANONYMOUS)); }

/* A node's segment, at the address that it has there. */
static inline char *segment_of(gasnet_node_t node) {
    static gasnet_seginfo_t all[GASNET_MAXNODES];
    OK(gasnet_getSegmentInfo(all, GASNET_MAXNODES));
    return (char *)all[node].addr;
}

static inline int finish(void) {
    meet();
    printf("node %d of %d passed\n", (int)ME, (int)gasnet_nodes());
    gasnet_exit(0);
}
