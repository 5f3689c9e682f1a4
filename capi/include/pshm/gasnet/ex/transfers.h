/* Part of gasnetex.h: puts, gets and events. Each transfer is a copy that has finished when its call returns. */

typedef gasnet_register_value_t gex_RMA_Value_t;
#define SIZEOF_GEX_RMA_VALUE_T SIZEOF_GASNET_REGISTER_VALUE_T

/* Answers an `lc_opt`, which is an event to fill in or one of three constants. */
PSHM_GASNET_INLINE void pshm_gasnet_complete_locally(gex_Event_t *event) {
    if ((uintptr_t)event > (uintptr_t)GEX_EVENT_GROUP) *event = GEX_EVENT_INVALID;
}

/* With nothing to copy, the rank is not looked at. */
PSHM_GASNET_INLINE int gex_RMA_PutBlocking(gex_TM_t tm, gex_Rank_t rank, void *destination, const void *source,
                                           size_t len, gex_Flags_t flags) {
    (void)flags;
    if (len) gasnet_put(gex_TM_TranslateRankToJobrank(tm, rank), destination, source, len);
    return 0;
}

PSHM_GASNET_INLINE int gex_RMA_GetBlocking(gex_TM_t tm, void *destination, gex_Rank_t rank, const void *source,
                                           size_t len, gex_Flags_t flags) {
    (void)flags;
    if (len) gasnet_get(destination, gex_TM_TranslateRankToJobrank(tm, rank), source, len);
    return 0;
}

PSHM_GASNET_INLINE int gex_RMA_PutNBI(gex_TM_t tm, gex_Rank_t rank, void *destination, const void *source, size_t len,
                                      gex_Event_t *local, gex_Flags_t flags) {
    gex_RMA_PutBlocking(tm, rank, destination, source, len, flags);
    pshm_gasnet_complete_locally(local);
    return 0;
}

PSHM_GASNET_INLINE int gex_RMA_PutBlockingVal(gex_TM_t tm, gex_Rank_t rank, void *destination, gex_RMA_Value_t value,
                                              size_t len, gex_Flags_t flags) {
    return gex_RMA_PutBlocking(tm, rank, destination, pshm_gasnet_low_bytes(&value, len), len, flags);
}

PSHM_GASNET_INLINE gex_RMA_Value_t gex_RMA_GetBlockingVal(gex_TM_t tm, gex_Rank_t rank, const void *source, size_t len,
                                                          gex_Flags_t flags) {
    (void)flags;
    return gasnet_get_val(gex_TM_TranslateRankToJobrank(tm, rank), source, len);
}

#define gex_RMA_GetNBI gex_RMA_GetBlocking
#define gex_RMA_PutNBIVal gex_RMA_PutBlockingVal
#define gex_RMA_PutNB(...) (gex_RMA_PutNBI(__VA_ARGS__), pshm_gasnet_finished())
#define gex_RMA_GetNB(...) (gex_RMA_GetNBI(__VA_ARGS__), pshm_gasnet_finished())
#define gex_RMA_PutNBVal(...) (gex_RMA_PutNBIVal(__VA_ARGS__), pshm_gasnet_finished())

/* Explicit events. Only a collective's is ever other than GEX_EVENT_INVALID, and it has no leaves. */

typedef unsigned int gex_EC_t;
#define GEX_EC_LC ((gex_EC_t)2)
#define GEX_EC_AM GEX_EC_LC
#define GEX_EC_PUT ((gex_EC_t)1 | GEX_EC_LC)
#define GEX_EC_GET ((gex_EC_t)4)
#define GEX_EC_RMW ((gex_EC_t)8)
#define GEX_EC_ALL (~(gex_EC_t)0)

#define gex_Event_Wait gasnet_wait_syncnb
#define gex_Event_WaitAll(events, count, flags) ((void)(flags), gasnet_wait_syncnb_all(events, count))
#define gex_Event_WaitSome(events, count, flags) ((void)(flags), gasnet_wait_syncnb_some(events, count))
#define gex_Event_TestAll(events, count, flags) ((void)(flags), pshm_gasnet_test(events, count, 0))
#define gex_Event_TestSome(events, count, flags) ((void)(flags), pshm_gasnet_test(events, count, 1))

PSHM_GASNET_INLINE int gex_Event_Test(gex_Event_t event) { return event ? pshm_gasnet_test(&event, 1, 0) : GASNET_OK; }

PSHM_GASNET_INLINE gex_Event_t gex_Event_QueryLeaf(gex_Event_t root, gex_EC_t category) {
    (void)category;
    if_pf(root) pshm_gasnet_fatal("gex_Event_QueryLeaf: a collective's event has no leaves");
    return GEX_EVENT_INVALID;
}

/* Implicit events */

PSHM_GASNET_INLINE int gex_NBI_Test(gex_EC_t categories, gex_Flags_t flags) {
    (void)categories, (void)flags;
    return GASNET_OK;
}

#define gex_NBI_Wait(categories, flags) ((void)gex_NBI_Test(categories, flags))
#define gex_NBI_BeginAccessRegion(flags) ((void)(flags))
#define gex_NBI_EndAccessRegion(flags) ((void)(flags), pshm_gasnet_finished())
