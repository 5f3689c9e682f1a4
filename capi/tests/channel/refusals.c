/* Bad arguments, and members that disagree. */
#define _POSIX_C_SOURCE 200809L
#include "ends.h"
#include <unistd.h>

#define NULLS(...) FAILS(PSHM_ERR_NULL, __VA_ARGS__)
#define MISUSED(...) FAILS(PSHM_ERR_MISUSE, __VA_ARGS__)

static pshm_loan loan;
static pshm_sample sample;
static pshm_call call;
static size_t count;
static uint64_t lost;

static pshm_loan *borrowed(const pshm_channel *from) {
    OK(pshm_channel_loan(from, 0, PSHM_NOW, &loan));
    return &loan;
}

static void nulls(void) {
    pshm_channel *client = open_end(PSHM_END_CLIENT, NULL), *server = open_end(PSHM_END_SERVER, NULL), *none = client;
    pshm_channel_options *options = numbers_with(0, 0);
    NULLS(pshm_channel_options_new(NULL));
    NULLS(pshm_channel_options_set(NULL, PSHM_CHANNEL_CAPACITY, 1));
    NULLS(pshm_channel_options_set_type(NULL, &u64, false));
    NULLS(pshm_channel_options_set_type(options, NULL, false));
    NULLS(pshm_channel_options_set_type(options, &(pshm_type){.size = 1, .alignment = 1}, false));
    NULLS(pshm_channel_options_set_answer_type(NULL, &u64, false));
    NULLS(pshm_channel_options_set_answer_type(options, NULL, false));
    NULLS(pshm_channel_open(PSHM_END_CLIENT, path, NULL, NULL));
    NULLS(pshm_channel_open(PSHM_END_CLIENT, NULL, NULL, &none));
    CHECK(!none);
    NULLS(pshm_channel_open_in_store(NULL, PSHM_END_CLIENT, "name", NULL, &none));

    NULLS(pshm_channel_loan(NULL, 1, PSHM_NOW, &loan));
    NULLS(pshm_channel_loan(client, 1, PSHM_NOW, NULL));
    NULLS(pshm_loan_truncate(NULL, 0));
    NULLS(pshm_channel_publish(client, NULL, &call));
    NULLS(pshm_channel_publish(NULL, borrowed(client), &call));
    NULLS(pshm_channel_publish(client, borrowed(client), NULL));
    CHECK(!loan.data);
    NULLS(pshm_channel_send(NULL, "", 0, PSHM_NOW, &call));
    NULLS(pshm_channel_send(client, NULL, 1, PSHM_NOW, &call));
    NULLS(pshm_channel_send(client, "", 0, PSHM_NOW, NULL));
    NULLS(pshm_channel_call(NULL, "", 0, PSHM_NOW, &sample));
    NULLS(pshm_channel_call(client, NULL, 1, PSHM_NOW, &sample));
    NULLS(pshm_channel_call(client, "", 0, PSHM_NOW, NULL));
    NULLS(pshm_channel_receivers(NULL, &count));
    NULLS(pshm_channel_receivers(client, NULL));
    NULLS(pshm_channel_wait_for_receivers(NULL, 1, PSHM_NOW));
    NULLS(pshm_channel_lost(NULL, &lost));
    NULLS(pshm_channel_lost(open_named(PSHM_END_WORKER, "-queue", NULL), NULL));
    FAILS(PSHM_ERR_WOULD_BLOCK, pshm_channel_recv(server, PSHM_NOW, &sample));

    OK(pshm_channel_send(client, "kept", 4, PSHM_NOW, &call));
    NULLS(pshm_channel_recv(NULL, PSHM_NOW, &sample));
    NULLS(pshm_channel_recv(server, PSHM_NOW, NULL));
    NULLS(pshm_channel_recv_batch(NULL, &sample, 1, PSHM_NOW, &count));
    NULLS(pshm_channel_recv_batch(server, NULL, 1, PSHM_NOW, &count));
    NULLS(pshm_channel_recv_batch(server, &sample, 1, PSHM_NOW, NULL));
    NULLS(pshm_call_recv(NULL, PSHM_NOW, &sample));
    NULLS(pshm_call_recv(&call, PSHM_NOW, NULL));
    NULLS(pshm_call_next_part(NULL, PSHM_NOW, &sample));
    NULLS(pshm_call_next_part(&call, PSHM_NOW, NULL));
    OK(pshm_channel_recv(server, PSHM_NOW, &sample));
    CHECK(says(&sample, "kept"));
    NULLS(pshm_answer_loan(NULL, 1, PSHM_NOW, &loan));
    NULLS(pshm_answer_loan(&sample, 1, PSHM_NOW, NULL));
    NULLS(pshm_answer_publish(&sample, NULL));
    NULLS(pshm_answer_publish(NULL, borrowed(client)));
    NULLS(pshm_answer_send(NULL, "", 0, PSHM_NOW));
    NULLS(pshm_answer_send(&sample, NULL, 1, PSHM_NOW));
    NULLS(pshm_answer_finish(NULL));

    CHECK(pshm_channel_largest(NULL) == 0 && pshm_answer_is_abandoned(NULL) && pshm_notifier_fd(NULL) == -1);
    pshm_channel_options_free(NULL);
    pshm_channel_free(NULL);
    pshm_loan_discard(NULL);
    pshm_sample_release(NULL);
    pshm_sample_fail(NULL);
    pshm_call_release(NULL);
    pshm_notifier_free(NULL);
}

