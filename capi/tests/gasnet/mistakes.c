/* Without an argument, the mistakes that give an error. With one, a mistake of node 0's that is fatal. */
#include "node.h"

enum { TWICE = 200, ANSWER, POLL };

static int answers;

static void on_twice(gasnet_token_t token) {
    OK(gasnet_AMReplyShort0(token, ANSWER));
    FAILS(GASNET_ERR_BAD_ARG, gasnet_AMReplyShort0(token, ANSWER));
}

static void on_answer(gasnet_token_t token) {
    FAILS(GASNET_ERR_BAD_ARG, gasnet_AMReplyShort0(token, ANSWER));
    FAILS(GASNET_ERR_BAD_ARG, gasnet_AMGetMsgSource(token, NULL));
    answers++;
}

static void on_poll(gasnet_token_t token) { (void)token, gasnet_AMPoll(); }

static gasnet_handlerentry_t table[] = {
    {TWICE, HANDLER(on_twice)}, {ANSWER, HANDLER(on_answer)}, {POLL, HANDLER(on_poll)}};

static int be_refused(int argc, char **argv) {
    static char bytes[65537];
    gasnet_handlerentry_t reserved = {127, HANDLER(on_poll)}, same[] = {{0, HANDLER(on_poll)}, table[0], table[0]};
    FAILS(GASNET_ERR_NOT_INIT, gasnet_attach(NULL, 0, 0, 0));
    OK(gasnet_init(&argc, &argv));
    FAILS(GASNET_ERR_NOT_INIT, gasnet_init(&argc, &argv));
    FAILS(GASNET_ERR_NOT_INIT, gasnet_AMPoll());
    FAILS(GASNET_ERR_NOT_INIT, gasnet_AMRequestShort0(0, TWICE));
    FAILS(GASNET_ERR_BAD_ARG, gasnet_attach(NULL, 1, 0, 0));
    FAILS(GASNET_ERR_BAD_ARG, gasnet_attach(NULL, 0, 100, 0));
    FAILS(GASNET_ERR_BAD_ARG, gasnet_attach(&reserved, 1, 0, 0));
    FAILS(GASNET_ERR_BAD_ARG, gasnet_attach(same, 3, 0, 0));
    CHECK(same[0].index == 0);
    OK(gasnet_attach(table, COUNT(table), SEGMENT, 0));
    FAILS(GASNET_ERR_NOT_INIT, gasnet_attach(NULL, 0, 0, 0));
    FAILS(GASNET_ERR_BAD_ARG, gasnet_set_waitmode(7));
    FAILS(GASNET_ERR_BAD_ARG, gasnet_AMRequestShort0(gasnet_nodes(), TWICE));
    FAILS(GASNET_ERR_BAD_ARG, gasnet_AMRequestMedium0(NEXT, TWICE, bytes, gasnet_AMMaxMedium() + 1));
    FAILS(GASNET_ERR_BAD_ARG, gasnet_AMRequestMedium0(NEXT, TWICE, NULL, 1));
    FAILS(GASNET_ERR_BAD_ARG, gasnet_AMRequestLong0(NEXT, TWICE, bytes, 2, segment_of(NEXT) + SEGMENT - 1));
    FAILS(GASNET_ERR_BAD_ARG, gasnet_AMRequestLong0(5000, TWICE, bytes, 2, segment_of(NEXT)));
    OK(gasnet_AMRequestShort0(NEXT, TWICE));
    GASNET_BLOCKUNTIL(answers == 1);
    return finish();
}

#define IS(name) (strcmp(argv[1], name) == 0)

int main(int argc, char **argv) {
    gasnet_hsl_t lock = GASNET_HSL_INITIALIZER;
    if (argc == 1) return be_refused(argc, argv);
    OK(gasnet_init(&argc, &argv));
    if (ME == 0 && IS("early")) gasnet_put_val(0, &lock, 1, 1);
    OK(gasnet_attach(table, COUNT(table), SEGMENT, 0));
    if (ME == 0) {
        if (IS("handler")) gasnet_AMRequestShort0(1, 222);
        if (IS("poll")) gasnet_AMRequestShort0(0, POLL);
        if (IS("range")) gasnet_put_val(1, segment_of(1) + SEGMENT - 4, 1, 8);
        if (IS("node")) gasnet_get_val(GASNET_MAXNODES, segment_of(0), 8);
        if (IS("notify")) gasnet_barrier_notify(0, 0), gasnet_barrier_notify(0, 0);
        if (IS("wait")) gasnet_barrier_wait(0, 0);
        if (IS("lock")) gasnet_hsl_lock(&lock), gasnet_hsl_destroy(&lock);
        if (IS("size")) gasnett_parse_int("2 apples", 1);
        if (IS("own")) gasnett_fatalerror("%s went wrong", "100%s");
    }
    GASNET_BLOCKUNTIL(0);
}
