/* What pkg-config would define. It comes before any other header. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#if !defined(GASNET_SEQ) && !defined(GASNET_PAR)
#define GASNET_PAR
#endif
