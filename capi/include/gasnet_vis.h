/* GASNet-EX's vector, indexed and strided puts and gets. Each is a copy that has finished when its call returns. */
#ifndef PSHM_GASNET_VIS_H
#define PSHM_GASNET_VIS_H

#include "gasnetex.h"

GASNETT_BEGIN_EXTERNC

typedef struct {
    gex_Rank_t job_rank;
    int is_put;
} pshm_gasnet_transfer_t;

void pshm_gasnet_copy_vector(pshm_gasnet_transfer_t transfer, size_t remote_count, const gex_Memvec_t *remote,
                             size_t local_count, const gex_Memvec_t *local);
void pshm_gasnet_copy_indexed(pshm_gasnet_transfer_t transfer, size_t remote_count, void *const *remote,
                              size_t remote_len, size_t local_count, void *const *local, size_t local_len);
void pshm_gasnet_copy_strided(pshm_gasnet_transfer_t transfer, const void *remote, const ptrdiff_t *remote_strides,
                              const void *local, const ptrdiff_t *local_strides, size_t len, const size_t *counts,
                              size_t levels);
void pshm_gasnet_set_notice(gex_AM_Index_t handler, const void *payload, size_t len);

/* A transfer of nothing may name no process at all. */
PSHM_GASNET_INLINE pshm_gasnet_transfer_t pshm_gasnet_transfer(gex_TM_t tm, gex_Rank_t rank, int is_put,
                                                               gex_Flags_t flags) {
    pshm_gasnet_transfer_t transfer = {tm && rank < tm->size ? tm->job_ranks[rank] : GEX_RANK_INVALID, is_put};
    (void)flags;
    return transfer;
}

PSHM_GASNET_INLINE int gex_VIS_VectorPutBlocking(gex_TM_t tm, gex_Rank_t rank, size_t to_count, const gex_Memvec_t *to,
                                                 size_t from_count, const gex_Memvec_t *from, gex_Flags_t flags) {
    pshm_gasnet_copy_vector(pshm_gasnet_transfer(tm, rank, 1, flags), to_count, to, from_count, from);
    return 0;
}

PSHM_GASNET_INLINE int gex_VIS_VectorGetBlocking(gex_TM_t tm, size_t to_count, const gex_Memvec_t *to, gex_Rank_t rank,
                                                 size_t from_count, const gex_Memvec_t *from, gex_Flags_t flags) {
    pshm_gasnet_copy_vector(pshm_gasnet_transfer(tm, rank, 0, flags), from_count, from, to_count, to);
    return 0;
}

PSHM_GASNET_INLINE int gex_VIS_IndexedPutBlocking(gex_TM_t tm, gex_Rank_t rank, size_t to_count, void *const *to,
                                                  size_t to_len, size_t from_count, void *const *from, size_t from_len,
                                                  gex_Flags_t flags) {
    pshm_gasnet_copy_indexed(pshm_gasnet_transfer(tm, rank, 1, flags), to_count, to, to_len, from_count, from,
                             from_len);
    return 0;
}

PSHM_GASNET_INLINE int gex_VIS_IndexedGetBlocking(gex_TM_t tm, size_t to_count, void *const *to, size_t to_len,
                                                  gex_Rank_t rank, size_t from_count, void *const *from,
                                                  size_t from_len, gex_Flags_t flags) {
    pshm_gasnet_copy_indexed(pshm_gasnet_transfer(tm, rank, 0, flags), from_count, from, from_len, to_count, to,
                             to_len);
    return 0;
}

PSHM_GASNET_INLINE int gex_VIS_StridedPutBlocking(gex_TM_t tm, gex_Rank_t rank, void *to, const ptrdiff_t *to_strides,
                                                  const void *from, const ptrdiff_t *from_strides, size_t len,
                                                  const size_t *counts, size_t levels, gex_Flags_t flags) {
    pshm_gasnet_transfer_t put = pshm_gasnet_transfer(tm, rank, 1, flags);
    pshm_gasnet_copy_strided(put, to, to_strides, from, from_strides, len, counts, levels);
    return 0;
}

