/* GASNet's core API: the job, active messages, waiting and handler-safe locks. */
#ifndef PSHM_GASNET_CORE_H
#define PSHM_GASNET_CORE_H

#if defined(GASNET_SEQ) + defined(GASNET_PAR) + defined(GASNET_PARSYNC) != 1
#error "define exactly one of GASNET_SEQ and GASNET_PAR, as the flags of gasnet-smp-seq and gasnet-smp-par do"
#elif defined(GASNET_SEQ)
#undef GASNET_SEQ
#define GASNET_SEQ 1
#define PSHM_GASNET_THREADS "SEQ"
#elif defined(GASNET_PAR)
#undef GASNET_PAR
#define GASNET_PAR 1
#define PSHM_GASNET_THREADS "PAR"
#else
#undef GASNET_PARSYNC
#define GASNET_PARSYNC 1
#define PSHM_GASNET_THREADS "PARSYNC"
#endif

#include "../gasnet_tools.h"

GASNETT_BEGIN_EXTERNC

#define GASNET_VERSION GASNET_SPEC_VERSION_MAJOR
#define GASNET_CONDUIT_SMP 1
#define GASNET_CONDUIT_NAME SMP
#define GASNET_CONDUIT_NAME_STR "SMP"
#define GASNET_CORE_NAME GASNET_CONDUIT_NAME
#define GASNET_CORE_NAME_STR GASNET_CONDUIT_NAME_STR
#define GASNET_CORE_VERSION GASNETI_RELEASE_VERSION
#define GASNET_CORE_VERSION_STR _STRINGIFY(GASNET_CORE_VERSION)
#define GASNET_CONFIG_STRING GASNETT_CONFIG_STRING ",CONDUIT=SMP(pshm),THREADMODEL=" PSHM_GASNET_THREADS ",SEGMENT=FAST"
#define GASNET_MAXNODES 1024
#define GASNET_ALIGNED_SEGMENTS 0
#define GASNET_PAGESIZE GASNETT_PAGESIZE

#define GASNET_OK 0
#define GASNET_ERR_NOT_INIT 10001
#define GASNET_ERR_RESOURCE 10002
#define GASNET_ERR_BAD_ARG 10003
#define GASNET_ERR_NOT_READY 10004
#define GASNET_ERR_BARRIER_MISMATCH 10005

char *pshm_gasnet_error_name(int number);
char *pshm_gasnet_error_description(int number);
#define gasnet_ErrorName pshm_gasnet_error_name
#define gasnet_ErrorDesc pshm_gasnet_error_description

typedef uint32_t gasnet_node_t;
typedef uint8_t gasnet_handler_t;
typedef int32_t gasnet_handlerarg_t;
typedef void *gasnet_token_t;

typedef struct {
    gasnet_handler_t index;
#if defined(GASNET_USE_STRICT_PROTOTYPES) && GASNET_USE_STRICT_PROTOTYPES
    void *fnptr;
#else
    void (*fnptr)();
#endif
} gasnet_handlerentry_t;

typedef struct {
    void *addr;
    uintptr_t size;
} gasnet_seginfo_t;

typedef struct {
    gasnet_node_t host;
    gasnet_node_t supernode;
    uintptr_t offset; /* Added to an address in the node's segment, gives that place in this process. */
} gasnet_nodeinfo_t;

/* The job */

typedef struct {
    uintptr_t base; /* in its own node */
    uintptr_t size;
    char *local;    /* in this process */
    const uint32_t *dozing;
} pshm_gasnet_segment_t;

extern gasnet_node_t pshm_gasnet_node, pshm_gasnet_nodes;
extern pshm_gasnet_segment_t pshm_gasnet_segments[GASNET_MAXNODES];
extern const void *pshm_gasnet_attached;

int pshm_gasnet_init(const char *configuration);
int pshm_gasnet_attach(gasnet_handlerentry_t *table, int entries, uintptr_t segment_size);
uintptr_t pshm_gasnet_largest_segment(int is_global);
void pshm_gasnet_exit(int code) GASNETT_NORETURN;

#define gasnet_exit pshm_gasnet_exit
#define gasnet_mynode() ((gasnet_node_t)pshm_gasnet_node)
#define gasnet_nodes() ((gasnet_node_t)pshm_gasnet_nodes)
#define gasnet_getenv gasnett_getenv
#define gasnet_getMaxLocalSegmentSize() pshm_gasnet_largest_segment(0)
#define gasnet_getMaxGlobalSegmentSize() pshm_gasnet_largest_segment(1)

