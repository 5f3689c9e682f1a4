/* The GASNet-EX API over pshm. The manual is docs/porting/gasnet.md.
 * Names that begin with pshm_gasnet_ are private to these headers. */
#ifndef PSHM_GASNETEX_H
#define PSHM_GASNETEX_H

#include "pshm/gasnet/ex/all.h"

/* A file that includes only gasnet.h goes on seeing 1.28.2. */
#undef GASNET_RELEASE_VERSION_MAJOR
#undef GASNET_RELEASE_VERSION_MINOR
#undef GASNET_RELEASE_VERSION_PATCH
#undef GASNETI_RELEASE_VERSION
#undef GASNETT_SPEC_VERSION_MINOR
#define GASNET_RELEASE_VERSION_MAJOR 2025
#define GASNET_RELEASE_VERSION_MINOR 8
#define GASNET_RELEASE_VERSION_PATCH 0
#define GASNETI_RELEASE_VERSION 2025.8.0
#define GASNETT_SPEC_VERSION_MINOR 20

/* GASNet's headers bring these along, and clients count on that. */
#ifndef PRIuSZ
#define PRIuSZ "zu"
#define PRIxSZ "zx"
#define PRIdSZ "zd"
#define PRIdPD "td"
#endif
#ifndef SIZEOF_INT
#define SIZEOF_INT 4
#endif

#endif
