/* Part of gasnetex.h: segments. */

/* The start of the library's structure. */
typedef struct pshm_gasnet_own_segment {
    const void *data;
    void *base;
    uintptr_t size;
} *gex_Segment_t;
#define GEX_SEGMENT_INVALID ((gex_Segment_t)0)

typedef struct pshm_gasnet_kind *gex_MK_t;
#define GEX_MK_INVALID ((gex_MK_t)0)
#define GEX_MK_HOST ((gex_MK_t)1)

extern gex_Segment_t pshm_gasnet_bound;

int pshm_gasnet_attach_segment(gex_Segment_t *segment, gex_TM_t tm, uintptr_t size);
int pshm_gasnet_create_segment(gex_Segment_t *segment, void *address, uintptr_t size);
void pshm_gasnet_destroy_segment(gex_Segment_t segment);
int pshm_gasnet_bind(gex_Segment_t segment);
void pshm_gasnet_publish(gex_TM_t tm, int includes_own);
gex_Memvec_t pshm_gasnet_published(gex_Rank_t job_rank);

PSHM_GASNET_CLIENT_DATA(Segment)
PSHM_GASNET_QUERY(gex_Client_t, Segment, Client, &pshm_gasnet_client)
PSHM_GASNET_QUERY(gex_Flags_t, Segment, Flags, 0)
PSHM_GASNET_QUERY(void *, Segment, Addr, of->base)
PSHM_GASNET_QUERY(uintptr_t, Segment, Size, of->size)
PSHM_GASNET_QUERY(gex_Segment_t, EP, Segment, pshm_gasnet_bound)

#define gex_Segment_Attach pshm_gasnet_attach_segment

PSHM_GASNET_INLINE int gex_Segment_Create(gex_Segment_t *segment, gex_Client_t client, gex_Addr_t address,
                                          uintptr_t size, gex_MK_t kind, gex_Flags_t flags) {
    if (!client || kind != GEX_MK_HOST || flags) {
        return pshm_gasnet_refuse(GASNET_ERR_BAD_ARG, "gex_Segment_Create needs the client, GEX_MK_HOST and no flags");
    }
    return pshm_gasnet_create_segment(segment, address, size);
}

PSHM_GASNET_INLINE void gex_Segment_Destroy(gex_Segment_t segment, gex_Flags_t flags) {
    (void)flags;
    pshm_gasnet_destroy_segment(segment);
}

PSHM_GASNET_INLINE int gex_EP_BindSegment(gex_EP_t ep, gex_Segment_t segment, gex_Flags_t flags) {
    if (!ep || !segment || flags) {
        return pshm_gasnet_refuse(GASNET_ERR_BAD_ARG, "gex_EP_BindSegment needs the endpoint, a segment and no flags");
    }
    return pshm_gasnet_bind(segment);
}

PSHM_GASNET_INLINE int gex_EP_PublishBoundSegment(gex_TM_t tm, gex_EP_t *eps, size_t count, gex_Flags_t flags) {
    (void)eps, (void)flags;
    pshm_gasnet_publish(tm, count != 0);
    return GASNET_OK;
}

PSHM_GASNET_INLINE int gex_Segment_QueryBound(gex_TM_t tm, gex_Rank_t rank, void **owners_address, void **own_address,
                                              uintptr_t *size) {
    gex_Rank_t job_rank = gex_TM_TranslateRankToJobrank(tm, rank);
    const pshm_gasnet_segment_t *mapped = &pshm_gasnet_segments[job_rank];
    gex_Memvec_t found = {NULL, 0};
    found.gex_addr = (void *)mapped->base;
    found.gex_len = mapped->size;
    if (!found.gex_len) found = pshm_gasnet_published(job_rank);
    if (!found.gex_len) return 1;
    if (owners_address) *owners_address = found.gex_addr;
    if (own_address) *own_address = mapped->size ? mapped->local : NULL;
    if (size) *size = found.gex_len;
    return 0;
}

PSHM_GASNET_INLINE gex_Event_t gex_EP_QueryBoundSegmentNB(gex_TM_t tm, gex_Rank_t rank, void **owners_address,
                                                          void **own_address, uintptr_t *size, gex_Flags_t flags) {
    (void)flags;
    if (owners_address) *owners_address = NULL;
    if (own_address) *own_address = NULL;
    if (size) *size = 0;
    gex_Segment_QueryBound(tm, rank, owners_address, own_address, size);
    return GEX_EVENT_INVALID;
}
