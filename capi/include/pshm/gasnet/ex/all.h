/* What gasnet.h and gasnetex.h share. */
#ifndef PSHM_GASNET_EX_ALL_H
#define PSHM_GASNET_EX_ALL_H

#include "../../../smp-conduit/gasnet_extended.h"

#define GEX_SPEC_VERSION_MAJOR 0
#define GEX_SPEC_VERSION_MINOR 19

GASNETT_BEGIN_EXTERNC

/* Each needs those before it. */
#include "client.h"

#include "teams.h"

#include "segments.h"

#include "transfers.h"

#include "messages.h"

#include "prepared.h"

#include "names.h"

GASNETT_END_EXTERNC

#endif
