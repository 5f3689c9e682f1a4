/* Tagged messages around a ring of ranks, and their operations. */
#include "team.h"

enum { LONG = 300000 };
static unsigned char out[LONG], in[LONG];

static bool describes(pshm_receipt receipt, int source, uint64_t tag, size_t len) {
    return receipt.source == source && receipt.tag == tag && receipt.len == len;
}

static void tags_choose_messages(void) {
    pshm_receipt receipt;
    pshm_message message;
    int value;
    for (int tag = 0x701; tag <= 0x704; tag++) OK(ended(pshm_team_send(world, next, tag, &tag, sizeof tag, how)));
    OK(ended(pshm_team_recv_into(world, FROM(previous, 0x703), &value, sizeof value, NULL, how)));
    CHECK(value == 0x703);
    FAILS(PSHM_ERR_WOULD_BLOCK, pshm_team_probe(world, FROM(previous, 0x700), PSHM_NOW, &receipt));
    CHECK(receipt.source == PSHM_NO_RANK);
    FAILS(PSHM_ERR_TIMED_OUT, pshm_team_probe(world, FROM(me, 0x701), MILLISECOND, NULL));
    OK(pshm_team_probe(world, ANYTHING, PATIENCE, &receipt));
    CHECK(describes(receipt, previous, 0x701, sizeof value));

    pshm_pattern even = {.sources = (int[]){me, previous}, .source_count = 2, .tag = 0x700, .ignored_bits = 0xfe};
    OK(ended(pshm_team_recv(world, &even, &message, how)));
    CHECK(message.source == previous && message.tag == 0x702 && *(const int *)message.payload == 0x702);
    pshm_shared_buffer *buffer;
    OK(pshm_message_take_buffer(&message, &buffer));
    CHECK(buffer == NULL && message.tag == 0x702 && message.len == sizeof value);
    pshm_message_release(&message);

    FAILS(PSHM_ERR_TOO_LONG, pshm_team_recv_into(world, ANYTHING, &value, 1, &receipt, NULL));
    CHECK(describes(receipt, previous, 0x701, sizeof value));
    OK(pshm_team_recv_into(world, ANYTHING, in, LONG, &receipt, NULL));
    CHECK(describes(receipt, previous, 0x701, sizeof value));
    OK(pshm_recv(endpoint, previous, PATIENCE, &message));
    CHECK(message.tag == 0x704);
    pshm_message_release(&message);
    barrier();
}

static void long_messages_cross(void) {
    pshm_receipt receipt;
    OK(pshm_team_send_recv(world, next, 1, fill(out, LONG, me), LONG, FROM(previous, 1), in, LONG, &receipt));
    CHECK(describes(receipt, previous, 1, LONG) && is_filled(in, LONG, previous));
    OK(pshm_team_send_recv(world, previous, 2, in, LONG, FROM(next, 2), in, LONG, NULL));
    CHECK(is_filled(in, LONG, me));

    pshm_message message;
    pshm_operation *all[4] = {NULL};
    OK(pshm_team_send(world, next, 3, out, LONG, &all[0]));
    OK(pshm_team_recv(world, FROM(previous, 3), &message, &all[2]));
    OK(pshm_team_barrier(world, &all[3]));
    CHECK(message.payload == NULL);
    OK(pshm_operation_wait_all(all, 4, PATIENCE));
    CHECK(message.len == LONG && is_filled(message.payload, LONG, previous));
    pshm_message_release(&message);
    OK(pshm_operation_wait_all(all, 4, PSHM_NOW));
    OK(pshm_operation_wait(all[2], PSHM_NOW, &receipt));
    CHECK(describes(receipt, previous, 3, LONG) && message.payload == NULL);
    for (int i = 0; i < 4; i++) OK(pshm_operation_free(all[i]));
}

static void results_last(void) {
    pshm_operation *receive;
    pshm_receipt receipt;
    bool has_ended;
    OK(pshm_team_recv_into(world, FROM(previous, 4), in, 2, NULL, &receive));
    OK(pshm_operation_test(receive, &has_ended, &receipt));
    CHECK(!has_ended && receipt.source == PSHM_NO_RANK);
    FAILS(PSHM_ERR_WOULD_BLOCK, pshm_operation_wait(receive, PSHM_NOW, NULL));
    FAILS(PSHM_ERR_TIMED_OUT, pshm_operation_wait(receive, MILLISECOND, NULL));
    FAILS(PSHM_ERR_TIMED_OUT, pshm_operation_wait_all(&receive, 1, MILLISECOND));
    barrier();
    OK(pshm_team_send(world, next, 4, "abc", 3, NULL));
    for (int i = 0; i < 2; i++) {
        FAILS(PSHM_ERR_TOO_LONG, pshm_operation_wait_all(&receive, 1, PATIENCE));
        FAILS(PSHM_ERR_TOO_LONG, pshm_operation_wait(receive, PATIENCE, &receipt));
        CHECK(describes(receipt, previous, 4, 3));
        FAILS(PSHM_ERR_TOO_LONG, pshm_operation_test(receive, &has_ended, &receipt));
        CHECK(has_ended && describes(receipt, previous, 4, 3));
    }
    OK(pshm_operation_free(receive));
    OK(pshm_team_recv_into(world, FROM(previous, 4), in, 3, NULL, NULL));
}

