/* GASNet's extended API: put, get, memset and barriers.
 *
 * Every node maps every segment, so each transfer is a copy that has finished when its call returns. */
#ifndef PSHM_GASNET_EXTENDED_H
#define PSHM_GASNET_EXTENDED_H

#include "../gasnet_fwd.h"
#include "gasnet_core.h"

GASNETT_BEGIN_EXTERNC

typedef gex_Event_t gasnet_handle_t;
#define GASNET_INVALID_HANDLE ((gasnet_handle_t)0)

typedef uintptr_t gasnet_register_value_t;
#define SIZEOF_GASNET_REGISTER_VALUE_T 8
typedef gasnet_register_value_t gasnet_valget_handle_t;

void pshm_gasnet_bad_range(gasnet_node_t node, const void *address, size_t len) GASNETT_NORETURN GASNETT_COLD;
void pshm_gasnet_wake(gasnet_node_t node);

/* Where this process has a range of a node's segment. */
PSHM_GASNET_INLINE void *pshm_gasnet_locate(gasnet_node_t node, const void *address, size_t len) {
    const pshm_gasnet_segment_t *segment = &pshm_gasnet_segments[node % GASNET_MAXNODES];
    uintptr_t offset = (uintptr_t)address - segment->base;
    if_pf (node >= GASNET_MAXNODES || offset >= segment->size || len > segment->size - offset) {
        pshm_gasnet_bad_range(node, address, len);
    }
    return segment->local + offset;
}

/* Whoever sees a put also sees what this thread wrote before it. */
PSHM_GASNET_INLINE void *pshm_gasnet_begin_write(gasnet_node_t node, void *address, size_t len) {
    __atomic_thread_fence(__ATOMIC_RELEASE);
    return pshm_gasnet_locate(node, address, len);
}

PSHM_GASNET_INLINE void pshm_gasnet_end_write(gasnet_node_t node) {
    __atomic_thread_fence(__ATOMIC_RELEASE);
    if_pf (__atomic_load_n(pshm_gasnet_segments[node].dozing, __ATOMIC_RELAXED)) pshm_gasnet_wake(node);
}

/* Blocking */

PSHM_GASNET_INLINE void gasnet_put(gasnet_node_t node, void *destination, const void *source, size_t len) {
    if (!len) return;
    memmove(pshm_gasnet_begin_write(node, destination, len), source, len);
    pshm_gasnet_end_write(node);
}

PSHM_GASNET_INLINE void gasnet_get(void *destination, gasnet_node_t node, const void *source, size_t len) {
    if (!len) return;
    memmove(destination, pshm_gasnet_locate(node, source, len), len);
    gasnett_local_rmb();
}

PSHM_GASNET_INLINE void gasnet_memset(gasnet_node_t node, void *destination, int byte, size_t len) {
    if (!len) return;
    memset(pshm_gasnet_begin_write(node, destination, len), byte, len);
    pshm_gasnet_end_write(node);
}

/* The place of a value's `len` lowest bytes. */
PSHM_GASNET_INLINE void *pshm_gasnet_low_bytes(gasnet_register_value_t *value, size_t len) {
    if_pf (len == 0 || len > sizeof *value) pshm_gasnet_fatal("a value to put or get must have 1 to 8 bytes");
    return (char *)value + (gasnett_isLittleEndian() ? 0 : sizeof *value - len);
}

PSHM_GASNET_INLINE void gasnet_put_val(gasnet_node_t node, void *destination, gasnet_register_value_t value,
                                       size_t len) {
    gasnet_put(node, destination, pshm_gasnet_low_bytes(&value, len), len);
}

PSHM_GASNET_INLINE gasnet_register_value_t gasnet_get_val(gasnet_node_t node, const void *source, size_t len) {
    gasnet_register_value_t value = 0;
    gasnet_get(pshm_gasnet_low_bytes(&value, len), node, source, len);
    return value;
}

#define gasnet_put_bulk gasnet_put
#define gasnet_get_bulk gasnet_get

/* Explicit handles. All are GASNET_INVALID_HANDLE but those of GASNet-EX's collectives. */

PSHM_GASNET_INLINE gasnet_handle_t pshm_gasnet_finished(void) { return GASNET_INVALID_HANDLE; }

