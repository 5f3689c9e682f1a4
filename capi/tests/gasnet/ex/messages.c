/* Active messages: tokens, flags, prepared messages, and GASNet-1's calls beside them. */
#include "rank.h"

#include <gasnet.h>

enum { SUM, PAYLOAD, ECHO, TOTAL, COUNTED, IGNORED };
enum { PLAIN, PREPARED_IN_LIBRARY, PREPARED_IN_CLIENT };

static gex_AM_Entry_t table[6];
static int echoes, totals, counted;
static char outgoing[SEGMENT / 2];

#define INDEX(handler) (table[handler].gex_index)

static gex_Token_Info_t expect_token(gex_Token_t token, int handler, gex_Rank_t source, int is_request) {
    gex_Token_Info_t info;
    CHECK(gex_Token_Info(token, &info, GEX_TI_ALL) == GEX_TI_ALL);
    CHECK(info.gex_srcrank == source && info.gex_ep == endpoint && !info.gex_is_req == !is_request);
    CHECK(info.gex_entry->gex_index == INDEX(handler) && info.gex_entry->gex_cdata == table[handler].gex_cdata);
    return info;
}

static void on_sum(gex_Token_t token, int a, int b, int c, int d, int e, int f, int g, int h, int i, int j, int k,
                   int l, int m, int n, int o, int p) {
    int args[] = {a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p}, total = 0;
    CHECK(!expect_token(token, SUM, PREVIOUS, 1).gex_is_long);
    for (int at = 0; at < 16; at++) total += args[at] * at;
    OK(gex_AM_ReplyShort(token, INDEX(TOTAL), 0, total));
}

static void on_total(gex_Token_t token, int total) {
    expect_token(token, TOTAL, NEXT, 0);
    CHECK(total == -1240);
    totals++;
}

/* Sends the payload back in the way that it came. */
static void on_payload(gex_Token_t token, void *bytes, size_t len, int way) {
    int is_long = expect_token(token, PAYLOAD, PREVIOUS, 1).gex_is_long;
    char *target = segment_of(PREVIOUS) + SEGMENT / 2;
    void *own = way == PREPARED_IN_CLIENT ? bytes : NULL;
    gex_Event_t *local = own ? GEX_EVENT_NOW : NULL;
    CHECK(is_filled(bytes, len, len) && (!is_long || !len || bytes == segment_of(ME)));
    if (way == PLAIN) {
        OK(is_long ? gex_AM_ReplyLong(token, INDEX(ECHO), bytes, len, target, GEX_EVENT_NOW, 0, (int)len)
                   : gex_AM_ReplyMedium(token, INDEX(ECHO), bytes, len, GEX_EVENT_NOW, 0, (int)len));
        return;
    }
    gex_AM_SrcDesc_t prepared = is_long ? gex_AM_PrepareReplyLong(token, own, len, len, target, local, 0, 1)
                                        : gex_AM_PrepareReplyMedium(token, own, len, len, local, 0, 1);
    memmove(gex_AM_SrcDescAddr(prepared), bytes, len);
    if (is_long) {
        gex_AM_CommitReplyLong(prepared, INDEX(ECHO), len, target, (int)len);
    } else {
        gex_AM_CommitReplyMedium(prepared, INDEX(ECHO), len, (int)len);
    }
}

static void on_echo(gex_Token_t token, void *bytes, size_t len, int expected) {
    int is_long = expect_token(token, ECHO, NEXT, 0).gex_is_long;
    CHECK(len == (size_t)expected && is_filled(bytes, len, len));
    CHECK(!is_long || !len || bytes == segment_of(ME) + SEGMENT / 2);
    echoes++;
}

static void on_counted(gex_Token_t token, int number) { (void)token, CHECK(number == counted++); }

static void on_ignored(gex_Token_t token) { (void)token; }

static void register_handlers(void) {
    gex_AM_Entry_t entries[] = {
        {200, HANDLER(on_sum), GEX_FLAG_AM_REQUEST | GEX_FLAG_AM_SHORT, 16, &totals, "sum"},
        {0, HANDLER(on_payload), GEX_FLAG_AM_REQUEST | GEX_FLAG_AM_MEDLONG, 1, outgoing, "payload"},
        {0, HANDLER(on_echo), GEX_FLAG_AM_REPLY | GEX_FLAG_AM_MEDLONG, 1, &echoes, NULL},
        {0, HANDLER(on_total), GEX_FLAG_AM_REPLY | GEX_FLAG_AM_SHORT, 1, NULL, NULL},
        {0, HANDLER(on_counted), GEX_FLAG_AM_REQREP | GEX_FLAG_AM_SHORT, 1, NULL, NULL},
        {0, HANDLER(on_ignored), GEX_FLAG_AM_REQUEST | GEX_FLAG_AM_SHORT, 0, NULL, NULL},
    };
    memcpy(table, entries, sizeof table);
    OK(gex_EP_RegisterHandlers(endpoint, table, 3));
    OK(gex_EP_RegisterHandlers(endpoint, table + 3, 3));
    CHECK(INDEX(SUM) == 200 && INDEX(PAYLOAD) == 255 && INDEX(COUNTED) == 252);
}

