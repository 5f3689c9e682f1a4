/* Every way of sending and receiving. Rank 0 sends, unless a case says otherwise. */
#include "common.h"

static const size_t LENS[] = {0, 1, 33, 4096, 4097, 20000, 65536, 65537, 3000001, 40 << 20};
#define EACH_LEN(len) \
    for (size_t index = 0, len = 0; index < sizeof LENS / sizeof *LENS && (len = LENS[index], 1); index++)

static ssize_t receive_with(uint64_t flags, uint64_t tag, void *buffer, size_t len, void *context) {
    struct iovec part = {buffer, len};
    return fi_trecvmsg(one.ep, &(struct fi_msg_tagged){&part, NULL, 1, FI_ADDR_UNSPEC, tag, 0, context, 0}, flags);
}

static ssize_t send_with(struct end end, uint64_t flags, uint64_t tag, void *buffer, size_t len) {
    struct iovec part = {buffer, len};
    return fi_tsendmsg(end.ep, &(struct fi_msg_tagged){&part, NULL, 1, end.peer, tag, 0, buffer, 0}, flags);
}

/* Peeks until the message is there. */
static struct fi_cq_tagged_entry await_peek(uint64_t flags, uint64_t tag, void *context) {
    for (struct fi_cq_tagged_entry entry;;) {
        OK(receive_with(FI_PEEK | flags, tag, NULL, 0, context));
        if (fi_cq_read(one.received, &entry, 1) == 1) return entry;
        failure(one.received, context, FI_ENOMSG);
    }
}

/* Each length arrives before its receive and after it, whole and cut short, from one part into three and back. */
static void lengths(void) {
    EACH_LEN(len) for (int way = 0; way < 8; way++) {
        const bool is_early = way & 1, is_cut = way & 2 && len > 0, is_gathered = way & 4;
        const size_t room = is_cut ? len / 2 : len;
        unsigned char *bytes = pattern(len, rank ? 99 : way);
        if (rank == 0) {
            struct iovec parts[] = {{bytes, len / 3}, {NULL, 0}, {bytes + len / 3, len - len / 3}};
            if (!is_early) meet();
            if (is_gathered) POST(fi_tsendv(one.ep, parts, NULL, 3, one.peer, way, bytes));
            if (!is_gathered) POST(fi_tsenddata(one.ep, bytes, len, NULL, ~len, one.peer, way, bytes));
            CHECK(success(one.sent, bytes).flags == (FI_SEND | FI_TAGGED));
        } else {
            struct iovec parts[] = {{bytes, room / 5}, {bytes + room / 5, room - room / 5}};
            bytes[room] = 77;
            if (is_early) CHECK(await_peek(0, way, NULL).len == len);
            if (is_gathered) OK(fi_trecv(one.ep, bytes, room, NULL, one.peer, way, 0, bytes));
            if (!is_gathered) OK(fi_trecvv(one.ep, parts, NULL, 2, FI_ADDR_UNSPEC, way, 0, bytes));
            if (!is_early) meet();
            if (is_cut) {
                const struct fi_cq_err_entry entry = failure(one.received, bytes, FI_ETRUNC);
                CHECK(entry.len == room && entry.olen == len - room && entry.tag == (uint64_t)way);
            } else {
                const struct fi_cq_tagged_entry entry = success(one.received, bytes);
                CHECK(entry.flags == (FI_RECV | FI_TAGGED | (is_gathered ? 0 : FI_REMOTE_CQ_DATA)));
                CHECK(entry.len == len && entry.tag == (uint64_t)way && (is_gathered || entry.data == ~len));
            }
            CHECK(has_pattern(bytes, room, way) && bytes[room] == 77);
        }
        free(bytes);
    }
}

