/* Part of gasnetex.h: messages that are prepared, and then committed or cancelled. */

#define GASNET_SUPPORTS_AM_CANCEL 20240418L
#define GASNET_SUPPORTS_AM_COMMIT_V2 20240906L

typedef struct {
    const void *source;
    size_t size;
    gex_Token_t token;
    gex_Event_t *local;
    gex_Rank_t job_rank;
    unsigned int form, args;
} pshm_gasnet_prepared_t;

typedef pshm_gasnet_prepared_t *gex_AM_SrcDesc_t;
#define GEX_AM_SRCDESC_NO_OP ((gex_AM_SrcDesc_t)0)

/* The lower bit of a form says that it is a reply, and the higher that it is a Long. */
enum { PSHM_GASNET_RequestMedium, PSHM_GASNET_ReplyMedium, PSHM_GASNET_RequestLong, PSHM_GASNET_ReplyLong };

gex_AM_SrcDesc_t pshm_gasnet_prepare(const pshm_gasnet_prepared_t *wanted, size_t least);
void pshm_gasnet_cancel(gex_AM_SrcDesc_t prepared, unsigned int form);
int pshm_gasnet_commit(gex_AM_SrcDesc_t prepared, unsigned int form, gex_AM_Index_t handler, size_t len,
                       void *destination, int may_wait, const gex_AM_Arg_t *args, size_t count);

PSHM_GASNET_INLINE void *gex_AM_SrcDescAddr(gex_AM_SrcDesc_t prepared) { return (void *)(uintptr_t)prepared->source; }
PSHM_GASNET_INLINE size_t gex_AM_SrcDescSize(gex_AM_SrcDesc_t prepared) { return prepared->size; }

/* Preparing never waits, so its flags change nothing. */
PSHM_GASNET_INLINE gex_AM_SrcDesc_t pshm_gasnet_prepare_as(unsigned int form, gex_Token_t token, gex_Rank_t job_rank,
                                                           const void *source, size_t least, size_t most,
                                                           gex_Event_t *local, gex_Flags_t flags, unsigned int args) {
    pshm_gasnet_prepared_t wanted = {source, most, token, local, job_rank, form, args};
    (void)flags;
    return pshm_gasnet_prepare(&wanted, least);
}

#define gex_AM_PrepareRequestMedium(tm, rank, ...) \
    pshm_gasnet_prepare_as(PSHM_GASNET_RequestMedium, NULL, gex_TM_TranslateRankToJobrank(tm, rank), __VA_ARGS__)
#define gex_AM_PrepareReplyMedium(token, ...) pshm_gasnet_prepare_as(PSHM_GASNET_ReplyMedium, token, 0, __VA_ARGS__)
#define gex_AM_PrepareRequestLong(tm, rank, source, least, most, destination, ...)                                 \
    ((void)(destination),                                                                                          \
     pshm_gasnet_prepare_as(PSHM_GASNET_RequestLong, NULL, gex_TM_TranslateRankToJobrank(tm, rank), source, least, \
                            most, __VA_ARGS__))
#define gex_AM_PrepareReplyLong(token, source, least, most, destination, ...) \
    ((void)(destination), pshm_gasnet_prepare_as(PSHM_GASNET_ReplyLong, token, 0, source, least, most, __VA_ARGS__))

#define PSHM_GASNET_DEFINE_CANCEL(form)                                                        \
    PSHM_GASNET_INLINE int gex_AM_Cancel##form(gex_AM_SrcDesc_t prepared, gex_Flags_t flags) { \
        if (flags) return pshm_gasnet_refuse(GASNET_ERR_BAD_ARG, "a cancel takes no flags");   \
        pshm_gasnet_cancel(prepared, PSHM_GASNET_##form);                                      \
        return GASNET_OK;                                                                      \
    }

PSHM_GASNET_DEFINE_CANCEL(RequestMedium)
PSHM_GASNET_DEFINE_CANCEL(ReplyMedium)
PSHM_GASNET_DEFINE_CANCEL(RequestLong)
PSHM_GASNET_DEFINE_CANCEL(ReplyLong)

#define PSHM_GASNET_TAKE_TARGET_Medium
#define PSHM_GASNET_TAKE_TARGET_Long , void *destination
#define PSHM_GASNET_PASS_TARGET_Medium
#define PSHM_GASNET_PASS_TARGET_Long , destination
#define PSHM_GASNET_TARGET_Medium NULL
#define PSHM_GASNET_TARGET_Long destination
#define PSHM_GASNET_PASS_ARG(n) , arg##n