PSHM_GASNET_INLINE int gex_VIS_StridedGetBlocking(gex_TM_t tm, void *to, const ptrdiff_t *to_strides, gex_Rank_t rank,
                                                  const void *from, const ptrdiff_t *from_strides, size_t len,
                                                  const size_t *counts, size_t levels, gex_Flags_t flags) {
    pshm_gasnet_transfer_t get = pshm_gasnet_transfer(tm, rank, 0, flags);
    pshm_gasnet_copy_strided(get, from, from_strides, to, to_strides, len, counts, levels);
    return 0;
}

#define gex_VIS_VectorPutNBI gex_VIS_VectorPutBlocking
#define gex_VIS_VectorGetNBI gex_VIS_VectorGetBlocking
#define gex_VIS_IndexedPutNBI gex_VIS_IndexedPutBlocking
#define gex_VIS_IndexedGetNBI gex_VIS_IndexedGetBlocking
#define gex_VIS_StridedPutNBI gex_VIS_StridedPutBlocking
#define gex_VIS_StridedGetNBI gex_VIS_StridedGetBlocking
#define gex_VIS_VectorPutNB(...) (gex_VIS_VectorPutBlocking(__VA_ARGS__), pshm_gasnet_finished())
#define gex_VIS_VectorGetNB(...) (gex_VIS_VectorGetBlocking(__VA_ARGS__), pshm_gasnet_finished())
#define gex_VIS_IndexedPutNB(...) (gex_VIS_IndexedPutBlocking(__VA_ARGS__), pshm_gasnet_finished())
#define gex_VIS_IndexedGetNB(...) (gex_VIS_IndexedGetBlocking(__VA_ARGS__), pshm_gasnet_finished())
#define gex_VIS_StridedPutNB(...) (gex_VIS_StridedPutBlocking(__VA_ARGS__), pshm_gasnet_finished())
#define gex_VIS_StridedGetNB(...) (gex_VIS_StridedGetBlocking(__VA_ARGS__), pshm_gasnet_finished())

#define GEX_VIS_MAX_PEERCOMPLETION 127
#define gex_VIS_SetPeerCompletionHandler(handler, payload, len, flags) \
    ((void)(flags), pshm_gasnet_set_notice(handler, payload, len))

/* Descriptions for a client's messages. An item takes at most 96 characters. */

#define gasnett_format_memveclist_bufsz(count) (96 * ((size_t)(count) + 1))
#define gasnett_format_addrlist_bufsz gasnett_format_memveclist_bufsz
#define gasnett_format_putsgets_bufsz gasnett_format_memveclist_bufsz

PSHM_GASNET_INLINE void gasnett_format_memveclist(char *text, size_t count, const gex_Memvec_t *list) {
    text += sprintf(text, "%zu pieces:", count);
    for (; count; count--, list++) text += sprintf(text, " %zu bytes at %p;", list->gex_len, list->gex_addr);
}

PSHM_GASNET_INLINE void gasnett_format_addrlist(char *text, size_t count, void *const *list, size_t len) {
    text += sprintf(text, "%zu pieces of %zu bytes:", count, len);
    for (; count; count--, list++) text += sprintf(text, " %p", *list);
}

/* Returns the number of bytes that the transfer has. */
PSHM_GASNET_INLINE size_t gasnett_format_putsgets(char *text, void *unused, gex_TM_t tm, gex_Rank_t rank, void *to,
                                                  const ptrdiff_t *to_strides, void *from,
                                                  const ptrdiff_t *from_strides, size_t len, const size_t *counts,
                                                  size_t levels) {
    size_t level;
    (void)unused, (void)tm;
    text += sprintf(text, "rank %u, %zu bytes from %p to %p", rank, len, from, to);
    for (level = 0; level < levels; level++) {
        text += sprintf(text, ", %zu times by %td and %td", counts[level], from_strides[level], to_strides[level]);
        len *= counts[level];
    }
    return len;
}

GASNETT_END_EXTERNC

#endif