/* It frees the options. */
static int refusal(int end, pshm_channel_options *options) {
    pshm_channel *channel;
    int code = pshm_channel_open(end, path, options, &channel);
    pshm_channel_options_free(options);
    CHECK(!channel);
    return code;
}

static void settings(void) {
    pshm_channel_options *options = numbers_with(0, 0);
    FAILS(PSHM_ERR_ARGUMENT, pshm_channel_options_set(options, 99, 1));
    FAILS(PSHM_ERR_ARGUMENT, pshm_channel_options_set(options, PSHM_CHANNEL_CAPACITY, -1));
    FAILS(PSHM_ERR_ARGUMENT, pshm_channel_options_set(options, PSHM_CHANNEL_DROP_OLDEST, 2));
    FAILS(PSHM_ERR_ARGUMENT, pshm_channel_options_set(options, PSHM_CHANNEL_RETRIES, INT64_C(1) << 32));
    FAILS(PSHM_ERR_ARGUMENT, pshm_channel_options_set(options, PSHM_CHANNEL_GROUP, INT64_C(1) << 32));
    FAILS(PSHM_ERR_ARGUMENT, refusal(0, options));
    FAILS(PSHM_ERR_SETTING, refusal(PSHM_END_WORKER, numbers_with(PSHM_CHANNEL_CAPACITY, 0)));
    FAILS(PSHM_ERR_SETTING, refusal(PSHM_END_WORKER, numbers_with(PSHM_CHANNEL_ALIGN, 100)));
    FAILS(PSHM_ERR_TOO_LARGE, refusal(PSHM_END_WORKER, numbers_with(PSHM_CHANNEL_MEMORY, INT64_MAX)));
    MISUSED(refusal(PSHM_END_WORKER, numbers_with(PSHM_CHANNEL_HISTORY, 1)));

    pshm_channel *worker = open_end(PSHM_END_WORKER, numbers_with(PSHM_CHANNEL_CAPACITY, 17));
    FAILS(PSHM_ERR_CONFLICT, refusal(PSHM_END_PRODUCER, numbers_with(PSHM_CHANNEL_CAPACITY, 23)));
    MENTIONS("17");
    MENTIONS("23");
    FAILS(PSHM_ERR_ARGUMENT, pshm_channel_recv(worker, -2, &sample));
    pshm_channel_free(worker);

    open_end(PSHM_END_WORKER, numbers_with(PSHM_CHANNEL_GROUP, getegid()));
    FAILS(PSHM_ERR_CONFLICT, refusal(PSHM_END_PRODUCER, numbers_with(0, 0)));
}

static pshm_channel_options *typed(pshm_type type, bool is_slice) {
    pshm_channel_options *options = numbers_with(0, 0);
    OK(pshm_channel_options_set_type(options, &type, is_slice));
    return options;
}

static void types(void) {
    pshm_channel_options *options = numbers_with(0, 0);
    FAILS(PSHM_ERR_ARGUMENT, pshm_channel_options_set_type(options, &(pshm_type){.name = "", .reserved = {1}}, false));
    OK(pshm_channel_options_set_answer_type(options, &u64, false));
    MISUSED(refusal(PSHM_END_PUBLISHER, options));
    FAILS(PSHM_ERR_SETTING, refusal(PSHM_END_PUBLISHER, typed((pshm_type){.name = "odd", .size = 3}, false)));
    FAILS(PSHM_ERR_SETTING, refusal(PSHM_END_PUBLISHER, typed((pshm_type){.name = "()", .alignment = 1}, true)));

    pshm_channel *values = open_numbers(PSHM_END_PUBLISHER);
    FAILS(PSHM_ERR_WRONG_TYPE, refusal(PSHM_END_SUBSCRIBER, NULL));
    MENTIONS("u64");
    MENTIONS("[u8]");
    FAILS(PSHM_ERR_WRONG_TYPE, refusal(PSHM_END_SUBSCRIBER, typed(u64, true)));
    FAILS(PSHM_ERR_WRONG_TYPE, refusal(PSHM_END_WORKER, typed(u64, false)));
    FAILS(PSHM_ERR_WRONG_TYPE, pshm_channel_send(values, "four", 4, PSHM_NOW, NULL));
    FAILS(PSHM_ERR_WRONG_TYPE, pshm_channel_loan(values, 16, PSHM_NOW, &loan));
    OK(pshm_channel_loan(values, 8, PSHM_NOW, &loan));
    FAILS(PSHM_ERR_ARGUMENT, pshm_loan_truncate(&loan, 0));
    pshm_loan_discard(&loan);

    pshm_channel *slices = open_named(PSHM_END_PUBLISHER, "-slices", typed(u64, true));
    FAILS(PSHM_ERR_WRONG_TYPE, pshm_channel_loan(slices, 12, PSHM_NOW, &loan));
    OK(pshm_channel_loan(slices, 24, PSHM_NOW, &loan));
    FAILS(PSHM_ERR_ARGUMENT, pshm_loan_truncate(&loan, 12));
    CHECK(loan.len == 24);
    OK(pshm_loan_truncate(&loan, 16));
    CHECK(loan.len == 16);
}