#define PSHM_GASNET_DEFINE_COMMIT(kind, category, count)                                                            \
    PSHM_GASNET_INLINE int gex_AM_Commit##kind##category##count##_v2(                                               \
        gex_AM_SrcDesc_t prepared, gex_AM_Index_t handler, size_t len PSHM_GASNET_TAKE_TARGET_##category,           \
        gex_Flags_t flags PSHM_GASNET_EACH_##count(PSHM_GASNET_TAKE_ARG)) {                                         \
        gex_AM_Arg_t args[count + 1];                                                                               \
        int error;                                                                                                  \
        PSHM_GASNET_EACH_##count(PSHM_GASNET_STORE_ARG);                                                            \
        error =                                                                                                     \
            pshm_gasnet_commit(prepared, PSHM_GASNET_##kind##category, handler, len, PSHM_GASNET_TARGET_##category, \
                               !(flags & GEX_FLAG_IMMEDIATE), count ? args : pshm_gasnet_no_args, count);           \
        return pshm_gasnet_sent(error, prepared->local);                                                            \
    }                                                                                                               \
    PSHM_GASNET_INLINE void gex_AM_Commit##kind##category##count(                                                   \
        gex_AM_SrcDesc_t prepared, gex_AM_Index_t handler,                                                          \
        size_t len PSHM_GASNET_TAKE_TARGET_##category PSHM_GASNET_EACH_##count(PSHM_GASNET_TAKE_ARG)) {             \
        gex_AM_Commit##kind##category##count##_v2(prepared, handler, len PSHM_GASNET_PASS_TARGET_##category,        \
                                                  0 PSHM_GASNET_EACH_##count(PSHM_GASNET_PASS_ARG));                \
    }

#define PSHM_GASNET_COMMITS(count)                    \
    PSHM_GASNET_DEFINE_COMMIT(Request, Medium, count) \
    PSHM_GASNET_DEFINE_COMMIT(Reply, Medium, count)   \
    PSHM_GASNET_DEFINE_COMMIT(Request, Long, count)   \
    PSHM_GASNET_DEFINE_COMMIT(Reply, Long, count)

PSHM_GASNET_EVERY_COUNT(PSHM_GASNET_COMMITS)

#define PSHM_GASNET_COUNTED_V2(name, ...) PSHM_GASNET_JOIN(gex_AM_##name, PSHM_GASNET_COUNT(__VA_ARGS__), _v2)

#define gex_AM_CommitRequestMedium(prepared, handler, ...) \
    PSHM_GASNET_COUNTED(CommitRequestMedium, __VA_ARGS__)(prepared, handler, __VA_ARGS__)
#define gex_AM_CommitReplyMedium(prepared, handler, ...) \
    PSHM_GASNET_COUNTED(CommitReplyMedium, __VA_ARGS__)(prepared, handler, __VA_ARGS__)
#define gex_AM_CommitRequestLong(prepared, handler, len, ...) \
    PSHM_GASNET_COUNTED(CommitRequestLong, __VA_ARGS__)(prepared, handler, len, __VA_ARGS__)
#define gex_AM_CommitReplyLong(prepared, handler, len, ...) \
    PSHM_GASNET_COUNTED(CommitReplyLong, __VA_ARGS__)(prepared, handler, len, __VA_ARGS__)
#define gex_AM_CommitRequestMedium_v2(prepared, handler, len, ...) \
    PSHM_GASNET_COUNTED_V2(CommitRequestMedium, __VA_ARGS__)(prepared, handler, len, __VA_ARGS__)
#define gex_AM_CommitReplyMedium_v2(prepared, handler, len, ...) \
    PSHM_GASNET_COUNTED_V2(CommitReplyMedium, __VA_ARGS__)(prepared, handler, len, __VA_ARGS__)
#define gex_AM_CommitRequestLong_v2(prepared, handler, len, destination, ...) \
    PSHM_GASNET_COUNTED_V2(CommitRequestLong, __VA_ARGS__)(prepared, handler, len, destination, __VA_ARGS__)
#define gex_AM_CommitReplyLong_v2(prepared, handler, len, destination, ...) \
    PSHM_GASNET_COUNTED_V2(CommitReplyLong, __VA_ARGS__)(prepared, handler, len, destination, __VA_ARGS__)
