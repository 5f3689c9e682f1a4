/* Requests and replies of each form, and what handlers may not do. */
#include "rank.h"

#include <pthread.h>

enum { ECHO, ECHOED, MISBEHAVE, FAIL, UNKNOWN, LONG_LEN = 1 << 20, ROUNDS = 2000 };
static unsigned char bytes[LONG_LEN];
static int awaited;
static const pshm_active_message *expired;

/* The first argument, if there is one, is the payload's length. */
static void check_contents(const pshm_active_message *message, int seed) {
    CHECK(message->len == (message->arg_count ? message->args[0] : 0));
    for (size_t index = 1; index < message->arg_count; index++) CHECK(message->args[index] == index);
    CHECK(message->is_long == (message->len == LONG_LEN) && is_filled(message->payload, message->len, seed));
}

static int echo(const pshm_active_message *got, void *context) {
    CHECK(got->source == previous && context == bytes);
    check_contents(got, previous);
    if (!got->is_long) return pshm_reply(got, ECHOED, got->args, got->arg_count, got->payload, got->len);
    void *window;
    OK(pshm_window_data(endpoint, me, &window, NULL));
    CHECK(got->offset == 8 && got->payload == (char *)window + 8);
    return pshm_reply_long(got, ECHOED, got->args, got->arg_count, got->payload, got->len, 2 * LONG_LEN);
}

static int echoed(const pshm_active_message *reply, void *count) {
    CHECK(reply->source == next && reply->offset == (reply->is_long ? 2 * LONG_LEN : 0));
    check_contents(reply, me);
    FAILS(PSHM_ERR_MISUSE, pshm_reply(reply, ECHOED, NULL, 0, NULL, 0));
    --*(int *)count;
    return PSHM_OK;
}

static void *reply_from_elsewhere(void *unused) {
    FAILS(PSHM_ERR_MISUSE, pshm_reply(expired, ECHOED, NULL, 0, NULL, 0));
    return unused;
}

static int misbehave(const pshm_active_message *request, void *unused) {
    expired = request;
    FAILS(PSHM_ERR_MISUSE, pshm_leave(endpoint));
    FAILS(PSHM_ERR_IN_HANDLER, pshm_poll(endpoint, NULL));
    FAILS(PSHM_ERR_IN_HANDLER, pshm_job_barrier(endpoint, PSHM_FOREVER));
    FAILS(PSHM_ERR_IN_HANDLER, pshm_send(endpoint, me, NULL, 0, PSHM_FOREVER));
    SAYS("PSHM_NOW");
    pthread_t other;
    CHECK(pthread_create(&other, NULL, reply_from_elsewhere, unused) == 0 && pthread_join(other, NULL) == 0);

    /* Failed replies do not use up the one that is allowed. */
    FAILS(PSHM_ERR_NULL, pshm_reply(request, ECHOED, NULL, 1, NULL, 0));
    FAILS(PSHM_ERR_TOO_LARGE, pshm_reply(request, ECHOED, NULL, 0, bytes, PSHM_MAX_PAYLOAD + 1));
    FAILS(PSHM_ERR_OUT_OF_RANGE, pshm_reply_long(request, ECHOED, NULL, 0, bytes, 1, 3 * LONG_LEN));
    OK(pshm_reply(request, ECHOED, NULL, 0, NULL, 0));
    FAILS(PSHM_ERR_MISUSE, pshm_reply(request, ECHOED, NULL, 0, NULL, 0));
    SAYS("once");
    return PSHM_OK;
}

static int fail(const pshm_active_message *request, void *unused) {
    (void)unused;
    expired = request;
    return request->arg_count ? -5 : pshm_send(endpoint, size, NULL, 0, PSHM_NOW);
}

static bool try_to_leave(void *unused) {
    (void)unused;
    return pshm_leave(endpoint) == PSHM_ERR_MISUSE;
}

static bool is_set(void *flag) { return __atomic_load_n((bool *)flag, __ATOMIC_ACQUIRE); }