static void echo(int is_long, int way, size_t len) {
    int expected = echoes + 1;
    char *target = segment_of(NEXT), *own = way == PREPARED_IN_LIBRARY ? NULL : outgoing;
    gex_Event_t sent = GEX_EVENT_NO_OP, *local = own ? &sent : NULL;
    fill(outgoing, len, len);
    if (way == PLAIN) {
        OK(is_long ? gex_AM_RequestLong1(world, NEXT, INDEX(PAYLOAD), outgoing, len, target, local, 0, way)
                   : gex_AM_RequestMedium1(world, NEXT, INDEX(PAYLOAD), outgoing, len, local, 0, way));
    } else {
        gex_AM_SrcDesc_t prepared = is_long ? gex_AM_PrepareRequestLong(world, NEXT, own, len, len, NULL, local, 0, 1)
                                            : gex_AM_PrepareRequestMedium(world, NEXT, own, len, len, local, 0, 1);
        CHECK(gex_AM_SrcDescSize(prepared) == len && (!own || gex_AM_SrcDescAddr(prepared) == own));
        fill(gex_AM_SrcDescAddr(prepared), len, len);
        if (is_long) {
            gex_AM_CommitRequestLong1(prepared, INDEX(PAYLOAD), len, target, way);
        } else {
            gex_AM_CommitRequestMedium1(prepared, INDEX(PAYLOAD), len, way);
        }
    }
    if (local) gex_Event_Wait(sent);
    memset(outgoing, 0, len);
    GASNET_BLOCKUNTIL(echoes == expected);
}

static void echo_every_form(void) {
    size_t most = gex_AM_MaxRequestMedium(world, NEXT, NULL, GEX_FLAG_AM_PREPARE_LEAST_ALLOC, 1);
    size_t lengths[] = {0, 1, 56, 57, 5000, most};
    CHECK(most >= gex_AM_LUBRequestMedium() && gex_AM_LUBRequestLong() >= sizeof outgoing);
    for (int form = 0; form < 6; form++) {
        for (size_t at = 0; at < COUNT(lengths); at++) echo(form % 2, form / 2, lengths[at]);
    }
    echo(1, PLAIN, sizeof outgoing);
    echo(1, PREPARED_IN_CLIENT, sizeof outgoing);

    gex_AM_SrcDesc_t unsent = gex_AM_PrepareRequestMedium(world, NEXT, NULL, 8, SIZE_MAX, NULL, 0, 1);
    CHECK(gex_AM_SrcDescSize(unsent) >= 8 && gex_AM_SrcDescSize(unsent) <= most);
    OK(gex_AM_CancelRequestMedium(unsent, 0));
    echo(0, PREPARED_IN_LIBRARY, 8);
}

/* An immediate request runs no handlers, so a rank's queue to itself fills. Each that is taken arrives once. */
static void fill_own_queue(void) {
    int sent = 0;
    while (gex_AM_RequestShort1(world, ME, INDEX(COUNTED), GEX_FLAG_IMMEDIATE, sent) == 0) CHECK(++sent < 10000000);
    CHECK(sent > 0 && counted == 0);
    GASNET_BLOCKUNTIL(counted == sent);
    /* Some clients never poll for a request to themselves. */
    OK(gasnet_AMRequestShort1(ME, INDEX(COUNTED), sent));
    CHECK(counted == sent + 1);
}

/* Nodes that use nothing but collectives, and never have to wait in one, still run handlers. */
static void serve_in_collectives(void) {
    for (int form = 0; form < 3; form++) {
        int before = counted;
        OK(gex_AM_RequestShort1(world, ME, INDEX(COUNTED), GEX_FLAG_IMMEDIATE, before));
        if (form == 0) meet(world);
        if (form == 1) OK(gasnet_barrier(0, GASNET_BARRIERFLAG_ANONYMOUS));
        if (form == 2) gasnet_coll_broadcast(GASNET_TEAM_ALL, &form, 0, &form, sizeof form, GASNET_COLL_LOCAL);
        CHECK(counted == before + 1);
    }
}

/* Immediate requests cannot poll, so they must not use up a turn to poll. One round is odd, and one even. */
static void serve_in_every_64th_request(void) {
    for (int round = 0; round < 2; round++) {
        int before = counted;
        OK(gex_AM_RequestShort1(world, ME, INDEX(COUNTED), GEX_FLAG_IMMEDIATE, before));
        for (int request = 0; request < 64; request++) {
            gex_AM_RequestShort0(world, NEXT, INDEX(IGNORED), GEX_FLAG_IMMEDIATE);
            OK(gex_AM_RequestShort0(world, NEXT, INDEX(IGNORED), 0));
        }
        CHECK(counted == before + 1);
    }
}

int main(int argc, char **argv) {
    start(argc, argv);
    register_handlers();
    attach();
    OK(gex_AM_RequestShort(world, NEXT, INDEX(SUM), 0, 0, -1, -2, -3, -4, -5, -6, -7, -8, -9, -10, -11, -12, -13, -14,
                           -15));
    CHECK(RANKS > 1 || totals == 1);
    GASNET_BLOCKUNTIL(totals == 1);
    echo_every_form();
    meet(world);
    fill_own_queue();
    serve_in_collectives();
    serve_in_every_64th_request();
    return finish();
}