static void wrong_ends(void) {
    pshm_channel *producer = open_end(PSHM_END_PRODUCER, NULL), *worker = open_end(PSHM_END_WORKER, NULL);
    MISUSED(pshm_channel_loan(worker, 1, PSHM_NOW, &loan));
    MISUSED(pshm_channel_send(worker, "", 0, PSHM_NOW, NULL));
    MISUSED(pshm_channel_send(producer, "", 0, PSHM_NOW, &call));
    MISUSED(pshm_channel_publish(worker, borrowed(producer), NULL));
    MISUSED(pshm_channel_publish(producer, borrowed(producer), &call));
    MISUSED(pshm_channel_publish(open_end(PSHM_END_PRODUCER, NULL), borrowed(producer), NULL));
    MISUSED(pshm_channel_publish(producer, &loan, NULL));
    MISUSED(pshm_loan_truncate(&loan, 0));
    MISUSED(pshm_channel_receivers(worker, &count));
    MISUSED(pshm_channel_wait_for_receivers(worker, 1, PSHM_NOW));
    MISUSED(pshm_channel_recv(producer, PSHM_NOW, &sample));
    MISUSED(pshm_channel_recv_batch(worker, &sample, 1, PSHM_NOW, &count));
    MISUSED(pshm_channel_lost(producer, &lost));
    MISUSED(pshm_channel_call(producer, "", 0, PSHM_NOW, &sample));
    MISUSED(pshm_call_recv(&call, PSHM_NOW, &sample));
    MISUSED(pshm_answer_finish(&sample));
    FAILS(PSHM_ERR_WOULD_BLOCK, pshm_channel_recv(worker, PSHM_NOW, &sample));
    FAILS(PSHM_ERR_SETTING,
          pshm_channel_recv_batch(open_named(PSHM_END_SERVER, "-service", NULL), NULL, 0, PSHM_NOW, &count));

    OK(pshm_channel_send(producer, "work", 4, PSHM_NOW, NULL));
    OK(pshm_channel_recv(worker, PSHM_NOW, &sample));
    MISUSED(pshm_answer_loan(&sample, 1, PSHM_NOW, &loan));
    MISUSED(pshm_answer_send(&sample, "", 0, PSHM_NOW));
    MISUSED(pshm_answer_finish(&sample));
    CHECK(says(&sample, "work") && pshm_channel_largest(worker) == 0);
}

static void sources(void) {
    pshm_channel *producer = open_end(PSHM_END_PRODUCER, NULL);
    pshm_source pair[2] = {{.channel = producer}};
    pshm_notifier *notifier;
    NULLS(pshm_notifier_open(NULL));
    OK(pshm_notifier_open(&notifier));
    NULLS(pshm_notifier_watch(NULL, pair, 1, &count));
    NULLS(pshm_notifier_watch(notifier, NULL, 1, &count));
    NULLS(pshm_notifier_watch(notifier, pair, 1, NULL));
    FAILS(PSHM_ERR_WOULD_BLOCK, pshm_notifier_watch(notifier, NULL, 0, &count));
    NULLS(pshm_channel_wait_any(NULL, 1, PSHM_NOW, &count));
    NULLS(pshm_channel_wait_any(pair, 1, PSHM_NOW, NULL));
    NULLS(pshm_channel_wait_any(pair, 2, PSHM_NOW, &count));
    MISUSED(pshm_channel_wait_any(NULL, 0, PSHM_FOREVER, &count));
    pair[1].call = &call;
    MISUSED(pshm_channel_wait_any(pair, 2, PSHM_NOW, &count));
    pair[1].channel = producer;
    FAILS(PSHM_ERR_ARGUMENT, pshm_channel_wait_any(pair, 2, PSHM_NOW, &count));
    pair[0].reserved[1] = 1;
    FAILS(PSHM_ERR_ARGUMENT, pshm_channel_wait_any(pair, 1, PSHM_NOW, &count));
}

MAIN(ROLE(nulls), ROLE(settings), ROLE(types), ROLE(wrong_ends), ROLE(sources))
