/* Topics: loans, settings, stores and forks. */
#define _POSIX_C_SOURCE 200809L
#include "ends.h"
#include <sys/wait.h>
#include <unistd.h>

static void loans(void) {
    char name[64];
    pshm_channel_options *options;
    pshm_channel *publisher, *subscriber;
    snprintf(name, sizeof name, "c-loans-%d", (int)getpid());
    OK(pshm_channel_options_new(&options));
    OK(pshm_channel_options_set(options, PSHM_CHANNEL_CAPACITY, 2));
    OK(pshm_channel_options_set(options, PSHM_CHANNEL_MEMORY, SIZE));
    OK(pshm_channel_options_set(options, PSHM_CHANNEL_ALIGN, 4096));
    OK(pshm_channel_options_set(options, PSHM_CHANNEL_OPEN_TIMEOUT, PSHM_FOREVER));
    OK(pshm_channel_open(PSHM_END_PUBLISHER, name, options, &publisher));
    pshm_channel_options_free(options);
    GIVES_UP(pshm_channel_wait_for_receivers(publisher, 1, limit));
    OK(pshm_channel_open(PSHM_END_SUBSCRIBER, name, NULL, &subscriber));
    size_t count;
    OK(pshm_channel_receivers(publisher, &count));
    CHECK(count == 1 && pshm_channel_largest(publisher) == SIZE);

    pshm_loan loan;
    pshm_sample sample, nothing;
    FAILS(PSHM_ERR_TOO_LARGE, pshm_channel_loan(publisher, SIZE + 1, PSHM_FOREVER, &loan));
    OK(pshm_channel_loan(publisher, SIZE, PSHM_NOW, &loan));
    pshm_loan_discard(&loan);
    pshm_loan_discard(&loan);
    GIVES_UP(pshm_channel_recv(subscriber, limit, &sample));
    CHECK(!loan.data && !sample.data);

    OK(pshm_channel_loan(publisher, 5000, PSHM_NOW, &loan));
    memcpy(loan.data, "hello there", 11);
    OK(pshm_loan_truncate(&loan, 5));
    OK(pshm_loan_truncate(&loan, 6));
    pshm_loan moved = loan;
    CHECK(moved.len == 5);
    OK(pshm_channel_publish(publisher, &moved, NULL));
    OK(pshm_channel_send(publisher, NULL, 0, PSHM_NOW, NULL));
    GIVES_UP(pshm_channel_loan(publisher, 1, limit, &loan));
    GIVES_UP(pshm_channel_send(publisher, "x", 1, limit, NULL));
    CHECK(!moved.data && !loan.data);

    OK(pshm_channel_recv(subscriber, PSHM_NOW, &sample));
    OK(pshm_channel_recv(subscriber, PSHM_NOW, &nothing));
    pshm_channel_free(publisher);
    pshm_channel_free(subscriber);
    CHECK(says(&sample, "hello") && (uintptr_t)sample.data % 4096 == 0 && says(&nothing, ""));
    pshm_sample_release(&sample);
    pshm_sample_release(&sample);
    pshm_sample_fail(&nothing);
    CHECK(!sample.data && !nothing.data);

    /* The channel has gone with its last sample, so the name is free for another kind. */
    OK(pshm_channel_open(PSHM_END_WORKER, name, NULL, &subscriber));
    pshm_channel_free(subscriber);
}

static void dropping(void) {
    pshm_channel_options *options = numbers_with(PSHM_CHANNEL_DROP_OLDEST, 1);
    OK(pshm_channel_options_set(options, PSHM_CHANNEL_CAPACITY, 4));
    pshm_channel *publisher = open_end(PSHM_END_PUBLISHER, options), *subscriber = open_numbers(PSHM_END_SUBSCRIBER);
    for (uint64_t number = 0; number < 10; number++) send_number(publisher, number, NULL);
    pshm_sample sample;
    uint64_t lost;
    OK(pshm_channel_recv(subscriber, PSHM_NOW, &sample));
    OK(pshm_channel_lost(subscriber, &lost));
    CHECK(number_in(&sample) == 6 && sample.lost_before == 6 && sample.retries == 0 && lost == 6);
}

