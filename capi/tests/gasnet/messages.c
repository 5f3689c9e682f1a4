/* Each category of request and reply, with each number of arguments, and from several threads. */
#include "node.h"

enum { LANDING = SEGMENT / 2, THREADS = 3, ROUNDS = 2000 };

static char sent[LANDING];
static size_t sent_len;
static int requests, replies;

static void count(gasnet_token_t token, int is_request) {
    gasnet_node_t source;
    OK(gasnet_AMGetMsgSource(token, &source));
    CHECK(source == (is_request ? PREVIOUS : NEXT));
    ++*(is_request ? &requests : &replies);
}

static void check_payload(const void *payload, size_t len) {
    CHECK(len == sent_len && (len == 0 || memcmp(payload, sent, len) == 0));
    CHECK((uintptr_t)payload % (len < 16 ? 8 : 16) == 0);
}

#define EACH_0(F)
#define EACH_1(F) EACH_0(F) F(1)
#define EACH_2(F) EACH_1(F) F(2)
#define EACH_3(F) EACH_2(F) F(3)
#define EACH_4(F) EACH_3(F) F(4)
#define EACH_5(F) EACH_4(F) F(5)
#define EACH_6(F) EACH_5(F) F(6)
#define EACH_7(F) EACH_6(F) F(7)
#define EACH_8(F) EACH_7(F) F(8)
#define EACH_9(F) EACH_8(F) F(9)
#define EACH_10(F) EACH_9(F) F(10)
#define EACH_11(F) EACH_10(F) F(11)
#define EACH_12(F) EACH_11(F) F(12)
#define EACH_13(F) EACH_12(F) F(13)
#define EACH_14(F) EACH_13(F) F(14)
#define EACH_15(F) EACH_14(F) F(15)
#define EACH_16(F) EACH_15(F) F(16)
#define EVERY_COUNT(F) F(0) F(1) F(2) F(3) F(4) F(5) F(6) F(7) F(8) F(9) F(10) F(11) F(12) F(13) F(14) F(15) F(16)
#define VALUE(n) , (n % 2 ? INT32_MIN + n : INT32_MAX - n)
#define TAKE(n) , gasnet_handlerarg_t arg##n
#define PASS(n) , arg##n
#define COMPARE(n) CHECK(arg##n == ((void)0 VALUE(n)));

static gasnet_handlerentry_t table[17 * 6 + 2];
#define INDEX(n, which) table[n * 6 + which].index

#define HANDLERS(n)                                                                                                 \
    static void short_request##n(gasnet_token_t token EACH_##n(TAKE)) {                                             \
        EACH_##n(COMPARE) count(token, 1);                                                                          \
        OK(gasnet_AMReplyShort##n(token, INDEX(n, 3) EACH_##n(PASS)));                                              \
    }                                                                                                               \
    static void medium_request##n(gasnet_token_t token, void *payload, size_t len EACH_##n(TAKE)) {                 \
        EACH_##n(COMPARE) count(token, 1);                                                                          \
        check_payload(payload, len);                                                                                \
        OK(gasnet_AMReplyMedium##n(token, INDEX(n, 4), payload, len EACH_##n(PASS)));                               \
    }                                                                                                               \
    static void long_request##n(gasnet_token_t token, void *payload, size_t len EACH_##n(TAKE)) {                   \
        EACH_##n(COMPARE) count(token, 1);                                                                          \
        CHECK(payload == segment_of(ME));                                                                           \
        check_payload(payload, len);                                                                                \
        OK(gasnet_AMReplyLong##n(token, INDEX(n, 5), payload, len, segment_of(PREVIOUS) + LANDING EACH_##n(PASS))); \
    }                                                                                                               \
    static void short_reply##n(gasnet_token_t token EACH_##n(TAKE)) { EACH_##n(COMPARE) count(token, 0); }          \
    static void medium_reply##n(gasnet_token_t token, void *payload, size_t len EACH_##n(TAKE)) {                   \
        short_reply##n(token EACH_##n(PASS));                                                                       \
        check_payload(payload, len);                                                                                \
    }                                                                                                               \
    static void long_reply##n(gasnet_token_t token, void *payload, size_t len EACH_##n(TAKE)) {                     \
        medium_reply##n(token, payload, len EACH_##n(PASS));                                                        \
        CHECK(payload == segment_of(ME) + LANDING);                                                                 \
    }

