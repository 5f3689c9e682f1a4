/* The GASNet-1 API over pshm, which brings GASNet-EX along. The manual is docs/porting/gasnet.md.
 * Names that begin with pshm_gasnet_ are private to these headers. */
#ifndef _INCLUDED_GASNET_H
#define _INCLUDED_GASNET_H

#include "gasnet_coll.h"

/* GASNet's own test of this header checks that it is laid out as gex_Memvec_t is. */
typedef struct {
    void *addr;
    size_t len;
} gasnet_memvec_t;

PSHM_GASNET_INLINE void gasnet_QueryGexObjects(gex_Client_t *client, gex_EP_t *ep, gex_TM_t *tm,
                                               gex_Segment_t *segment) {
    if (client) *client = &pshm_gasnet_client;
    if (ep) *ep = &pshm_gasnet_endpoint;
    if (tm) *tm = pshm_gasnet_world();
    if (segment) *segment = pshm_gasnet_bound;
}

#endif
