/* Part of gasnetex.h: handlers, tokens, and requests and replies. They are GASNet-1's, with a team and flags. */

typedef gasnet_token_t gex_Token_t;
typedef gasnet_handler_t gex_AM_Index_t;
typedef gasnet_handlerarg_t gex_AM_Arg_t;
#if defined(GASNET_USE_STRICT_PROTOTYPES) && GASNET_USE_STRICT_PROTOTYPES
typedef void *gex_AM_Fn_t;
#else
typedef void (*gex_AM_Fn_t)();
#endif
#define GEX_AM_INDEX_BASE 128

typedef struct {
    gex_AM_Index_t gex_index;
    gex_AM_Fn_t gex_fnptr;
    gex_Flags_t gex_flags;
    unsigned int gex_nargs;
    const void *gex_cdata;
    const char *gex_name;
} gex_AM_Entry_t;

int pshm_gasnet_register(gex_AM_Entry_t *table, size_t entries);

PSHM_GASNET_INLINE int gex_EP_RegisterHandlers(gex_EP_t ep, gex_AM_Entry_t *table, size_t entries) {
    if (!ep) return pshm_gasnet_refuse(GASNET_ERR_BAD_ARG, "gex_EP_RegisterHandlers was given no endpoint");
    return pshm_gasnet_register(table, entries);
}

/* Tokens */

typedef struct {
    gex_Rank_t gex_srcrank;
    gex_EP_t gex_ep;
    const gex_AM_Entry_t *gex_entry;
    int gex_is_req;
    int gex_is_long;
} gex_Token_Info_t;

typedef unsigned int gex_TI_t;
#define GEX_TI_SRCRANK ((gex_TI_t)1)
#define GEX_TI_ENTRY ((gex_TI_t)2)
#define GEX_TI_IS_REQ ((gex_TI_t)4)
#define GEX_TI_IS_LONG ((gex_TI_t)8)
#define GEX_TI_EP ((gex_TI_t)16)
#define GEX_TI_ALL ((gex_TI_t)31)
#define GASNET_SUPPORTS_TI_SRCRANK 1
#define GASNET_SUPPORTS_TI_ENTRY 1
#define GASNET_SUPPORTS_TI_IS_REQ 1
#define GASNET_SUPPORTS_TI_IS_LONG 1
#define GASNET_SUPPORTS_TI_EP 1

gex_Token_Info_t pshm_gasnet_token_info(gex_Token_t token);

PSHM_GASNET_INLINE gex_TI_t gex_Token_Info(gex_Token_t token, gex_Token_Info_t *info, gex_TI_t wanted) {
    (void)wanted;
    *info = pshm_gasnet_token_info(token);
    info->gex_ep = &pshm_gasnet_endpoint;
    return GEX_TI_ALL;
}

/* Limits */

#define gex_AM_MaxArgs() ((unsigned int)gasnet_AMMaxArgs())
#define gex_AM_LUBRequestMedium() gasnet_AMMaxMedium()
#define gex_AM_LUBReplyMedium() gasnet_AMMaxMedium()
#define gex_AM_LUBRequestLong() gasnet_AMMaxLongRequest()
#define gex_AM_LUBReplyLong() gasnet_AMMaxLongReply()

/* A prepared message's own buffer holds a Medium. */
PSHM_GASNET_INLINE size_t pshm_gasnet_limit(size_t most, const gex_Event_t *local, gex_Flags_t flags, unsigned args) {
    (void)local, (void)args;
    return flags & GEX_FLAG_AM_PREPARE_LEAST_ALLOC ? gasnet_AMMaxMedium() : most;
}

#define gex_Token_MaxReplyMedium(token, ...) ((void)(token), pshm_gasnet_limit(gasnet_AMMaxMedium(), __VA_ARGS__))
#define gex_Token_MaxReplyLong(token, ...) ((void)(token), pshm_gasnet_limit(gasnet_AMMaxLongReply(), __VA_ARGS__))
#define gex_AM_MaxReplyMedium(tm, rank, ...) ((void)(rank), gex_Token_MaxReplyMedium(tm, __VA_ARGS__))
#define gex_AM_MaxReplyLong(tm, rank, ...) ((void)(rank), gex_Token_MaxReplyLong(tm, __VA_ARGS__))
#define gex_AM_MaxRequestMedium gex_AM_MaxReplyMedium
#define gex_AM_MaxRequestLong gex_AM_MaxReplyLong

/* Sending */

PSHM_GASNET_DECLARE(try, gasnet_node_t, short)
PSHM_GASNET_DECLARE(try, gasnet_node_t, medium)
PSHM_GASNET_DECLARE(try, gasnet_node_t, long)

/* Clients take any number but 0 for "try again", so a mistake has to end the job. */
PSHM_GASNET_INLINE int pshm_gasnet_sent(int error, gex_Event_t *local) {
    if_pf(error) {
        if (error == GASNET_ERR_NOT_READY) return 1;
        pshm_gasnet_fatal("an active message was refused");
    }
    pshm_gasnet_complete_locally(local);
    return 0;
}