#define REGISTER(n)                                                                                         \
    table[n * 6 + 0].fnptr = HANDLER(short_request##n), table[n * 6 + 3].fnptr = HANDLER(short_reply##n);   \
    table[n * 6 + 1].fnptr = HANDLER(medium_request##n), table[n * 6 + 4].fnptr = HANDLER(medium_reply##n); \
    table[n * 6 + 2].fnptr = HANDLER(long_request##n), table[n * 6 + 5].fnptr = HANDLER(long_reply##n);

#define SEND(n)                                                                                          \
    begin(n, gasnet_AMMaxMedium());                                                                      \
    end(gasnet_AMRequestShort##n(NEXT, INDEX(n, 0) EACH_##n(VALUE)));                                    \
    end(gasnet_AMRequestMedium##n(NEXT, INDEX(n, 1), sent_len ? sent : NULL, sent_len EACH_##n(VALUE))); \
    begin(n, LANDING);                                                                                   \
    end(gasnet_AMRequestLong##n(NEXT, INDEX(n, 2), sent, sent_len, segment_of(NEXT) EACH_##n(VALUE)));   \
    end(gasnet_AMRequestLongAsync##n(NEXT, INDEX(n, 2), sent, sent_len, segment_of(NEXT) EACH_##n(VALUE)));

EVERY_COUNT(HANDLERS)

/* Lengths go from 0 to the longest. */
static void begin(int args, size_t longest) {
    sent_len = args ? longest >> (16 - args) : 0;
    for (size_t at = 0; at < sent_len; at++) sent[at] = (char)(at % 251 + longest / 1000 + args);
    meet();
}

static void end(int outcome) {
    static int due;
    OK(outcome);
    due++;
    GASNET_BLOCKUNTIL(requests == due && replies == due);
    meet();
}

enum { ADD = 128, ADDED = 255 };
static gasnet_hsl_t lock = GASNET_HSL_INITIALIZER;
static long total;
static gasnett_atomic_t answers[THREADS];

static void on_add(gasnet_token_t token, gasnet_handlerarg_t thread) {
    gasnet_hsl_lock(&lock);
    total++;
    gasnet_hsl_unlock(&lock);
    OK(gasnet_AMReplyShort1(token, ADDED, thread));
}

static void on_added(gasnet_token_t token, gasnet_handlerarg_t thread) {
    (void)token;
    gasnett_atomic_increment(&answers[thread], GASNETT_ATOMIC_REL);
}

static void *add(void *argument) {
    GASNET_BEGIN_FUNCTION();
    int thread = (int)(intptr_t)argument;
    for (int round = 0; round < ROUNDS; round++) OK(gasnet_AMRequestShort1(round % gasnet_nodes(), ADD, thread));
    GASNET_BLOCKUNTIL(gasnett_atomic_read(&answers[thread], 0) == ROUNDS);
    return NULL;
}

int main(int argc, char **argv) {
    EVERY_COUNT(REGISTER)
    table[17 * 6] = (gasnet_handlerentry_t){ADD, HANDLER(on_add)};
    table[17 * 6 + 1] = (gasnet_handlerentry_t){ADDED, HANDLER(on_added)};
    OK(gasnet_init(&argc, &argv));
    OK(gasnet_attach(table, COUNT(table), SEGMENT, 0));
    CHECK(table[0].index == ADD + 1 && table[1].index == ADD + 2);
    EVERY_COUNT(SEND)

    pthread_t threads[THREADS];
    for (intptr_t at = 0; at < THREADS; at++) OK(pthread_create(&threads[at], NULL, add, (void *)at));
    for (int thread = 0; thread < THREADS; thread++) OK(pthread_join(threads[thread], NULL));
    meet();
    CHECK(total == THREADS * ROUNDS);
    meet();

    /* A loop that only sends still sees its replies. */
    while (gasnett_atomic_read(&answers[0], 0) == ROUNDS) OK(gasnet_AMRequestShort1(NEXT, ADD, 0));
    return finish();
}
