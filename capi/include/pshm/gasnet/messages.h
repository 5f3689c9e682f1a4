/* Part of gasnet_core.h: requests and replies, with 0 to 16 arguments. */

#define gasnet_AMMaxArgs() ((size_t)16)
#define gasnet_AMMaxMedium() ((size_t)65536)
/* Clients keep these in an int. */
#define gasnet_AMMaxLongRequest() ((size_t)INT_MAX)
#define gasnet_AMMaxLongReply() ((size_t)INT_MAX)

int pshm_gasnet_source(gasnet_token_t token, gasnet_node_t *source);
#define gasnet_AMGetMsgSource pshm_gasnet_source

/* What each category has between the handler and the arguments: as parameters, and passed on. */
#define PSHM_GASNET_TAKE_short
#define PSHM_GASNET_PASS_short
#define PSHM_GASNET_TAKE_medium , const void *source, size_t len
#define PSHM_GASNET_PASS_medium , source, len
#define PSHM_GASNET_TAKE_long PSHM_GASNET_TAKE_medium, void *destination
#define PSHM_GASNET_PASS_long PSHM_GASNET_PASS_medium, destination

#define PSHM_GASNET_DECLARE(kind, target, category)                                                      \
    int pshm_gasnet_##kind##_##category(target to, gasnet_handler_t handler PSHM_GASNET_TAKE_##category, \
                                        const gasnet_handlerarg_t *args, size_t count);

PSHM_GASNET_DECLARE(request, gasnet_node_t, short)
PSHM_GASNET_DECLARE(request, gasnet_node_t, medium)
PSHM_GASNET_DECLARE(request, gasnet_node_t, long)
PSHM_GASNET_DECLARE(reply, gasnet_token_t, short)
PSHM_GASNET_DECLARE(reply, gasnet_token_t, medium)
PSHM_GASNET_DECLARE(reply, gasnet_token_t, long)

#define PSHM_GASNET_EACH_0(F)
#define PSHM_GASNET_EACH_1(F) PSHM_GASNET_EACH_0(F) F(0)
#define PSHM_GASNET_EACH_2(F) PSHM_GASNET_EACH_1(F) F(1)
#define PSHM_GASNET_EACH_3(F) PSHM_GASNET_EACH_2(F) F(2)
#define PSHM_GASNET_EACH_4(F) PSHM_GASNET_EACH_3(F) F(3)
#define PSHM_GASNET_EACH_5(F) PSHM_GASNET_EACH_4(F) F(4)
#define PSHM_GASNET_EACH_6(F) PSHM_GASNET_EACH_5(F) F(5)
#define PSHM_GASNET_EACH_7(F) PSHM_GASNET_EACH_6(F) F(6)
#define PSHM_GASNET_EACH_8(F) PSHM_GASNET_EACH_7(F) F(7)
#define PSHM_GASNET_EACH_9(F) PSHM_GASNET_EACH_8(F) F(8)
#define PSHM_GASNET_EACH_10(F) PSHM_GASNET_EACH_9(F) F(9)
#define PSHM_GASNET_EACH_11(F) PSHM_GASNET_EACH_10(F) F(10)
#define PSHM_GASNET_EACH_12(F) PSHM_GASNET_EACH_11(F) F(11)
#define PSHM_GASNET_EACH_13(F) PSHM_GASNET_EACH_12(F) F(12)
#define PSHM_GASNET_EACH_14(F) PSHM_GASNET_EACH_13(F) F(13)
#define PSHM_GASNET_EACH_15(F) PSHM_GASNET_EACH_14(F) F(14)
#define PSHM_GASNET_EACH_16(F) PSHM_GASNET_EACH_15(F) F(15)
#define PSHM_GASNET_TAKE_ARG(n) , gasnet_handlerarg_t arg##n
#define PSHM_GASNET_STORE_ARG(n) args[n] = arg##n;

#define PSHM_GASNET_DEFINE(name, kind, target, category, count)                                  \
    PSHM_GASNET_INLINE int name(target to, gasnet_handler_t handler PSHM_GASNET_TAKE_##category  \
                                               PSHM_GASNET_EACH_##count(PSHM_GASNET_TAKE_ARG)) { \
        gasnet_handlerarg_t args[count + 1];                                                     \
        PSHM_GASNET_EACH_##count(PSHM_GASNET_STORE_ARG)                                          \
        return pshm_gasnet_##kind##_##category(to, handler PSHM_GASNET_PASS_##category,          \
                                               count ? args : pshm_gasnet_no_args, count);       \
    }

static const gasnet_handlerarg_t pshm_gasnet_no_args[1] = {0};

#define PSHM_GASNET_MESSAGES(count)                                                           \
    PSHM_GASNET_DEFINE(gasnet_AMRequestShort##count, request, gasnet_node_t, short, count)    \
    PSHM_GASNET_DEFINE(gasnet_AMRequestMedium##count, request, gasnet_node_t, medium, count)  \
    PSHM_GASNET_DEFINE(gasnet_AMRequestLong##count, request, gasnet_node_t, long, count)      \
    PSHM_GASNET_DEFINE(gasnet_AMRequestLongAsync##count, request, gasnet_node_t, long, count) \
    PSHM_GASNET_DEFINE(gasnet_AMReplyShort##count, reply, gasnet_token_t, short, count)       \
    PSHM_GASNET_DEFINE(gasnet_AMReplyMedium##count, reply, gasnet_token_t, medium, count)     \
    PSHM_GASNET_DEFINE(gasnet_AMReplyLong##count, reply, gasnet_token_t, long, count)

#define PSHM_GASNET_EVERY_COUNT(F) \
    F(0) F(1) F(2) F(3) F(4) F(5) F(6) F(7) F(8) F(9) F(10) F(11) F(12) F(13) F(14) F(15) F(16)

PSHM_GASNET_EVERY_COUNT(PSHM_GASNET_MESSAGES)