static void matching(void) {
    struct end two = open_end(FI_AV_MAP, 0);
    char got[4][8], address[ADDRESS_LEN];
    fi_addr_t other;
    OK(fi_av_lookup(two.av, two.peer, address, &(size_t){sizeof address}));
    CHECK(fi_av_insert(one.av, address, 1, &other, 0, NULL) == 1 && other == 1);
    OK(fi_av_lookup(one.av, one.peer, address, &(size_t){sizeof address}));
    CHECK(fi_av_insert(two.av, address, 1, &two.peer, 0, NULL) == 1);
    if (rank == 0) {
        POST(fi_tinject(one.ep, "first", 6, one.peer, 0x1200000034));
        POST(fi_injectdata(one.ep, "plain", 6, 5, one.peer));
        POST(fi_tinject(one.ep, "second", 7, one.peer, 0x1200000056));
        POST(fi_tinjectdata(two.ep, "other", 6, 9, two.peer, 0x1200000034));
        nothing(one.sent);
        CHECK(fi_cntr_read(one.sends) == 3 && fi_cntr_read(two.sends) == 1);
    } else {
        OK(fi_trecv(one.ep, got[0], 8, NULL, other, 0, ~0ULL, got[0]));
        CHECK(success(one.received, got[0]).data == 9 && !strcmp(got[0], "other"));
        OK(fi_trecv(one.ep, got[1], 8, NULL, one.peer, 0x3400000034, 0xff, got[1]));
        OK(fi_trecv(one.ep, got[2], 8, NULL, one.peer, 0x12000000ff, 0xff, got[2]));
        CHECK(success(one.received, got[2]).tag == 0x1200000034 && !strcmp(got[2], "first"));
        OK(fi_recv(one.ep, got[3], 8, NULL, FI_ADDR_UNSPEC, got[3]));
        CHECK(success(one.received, got[3]).flags == (FI_RECV | FI_MSG | FI_REMOTE_CQ_DATA) &&
              !strcmp(got[3], "plain"));
        OK(fi_cancel(&one.ep->fid, got[3]) || fi_cancel(&one.ep->fid, got[1]));
        failure(one.received, got[1], FI_ECANCELED);
        nothing(one.received), nothing(two.received);
        CHECK(fi_cntr_read(one.receives) == 3 && fi_cntr_readerr(one.receives) == 1);
    }
    meet();
    close_end(two);
}

static void claiming(void) {
    struct fi_context context;
    EACH_LEN(len) {
        unsigned char *bytes = pattern(len, rank);
        if (rank == 0) {
            for (int tag = 0; tag < 4; tag++) POST(fi_tsend(one.ep, bytes, len, NULL, one.peer, tag / 2, bytes));
            for (int tag = 0; tag < 4; tag++) success(one.sent, bytes);
        } else {
            CHECK(await_peek(FI_CLAIM, 0, &context).len == len && await_peek(FI_DISCARD, 0, bytes).len == len);
            OK(receive_with(FI_PEEK, 0, NULL, 0, bytes));
            failure(one.received, bytes, FI_ENOMSG);
            OK(receive_with(FI_CLAIM, 5, bytes, len, &context));
            CHECK(success(one.received, &context).len == len && has_pattern(bytes, len, 0));
            FAILS(FI_EINVAL, receive_with(FI_CLAIM, 0, bytes, len, &context));
            await_peek(FI_CLAIM, 1, &context);
            OK(receive_with(FI_CLAIM | FI_DISCARD, 1, NULL, 0, &context));
            success(one.received, &context);
            OK(receive_with(0, 1, bytes, len, bytes));
            success(one.received, bytes);
        }
        free(bytes);
        /* The discarded ones go on arriving. */
        POST(fi_inject(one.ep, "", 0, one.peer));
        OK(fi_recv(one.ep, NULL, 0, NULL, one.peer, NULL));
        success(one.received, NULL);
    }
}