static void any_finds_each_once(void) {
    pshm_operation *all[4] = {NULL};
    pshm_message messages[4];
    size_t index;
    for (int i = 1; i < 4; i++) OK(pshm_team_recv(world, FROM(me, 10 + i), &messages[i], &all[i]));
    FAILS(PSHM_ERR_TIMED_OUT, pshm_operation_wait_any(all, 4, MILLISECOND, &index));
    for (size_t i = 3; i > 0; i--) {
        OK(pshm_team_send(world, me, 10 + i, NULL, 0, NULL));
        for (int again = 0; again < 2; again++) {
            OK(pshm_operation_wait_any(all, 4, PATIENCE, &index));
            CHECK(index == i && messages[i].tag == 10 + i);
        }
        pshm_message_release(&messages[i]);
        OK(pshm_operation_free(all[i]));
        all[i] = NULL;
    }
    OK(pshm_operation_wait_any(all, 4, PSHM_FOREVER, &index));
    CHECK(index == 4);
    OK(pshm_operation_wait_all(all, 4, PSHM_FOREVER));
}

static void a_freed_receive_loses_nothing(void) {
    pshm_operation *receive;
    pshm_message message;
    bool cancelled;
    int value = 0;
    OK(pshm_team_recv_into(world, FROM(me, 5), &value, sizeof value, NULL, &receive));
    OK(pshm_team_send(world, me, 5, &size, sizeof size, NULL));
    while (value != size) OK(pshm_poll(endpoint, NULL));
    OK(pshm_operation_free(receive));
    OK(pshm_team_recv(world, FROM(me, 5), &message, &receive));
    OK(pshm_operation_free(receive));
    CHECK(message.payload == NULL);

    /* A cancel that comes too late hands the message over. */
    OK(pshm_team_recv(world, FROM(me, 5), &message, &receive));
    OK(pshm_operation_cancel(receive, &cancelled));
    CHECK(!cancelled && *(const int *)message.payload == size);
    OK(pshm_operation_free(receive));
    pshm_message_release(&message);
    FAILS(PSHM_ERR_WOULD_BLOCK, pshm_team_probe(world, FROM(me, 5), PSHM_NOW, NULL));
}

static void an_unfinished_send_is_not_freed(void) {
    pshm_operation *send;
    bool cancelled;
    OK(pshm_team_send(world, me, 6, out, LONG, &send));
    FAILS(PSHM_ERR_MISUSE, pshm_operation_free(send));
    SAYS("cancel it");
    for (int again = 0; again < 2; again++) {
        OK(pshm_operation_cancel(send, &cancelled));
        CHECK(cancelled);
    }
    FAILS(PSHM_ERR_CANCELLED, finish(send));
    OK(pshm_team_send(world, me, 7, out, 1, &send));
    OK(pshm_operation_free(send));
    OK(pshm_team_recv_into(world, FROM(me, 7), in, 1, NULL, NULL));
}

static int interrupt(const pshm_active_message *message, void *awaited) {
    (void)message;
    FAILS(PSHM_ERR_MISUSE, pshm_operation_free(awaited));
    FAILS(PSHM_ERR_MISUSE, pshm_operation_wait(awaited, PSHM_NOW, NULL));
    FAILS(PSHM_ERR_IN_HANDLER, pshm_team_recv_into(world, ANYTHING, in, LONG, NULL, NULL));
    return pshm_operation_cancel(awaited, NULL);
}

static void a_handler_may_only_cancel(void) {
    pshm_operation *receive;
    OK(pshm_team_recv_into(world, FROM(me, 8), NULL, 0, NULL, &receive));
    OK(pshm_on_request(endpoint, 0, interrupt, receive, NULL));
    OK(pshm_request(endpoint, me, 0, NULL, 0, NULL, 0, PATIENCE));
    FAILS(PSHM_ERR_CANCELLED, finish(receive));
}

int main(void) {
    pshm_job_options *options;
    size_t limit;
    OK(pshm_job_options_new(&options));
    OK(pshm_job_options_set(options, PSHM_JOB_UNMATCHED_LIMIT, 3 << 20));
    join_world(options);
    pshm_job_options_free(options);
    OK(pshm_limit(endpoint, PSHM_JOB_UNMATCHED_LIMIT, &limit));
    CHECK(limit == 3 << 20);

    both_ways(tags_choose_messages);
    long_messages_cross();
    results_last();
    any_finds_each_once();
    a_freed_receive_loses_nothing();
    an_unfinished_send_is_not_freed();
    a_handler_may_only_cancel();
    return leave_world();
}