static void history(void) {
    pshm_channel *publisher = open_end(PSHM_END_PUBLISHER, numbers_with(PSHM_CHANNEL_HISTORY, 2));
    for (uint64_t number = 0; number < 5; number++) send_number(publisher, number, NULL);
    CHECK(recv_number(open_numbers(PSHM_END_SUBSCRIBER), PSHM_NOW) == 3);
}

static bool note_kind(const pshm_listing *listing, void *kind) {
    *(int *)kind = listing->kind;
    return true;
}

static void stored(void) {
    pshm_store *store;
    pshm_channel *channel;
    pshm_channel_options *options = numbers_with(PSHM_CHANNEL_HISTORY, 1);
    OK(pshm_store_open(PSHM_CREATE, path, 4 * SIZE, NULL, PSHM_FOREVER, &store));
    OK(pshm_channel_options_set(options, PSHM_CHANNEL_MEMORY, SIZE));
    OK(pshm_channel_open_in_store(store, PSHM_END_PUBLISHER, "kept", options, &channel));
    send_number(channel, 7, NULL);
    pshm_channel_free(channel);

    int kind = 0;
    OK(pshm_store_list(store, note_kind, &kind, PSHM_FOREVER));
    OK(pshm_channel_open_in_store(store, PSHM_END_SUBSCRIBER, "kept", options, &channel));
    pshm_store_free(store);
    CHECK(kind == PSHM_KIND_CHANNEL && recv_number(channel, PSHM_NOW) == 7);
}

static void forking(void) {
    pshm_channel *publisher = open_numbers(PSHM_END_PUBLISHER), *subscriber = open_numbers(PSHM_END_SUBSCRIBER);
    pshm_sample sample, next;
    send_number(publisher, 1, NULL);
    OK(pshm_channel_recv(subscriber, PSHM_NOW, &sample));
    if (fork() == 0) {
        FAILS(PSHM_ERR_FORKED, pshm_channel_recv(subscriber, PSHM_NOW, &next));
        CHECK(number_in(&sample) == 1);
        pshm_sample_release(&sample);
        pshm_channel_free(subscriber);
        send_number(open_numbers(PSHM_END_PUBLISHER), 2, NULL);
        _exit(0);
    }
    int status;
    CHECK(wait(&status) > 0 && status == 0);
    CHECK(recv_number(subscriber, PSHM_NOW) == 2 && number_in(&sample) == 1);
}

static void writer(void) {
    pshm_channel *publisher = open_end(PSHM_END_PUBLISHER, numbers_with(PSHM_CHANNEL_CAPACITY, 16));
    OK(pshm_channel_wait_for_receivers(publisher, 2, PSHM_FOREVER));
    for (uint64_t number = 0; number < 1000; number++) send_number(publisher, number, NULL);
    pshm_channel_free(publisher);
}

static void reader(void) {
    pshm_channel *subscriber = open_end(PSHM_END_SUBSCRIBER, numbers_with(PSHM_CHANNEL_CAPACITY, 16));
    for (uint64_t number = 0; number < 1000; number++) CHECK(recv_number(subscriber, PSHM_FOREVER) == number);
    pshm_channel_free(subscriber);
}

static void greeter(void) {
    pshm_channel *publisher = open_end(PSHM_END_PUBLISHER, NULL);
    say("ready");
    OK(pshm_channel_wait_for_receivers(publisher, 1, PSHM_FOREVER));
    OK(pshm_channel_send(publisher, "hello", 5, PSHM_FOREVER, NULL));
}

MAIN(ROLE(loans), ROLE(dropping), ROLE(history), ROLE(stored), ROLE(forking), ROLE(writer), ROLE(reader), ROLE(greeter))