#define PSHM_GASNET_TAKE_EVENT_short
#define PSHM_GASNET_TAKE_EVENT_medium , gex_Event_t *local
#define PSHM_GASNET_TAKE_EVENT_long , gex_Event_t *local
#define PSHM_GASNET_EVENT_short NULL
#define PSHM_GASNET_EVENT_medium local
#define PSHM_GASNET_EVENT_long local

#define PSHM_GASNET_TAKE_EX(category, count)                                              \
    gex_AM_Index_t handler PSHM_GASNET_TAKE_##category PSHM_GASNET_TAKE_EVENT_##category, \
        gex_Flags_t flags PSHM_GASNET_EACH_##count(PSHM_GASNET_TAKE_ARG)
#define PSHM_GASNET_PASS_EX(category, count) \
    handler PSHM_GASNET_PASS_##category, count ? args : pshm_gasnet_no_args, count

#define PSHM_GASNET_DEFINE_EX(name, category, count)                                                            \
    PSHM_GASNET_INLINE int gex_AM_Request##name##count(gex_TM_t tm, gex_Rank_t rank,                            \
                                                       PSHM_GASNET_TAKE_EX(category, count)) {                  \
        gex_AM_Arg_t args[count + 1];                                                                           \
        PSHM_GASNET_EACH_##count(PSHM_GASNET_STORE_ARG);                                                        \
        return pshm_gasnet_sent(                                                                                \
            (flags & GEX_FLAG_IMMEDIATE ? pshm_gasnet_try_##category : pshm_gasnet_request_##category)(         \
                gex_TM_TranslateRankToJobrank(tm, rank), PSHM_GASNET_PASS_EX(category, count)),                 \
            PSHM_GASNET_EVENT_##category);                                                                      \
    }                                                                                                           \
    PSHM_GASNET_INLINE int gex_AM_Reply##name##count(gex_Token_t token, PSHM_GASNET_TAKE_EX(category, count)) { \
        gex_AM_Arg_t args[count + 1];                                                                           \
        PSHM_GASNET_EACH_##count(PSHM_GASNET_STORE_ARG);                                                        \
        (void)flags;                                                                                            \
        return pshm_gasnet_sent(pshm_gasnet_reply_##category(token, PSHM_GASNET_PASS_EX(category, count)),      \
                                PSHM_GASNET_EVENT_##category);                                                  \
    }

#define PSHM_GASNET_MESSAGES_EX(count)           \
    PSHM_GASNET_DEFINE_EX(Short, short, count)   \
    PSHM_GASNET_DEFINE_EX(Medium, medium, count) \
    PSHM_GASNET_DEFINE_EX(Long, long, count)

PSHM_GASNET_EVERY_COUNT(PSHM_GASNET_MESSAGES_EX)

/* The forms without a number count what follows their last fixed parameter, which is the first of `...`. */
#define PSHM_GASNET_EIGHTEENTH(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, count, ...) count
#define PSHM_GASNET_PASTE(name, count, suffix) name##count##suffix
#define PSHM_GASNET_JOIN(name, count, suffix) PSHM_GASNET_PASTE(name, count, suffix)
#define PSHM_GASNET_COUNT(...) \
    PSHM_GASNET_EIGHTEENTH(__VA_ARGS__, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, ~)
#define PSHM_GASNET_COUNTED(name, ...) PSHM_GASNET_JOIN(gex_AM_##name, PSHM_GASNET_COUNT(__VA_ARGS__), )

#define gex_AM_RequestShort(tm, rank, handler, ...) \
    PSHM_GASNET_COUNTED(RequestShort, __VA_ARGS__)(tm, rank, handler, __VA_ARGS__)
#define gex_AM_RequestMedium(tm, rank, handler, source, len, local, ...) \
    PSHM_GASNET_COUNTED(RequestMedium, __VA_ARGS__)(tm, rank, handler, source, len, local, __VA_ARGS__)
#define gex_AM_RequestLong(tm, rank, handler, source, len, destination, local, ...) \
    PSHM_GASNET_COUNTED(RequestLong, __VA_ARGS__)(tm, rank, handler, source, len, destination, local, __VA_ARGS__)
#define gex_AM_ReplyShort(token, handler, ...) PSHM_GASNET_COUNTED(ReplyShort, __VA_ARGS__)(token, handler, __VA_ARGS__)
#define gex_AM_ReplyMedium(token, handler, source, len, local, ...) \
    PSHM_GASNET_COUNTED(ReplyMedium, __VA_ARGS__)(token, handler, source, len, local, __VA_ARGS__)
#define gex_AM_ReplyLong(token, handler, source, len, destination, local, ...) \
    PSHM_GASNET_COUNTED(ReplyLong, __VA_ARGS__)(token, handler, source, len, destination, local, __VA_ARGS__)