/* A long message is still on its way into the buffer when a short one uses the rest of it up. */
static void sharing(void) {
    enum { LONG = 5 << 20, ROOM = LONG + 200 };
    const size_t lens[] = {3, LONG, 100, 17};
    for (int is_early = 0; is_early < 2; is_early++) {
        unsigned char *bytes = pattern(ROOM, rank), spare[200];
        if (rank == 0) {
            if (!is_early) meet();
            for (int at = 0; at < 4; at++) POST(fi_send(one.ep, bytes, lens[at], NULL, one.peer, NULL));
            POST(fi_tinject(one.ep, "", 0, one.peer, 1));
            for (int at = 0; at < 4; at++) success(one.sent, NULL);
            meet();
            continue;
        }
        if (is_early) await_peek(0, 1, NULL);
        OK(fi_setopt(&one.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){100}, sizeof(size_t)));
        struct fi_msg message = {&(struct iovec){bytes, ROOM}, NULL, 1, FI_ADDR_UNSPEC, bytes, 0};
        OK(fi_recvmsg(one.ep, &message, FI_MULTI_RECV));
        if (!is_early) meet();
        for (int count = 1; count <= 3; count++) {
            const struct fi_cq_tagged_entry entry = success(one.received, bytes);
            CHECK(entry.buf == bytes + (entry.len == 3 ? 0 : entry.len == LONG ? 8 : 8 + LONG));
            CHECK(has_pattern(entry.buf, entry.len, 0) && !(entry.flags & FI_MULTI_RECV) == (count < 3));
        }
        message = (struct fi_msg){&(struct iovec){spare, sizeof spare}, NULL, 1, FI_ADDR_UNSPEC, spare, 0};
        OK(fi_recvmsg(one.ep, &message, FI_MULTI_RECV));
        CHECK(success(one.received, spare).len == 17 && !fi_cancel(&one.ep->fid, spare));
        CHECK(failure(one.received, spare, FI_ECANCELED).flags & FI_MULTI_RECV);
        await_peek(FI_DISCARD, 1, NULL), meet();
    }
}

static void completing(void) {
    struct end two = open_end(FI_AV_TABLE, FI_SELECTIVE_COMPLETION);
    char bytes[3] = "ab";
    if (rank == 0) {
        POST(send_with(two, 0, 0, bytes, 1));
        POST(send_with(two, FI_COMPLETION | FI_DELIVERY_COMPLETE, 1, bytes + 1, 1));
        POST(send_with(two, FI_COMPLETION | FI_MATCH_COMPLETE | FI_INJECT, 2, bytes + 2, 1));
        bytes[2] = 'x';
        nothing(two.sent), meet(), success(two.sent, bytes + 1), nothing(two.sent);
        FAILS(FI_ETIMEDOUT, fi_cntr_wait(two.sends, 3, 10));
        POST(fi_tinject(one.ep, "", 0, one.peer, 7));
        OK(fi_cntr_wait(two.sends, 3, PATIENCE));
        success(two.sent, bytes + 2);
    } else {
        meet(), await_peek(0, 7, NULL);
        OK(fi_trecv(two.ep, bytes, 1, NULL, two.peer, 2, 0, NULL) ||
           fi_trecv(two.ep, NULL, 0, NULL, two.peer, 1, 0, bytes));
        failure(two.received, bytes, FI_ETRUNC), nothing(two.received);
        CHECK(fi_cntr_read(two.receives) == 1 && bytes[0] == 0);
        OK(fi_cntr_add(two.receives, 4) || fi_cntr_seterr(two.receives, 9));
        CHECK(fi_cntr_read(two.receives) == 5 && fi_cntr_readerr(two.receives) == 9);
    }
    meet();
    close_end(two);
}

/* The receiver looks away until the sender is pushed back. The sender then sleeps with a long send under way. */
static void flooding(void) {
    enum { LONG = 64 << 20 };
    unsigned char *bytes = pattern(LONG, rank);
    uint64_t count = 0, next;
    if (rank == 0) {
        while (fi_inject(one.ep, &count, 8, one.peer) == 0) count++;
        FAILS(FI_EAGAIN, fi_inject(one.ep, &count, 8, one.peer));
        swap(&count, &next, 8);
        POST(fi_tsend(one.ep, bytes, LONG, NULL, one.peer, 0, NULL));
        success(one.sent, NULL);
        return;
    }
    swap(&(uint64_t){0}, &count, 8);
    for (uint64_t expected = 0; expected < count; expected++) {
        OK(fi_recv(one.ep, &next, 8, NULL, one.peer, NULL));
        CHECK(success(one.received, NULL).len == 8 && next == expected);
    }
    await_peek(0, 0, NULL);
    OK(fi_trecv(one.ep, bytes, LONG, NULL, one.peer, 0, 0, NULL));
    usleep(100000);
    CHECK(success(one.received, NULL).len == LONG && has_pattern(bytes, LONG, 0));
}