#define gasnet_put_nb(node, destination, source, len) \
    (gasnet_put(node, destination, source, len), pshm_gasnet_finished())
#define gasnet_get_nb(destination, node, source, len) \
    (gasnet_get(destination, node, source, len), pshm_gasnet_finished())
#define gasnet_memset_nb(node, destination, byte, len) \
    (gasnet_memset(node, destination, byte, len), pshm_gasnet_finished())
#define gasnet_put_nb_val(node, destination, value, len) \
    (gasnet_put_val(node, destination, value, len), pshm_gasnet_finished())
#define gasnet_put_nb_bulk gasnet_put_nb
#define gasnet_get_nb_bulk gasnet_get_nb
#define gasnet_get_nb_val gasnet_get_val

void pshm_gasnet_await(gasnet_handle_t handle);
void pshm_gasnet_await_some(gasnet_handle_t *handles, size_t count);
int pshm_gasnet_test(gasnet_handle_t *handles, size_t count, int any_suffices);

PSHM_GASNET_INLINE void gasnet_wait_syncnb(gasnet_handle_t handle) {
    if (handle) pshm_gasnet_await(handle);
}

PSHM_GASNET_INLINE void gasnet_wait_syncnb_all(gasnet_handle_t *handles, size_t count) {
    for (; count; count--, handles++) {
        gasnet_wait_syncnb(*handles);
        *handles = GASNET_INVALID_HANDLE;
    }
}

#define gasnet_wait_syncnb_some pshm_gasnet_await_some
PSHM_GASNET_INLINE gasnet_register_value_t gasnet_wait_syncnb_valget(gasnet_valget_handle_t handle) { return handle; }

/* Trying polls, since clients spin on it. */
PSHM_GASNET_INLINE int pshm_gasnet_try(gasnet_handle_t *handles, size_t count, int any_suffices) {
    int error = gasnet_AMPoll();
    return error ? error : pshm_gasnet_test(handles, count, any_suffices);
}

PSHM_GASNET_INLINE int gasnet_try_syncnb(gasnet_handle_t handle) { return pshm_gasnet_try(&handle, 1, 0); }
#define gasnet_try_syncnb_all(handles, count) pshm_gasnet_try(handles, count, 0)
#define gasnet_try_syncnb_some(handles, count) pshm_gasnet_try(handles, count, 1)

/* Implicit handles */

#define gasnet_put_nbi gasnet_put
#define gasnet_get_nbi gasnet_get
#define gasnet_put_nbi_bulk gasnet_put
#define gasnet_get_nbi_bulk gasnet_get
#define gasnet_memset_nbi gasnet_memset
#define gasnet_put_nbi_val gasnet_put_val

#define gasnet_wait_syncnbi_gets() ((void)0)
#define gasnet_wait_syncnbi_puts() ((void)0)
#define gasnet_wait_syncnbi_all() ((void)0)
#define gasnet_try_syncnbi_gets gasnet_AMPoll
#define gasnet_try_syncnbi_puts gasnet_AMPoll
#define gasnet_try_syncnbi_all gasnet_AMPoll
#define gasnet_begin_nbi_accessregion() ((void)0)
#define gasnet_end_nbi_accessregion pshm_gasnet_finished

/* Barriers */

#define GASNET_BARRIERFLAG_ANONYMOUS 1
#define GASNET_BARRIERFLAG_MISMATCH 2
#define GASNET_BARRIERFLAG_UNNAMED 4

void pshm_gasnet_barrier_notify(int id, int flags);
int pshm_gasnet_barrier_wait(int id, int flags);
int pshm_gasnet_barrier_try(int id, int flags);
int pshm_gasnet_barrier_result(int *id);

#define gasnet_barrier_notify pshm_gasnet_barrier_notify
#define gasnet_barrier_wait pshm_gasnet_barrier_wait
#define gasnet_barrier_try pshm_gasnet_barrier_try
/* Gives 0 and the last barrier's id, or 1 if no node named it. */
#define gasnet_barrier_result pshm_gasnet_barrier_result

PSHM_GASNET_INLINE int gasnet_barrier(int id, int flags) {
    gasnet_barrier_notify(id, flags);
    return gasnet_barrier_wait(id, flags);
}

GASNETT_END_EXTERNC

#endif
