/* The GASNet-1 API over pshm. The manual is docs/gasnet.md.
 * Names that begin with pshm_gasnet_ are private to these headers. */
#ifndef PSHM_GASNET_H
#define PSHM_GASNET_H

#include "smp-conduit/gasnet_core.h"
#include "smp-conduit/gasnet_extended.h"
#include "gasnet_coll.h"

#endif