PSHM_GASNET_INLINE int gasnet_init(int *argc, char ***argv) {
    (void)argc, (void)argv;
    return pshm_gasnet_init("$GASNetConfig: (pshm) " GASNET_CONFIG_STRING " $");
}

/* Segments lie among the other mappings, terabytes from the heap. */
PSHM_GASNET_INLINE int gasnet_attach(gasnet_handlerentry_t *table, int entries, uintptr_t size, uintptr_t heap_gap) {
    (void)heap_gap;
    return pshm_gasnet_attach(table, entries, size);
}

PSHM_GASNET_INLINE int gasnet_getSegmentInfo(gasnet_seginfo_t *table, int entries) {
    int node;
    if (!pshm_gasnet_attached) return GASNET_ERR_NOT_INIT;
    if (entries < 0 || (entries && !table)) return GASNET_ERR_BAD_ARG;
    for (node = 0; node < entries && node < (int)gasnet_nodes(); node++) {
        table[node].addr = (void *)pshm_gasnet_segments[node].base;
        table[node].size = pshm_gasnet_segments[node].size;
    }
    return GASNET_OK;
}

PSHM_GASNET_INLINE int gasnet_getNodeInfo(gasnet_nodeinfo_t *table, int entries) {
    int node;
    if (!gasnet_nodes()) return GASNET_ERR_NOT_INIT;
    if (entries < 0 || (entries && !table)) return GASNET_ERR_BAD_ARG;
    for (node = 0; node < entries && node < (int)gasnet_nodes(); node++) {
        const pshm_gasnet_segment_t *segment = &pshm_gasnet_segments[node];
        table[node].host = table[node].supernode = 0;
        table[node].offset = segment->size ? (uintptr_t)segment->local - segment->base : 0;
    }
    return GASNET_OK;
}

/* Waiting */

#define GASNET_WAIT_SPIN 0
#define GASNET_WAIT_BLOCK 1
#define GASNET_WAIT_SPINBLOCK 2

typedef struct {
    uint64_t storage[16];
} pshm_gasnet_wait_t;

int pshm_gasnet_poll(void);
int pshm_gasnet_set_waitmode(int mode);
void pshm_gasnet_wait_begin(pshm_gasnet_wait_t *wait);
void pshm_gasnet_wait_step(pshm_gasnet_wait_t *wait);

#define gasnet_AMPoll pshm_gasnet_poll
#define gasnet_set_waitmode pshm_gasnet_set_waitmode

#define GASNET_BLOCKUNTIL(condition)                      \
    do {                                                  \
        if (!(condition)) {                               \
            pshm_gasnet_wait_t pshm_gasnet_wait;          \
            pshm_gasnet_wait_begin(&pshm_gasnet_wait);    \
            do {                                          \
                pshm_gasnet_wait_step(&pshm_gasnet_wait); \
            } while (!(condition));                       \
        }                                                 \
        gasnett_local_rmb();                              \
    } while (0)

/* Handlers run only in calls that poll or wait, so there are no interrupts to hold. */

#define gasnet_hold_interrupts() ((void)0)
#define gasnet_resume_interrupts() ((void)0)

typedef gasnett_mutex_t gasnet_hsl_t;
#define GASNET_HSL_INITIALIZER GASNETT_MUTEX_INITIALIZER
#define gasnet_hsl_init gasnett_mutex_init
#define gasnet_hsl_destroy gasnett_mutex_destroy
#define gasnet_hsl_lock gasnett_mutex_lock
#define gasnet_hsl_unlock gasnett_mutex_unlock

PSHM_GASNET_INLINE int gasnet_hsl_trylock(gasnet_hsl_t *lock) {
    return gasnett_mutex_trylock(lock) ? GASNET_ERR_NOT_READY : GASNET_OK;
}

/* No call needs to know its thread. */

typedef void *gasnet_threadinfo_t;
#define GASNET_GET_THREADINFO() ((gasnet_threadinfo_t)pthread_self())
#define GASNET_POST_THREADINFO(info) gasnet_threadinfo_t pshm_gasnet_thread __attribute__((__unused__)) = (info)
#define GASNET_BEGIN_FUNCTION() GASNET_POST_THREADINFO(NULL)

#include "../pshm/gasnet/messages.h"

GASNETT_END_EXTERNC

#endif
