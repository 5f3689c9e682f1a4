/* The release of GASNet that pshm stands in for, and how that would have been configured. */
#ifndef PSHM_GASNET_CONFIG_H
#define PSHM_GASNET_CONFIG_H

#define GASNET_RELEASE_VERSION_MAJOR 1
#define GASNET_RELEASE_VERSION_MINOR 28
#define GASNET_RELEASE_VERSION_PATCH 2
#define GASNETI_RELEASE_VERSION 1.28.2
#define GASNET_SPEC_VERSION_MAJOR 1
#define GASNET_SPEC_VERSION_MINOR 8

#define GASNET_SEGMENT_FAST 1
#define GASNET_PSHM 1
#define GASNET_NDEBUG 1

/* Installing puts the machine's own here. */
#define PSHM_GASNET_PAGESIZE 4096

#ifndef HAVE_PTHREAD_H
#define HAVE_PTHREAD_H 1
#endif

#endif