/* A cancelled message is never received, and one that has been matched is not cancelled. */
static void cancelling(void) {
    enum { LONG = 1 << 20 };
    unsigned char *bytes = pattern(LONG, rank);
    if (rank == 0) {
        POST(fi_tsend(one.ep, bytes, LONG, NULL, one.peer, 1, bytes));
        OK(fi_cancel(&one.ep->fid, bytes));
        failure(one.sent, bytes, FI_ECANCELED);
        POST(fi_tsend(one.ep, bytes, LONG, NULL, one.peer, 2, bytes));
        OK(fi_cancel(&one.ep->fid, bytes));
        success(one.sent, bytes);
        return;
    }
    OK(fi_trecv(one.ep, bytes, LONG, NULL, one.peer, 2, 0, bytes));
    CHECK(success(one.received, bytes).len == LONG && has_pattern(bytes, LONG, 0));
    OK(receive_with(FI_PEEK, 1, NULL, 0, bytes));
    failure(one.received, bytes, FI_ENOMSG);
}

/* Rank 1 has no room to say that a message has arrived until it closes its domain. */
static void parting(void) {
    char byte = 0;
    if (rank == 0) {
        POST(send_with(one, FI_TRANSMIT_COMPLETE, 0, &byte, 1));
        meet(), success(one.sent, &byte);
        return;
    }
    while (fi_inject(one.ep, "", 0, one.peer) == 0) continue;
    OK(fi_trecv(one.ep, &byte, 1, NULL, one.peer, 0, 0, NULL));
    success(one.received, NULL), meet();
}

static void *exchange(void *end_given) {
    const struct end *end = end_given;
    for (int step = 0; step < 1500; step++) {
        const size_t len = LENS[step % 8];
        unsigned char *mine = pattern(len, step), *theirs = malloc(len + 1);
        OK(fi_trecv(end->ep, theirs, len, NULL, end->peer, step, 0, theirs));
        POST(fi_tsend(end->ep, mine, len, NULL, end->peer, step, mine));
        success(end->sent, mine), success(end->received, theirs);
        CHECK(has_pattern(theirs, len, step));
        free(mine), free(theirs);
    }
    return NULL;
}

static void *await_signal(void *queue) {
    FAILS(FI_EAGAIN, fi_cq_sread(queue, &(struct fi_cq_tagged_entry){0}, 1, NULL, -1));
    return NULL;
}

static void *await_count(void *counter) {
    OK(fi_cntr_wait(counter, 1, -1));
    return NULL;
}

/* Each thread's messages may be taken in by any other. */
static void threads(void) {
    struct end ends[3];
    pthread_t thread[5];
    OK(pthread_create(&thread[3], NULL, await_signal, one.received));
    OK(pthread_create(&thread[4], NULL, await_count, one.receives));
    for (int at = 0; at < 3; at++)
        ends[at] = open_end(FI_AV_TABLE, 0), pthread_create(&thread[at], NULL, exchange, &ends[at]);
    for (int at = 0; at < 3; at++) OK(pthread_join(thread[at], NULL));
    usleep(50000);
    OK(fi_cq_signal(one.received) || pthread_join(thread[3], NULL));
    OK(fi_cntr_add(one.receives, 1) || pthread_join(thread[4], NULL));
    meet();
    for (int at = 0; at < 3; at++) close_end(ends[at]);
}

MAIN(CASE(lengths), CASE(matching), CASE(claiming), CASE(sharing), CASE(completing), CASE(flooding), CASE(cancelling),
     CASE(parting), CASE(threads))