static void *set_later(void *flag) {
    nanosleep(&(struct timespec){.tv_nsec = 20 * MILLISECOND}, NULL);
    __atomic_store_n((bool *)flag, true, __ATOMIC_RELEASE);
    OK(pshm_wake(endpoint));
    return NULL;
}

static void register_handlers(void) {
    int id;
    OK(pshm_on_request(endpoint, ECHO, echo, bytes, NULL));
    OK(pshm_on_reply(endpoint, ECHOED, echoed, &awaited, NULL));
    OK(pshm_on_request(endpoint, MISBEHAVE, misbehave, NULL, NULL));
    OK(pshm_on_request(endpoint, FAIL, fail, NULL, NULL));
    FAILS(PSHM_ERR_HANDLER_TAKEN, pshm_on_request(endpoint, FAIL, echo, NULL, NULL));
    OK(pshm_on_request(endpoint, PSHM_ANY_HANDLER, fail, NULL, &id));
    CHECK(id == PSHM_MAX_HANDLERS - 1);
}

static void requests_are_echoed(void) {
    uint32_t args[PSHM_MAX_ARGS];
    for (uint32_t index = 0; index < PSHM_MAX_ARGS; index++) args[index] = index;
    fill(bytes, LONG_LEN, me);
    awaited = ROUNDS + 2;
    for (size_t round = 0; round < ROUNDS; round++) {
        size_t count = round % (PSHM_MAX_ARGS + 1);
        args[0] = count ? (round % 100 ? round : PSHM_MAX_PAYLOAD) : 0;
        OK(pshm_request(endpoint, next, ECHO, args, count, bytes, args[0], PSHM_FOREVER));
    }
    args[0] = LONG_LEN;
    OK(pshm_request_long(endpoint, next, ECHO, args, 2, bytes, LONG_LEN, 8, PSHM_FOREVER));
    OK(pshm_request(endpoint, next, MISBEHAVE, NULL, 0, NULL, 0, PSHM_FOREVER));
    OK(pshm_wait_until(endpoint, is_zero, &awaited, PSHM_FOREVER));
}

static void failures_reach_the_poller(void) {
    uint32_t arg = 0;
    size_t handled = 1;
    OK(pshm_request(endpoint, me, FAIL, NULL, 0, NULL, 0, PSHM_NOW));
    FAILS(PSHM_ERR_HANDLER, pshm_poll(endpoint, NULL));
    SAYS("there is no rank");
    FAILS(PSHM_ERR_MISUSE, pshm_reply(expired, ECHOED, NULL, 0, NULL, 0));
    OK(pshm_request(endpoint, me, FAIL, &arg, 1, NULL, 0, PSHM_NOW));
    FAILS(PSHM_ERR_HANDLER, pshm_wait_until(endpoint, never, NULL, PSHM_FOREVER));
    SAYS("PSHM_OK");
    OK(pshm_request(endpoint, me, UNKNOWN, NULL, 0, NULL, 0, PSHM_NOW));
    FAILS(PSHM_ERR_NO_HANDLER, pshm_poll(endpoint, NULL));
    OK(pshm_poll(endpoint, &handled));
    CHECK(handled == 0);
}

static void waits_end(void) {
    FAILS(PSHM_ERR_TIMED_OUT, pshm_wait_until(endpoint, never, NULL, MILLISECOND));
    OK(pshm_wait_until(endpoint, try_to_leave, NULL, PSHM_NOW));
    bool flag = false;
    pthread_t other;
    CHECK(pthread_create(&other, NULL, set_later, &flag) == 0);
    OK(pshm_wait_until(endpoint, is_set, &flag, PSHM_FOREVER));
    CHECK(pthread_join(other, NULL) == 0);
}

int main(void) {
    join(NULL);
    register_handlers();
    OK(pshm_window_create(endpoint, 3 * LONG_LEN, 0));
    barrier();
    requests_are_echoed();
    barrier();
    failures_reach_the_poller();
    waits_end();
    return leave();
}
