/* Options, NULLs and other bad arguments, in a job of one. The argument is a job's name. */
#include "rank.h"

#include <sys/wait.h>
#include <unistd.h>

#define NULL_FAILS(...) FAILS(PSHM_ERR_NULL, __VA_ARGS__)
#define INVALID(...) FAILS(PSHM_ERR_ARGUMENT, __VA_ARGS__)

static pshm_job_options *options;
static pshm_endpoint *other;
static pshm_events *events;
static pshm_shared_buffer *buffer;
static pshm_message message;
static uint32_t args[PSHM_MAX_ARGS + 1];
static uint64_t word;
static size_t len;
static int number;

static int handler(const pshm_active_message *ignored, void *context) { return ignored == context; }
static int departed(int rank, int status, void *context) { return rank + status + !context; }
static int gather(const void *mine, void *all, size_t bytes, void *context) { return memcpy(all, mine, bytes) == context; }

static void options_are_checked_and_used(const char *name) {
    OK(pshm_job_options_new(&options));
    INVALID(pshm_job_options_set(options, 0, 1));
    INVALID(pshm_job_options_set(options, PSHM_JOB_LONGEST_INLINE, 1));
    INVALID(pshm_job_options_set(options, PSHM_JOB_RANK, -1));
    INVALID(pshm_job_options_set(options, PSHM_JOB_HUGE_PAGES, 2));
    INVALID(pshm_job_options_set(options, PSHM_JOB_GROUP, 1LL << 32));

    OK(pshm_job_options_set_name(options, name));
    OK(pshm_job_options_set(options, PSHM_JOB_SIZE, 2));
    OK(pshm_job_options_set(options, PSHM_JOB_RANK, 1));
    OK(pshm_job_options_set(options, PSHM_JOB_JOIN_TIMEOUT, 50 * MILLISECOND));
    other = (pshm_endpoint *)options;
    FAILS(PSHM_ERR_JOIN_TIMED_OUT, pshm_join(options, &other));
    CHECK(other == NULL && pshm_last_error_rank() == 0);

    OK(pshm_job_options_set(options, PSHM_JOB_SIZE, 1));
    OK(pshm_job_options_set(options, PSHM_JOB_RANK, 0));
    OK(pshm_job_options_set(options, PSHM_JOB_JOIN_TIMEOUT, PSHM_FOREVER));
    static const int limits[][2] = {
        {PSHM_JOB_QUEUE_DEPTH, 64},
        {PSHM_JOB_QUEUE_MEMORY, 2 << 20},
        {PSHM_JOB_RECEIVE_LIMIT, 3 << 20},
        {PSHM_JOB_DIRECT_THRESHOLD, 4 << 20},
    };
    for (int index = 0; index < 4; index++) OK(pshm_job_options_set(options, limits[index][0], limits[index][1]));
    join(options);
    for (int index = 0; index < 4; index++) {
        OK(pshm_limit(endpoint, limits[index][0], &len));
        CHECK(len == (size_t)limits[index][1]);
    }
    OK(pshm_limit(endpoint, PSHM_JOB_LONGEST_INLINE, &len));
    CHECK(len >= 56 && len < PSHM_MAX_PAYLOAD);
}

static void null_handles(void) {
    NULL_FAILS(pshm_job_options_set(NULL, PSHM_JOB_RANK, 0));
    NULL_FAILS(pshm_job_options_set_name(NULL, "name"));
    NULL_FAILS(pshm_events_clear(NULL));
    NULL_FAILS(pshm_message_take_buffer(NULL, &buffer));
    NULL_FAILS(pshm_reply(NULL, 0, NULL, 0, NULL, 0));
    NULL_FAILS(pshm_reply_long(NULL, 0, NULL, 0, NULL, 0, 0));
    NULL_FAILS(pshm_limit(NULL, PSHM_JOB_QUEUE_DEPTH, &len));
    NULL_FAILS(pshm_rank_status(NULL, 0, &number));
    NULL_FAILS(pshm_send(NULL, 0, NULL, 0, PSHM_NOW));
    NULL_FAILS(pshm_recv(NULL, 0, PSHM_NOW, &message));
    NULL_FAILS(pshm_recv_among(NULL, NULL, 0, PSHM_NOW, &message));
    NULL_FAILS(pshm_recv_into(NULL, 0, NULL, 0, PSHM_NOW, NULL));
    NULL_FAILS(pshm_discard(NULL, 0, NULL));
    NULL_FAILS(pshm_shared_buffer_create(NULL, 1, &buffer));
    NULL_FAILS(pshm_send_shared_buffer(NULL, 0, &buffer, PSHM_NOW));
    NULL_FAILS(pshm_on_request(NULL, 0, handler, NULL, NULL));
    NULL_FAILS(pshm_on_reply(NULL, 0, handler, NULL, NULL));
    NULL_FAILS(pshm_on_departure(NULL, departed, NULL));
    NULL_FAILS(pshm_request(NULL, 0, 0, NULL, 0, NULL, 0, PSHM_NOW));
    NULL_FAILS(pshm_request_long(NULL, 0, 0, NULL, 0, NULL, 0, 0, PSHM_NOW));
    NULL_FAILS(pshm_poll(NULL, NULL));
    NULL_FAILS(pshm_wait_until(NULL, never, NULL, PSHM_NOW));
    NULL_FAILS(pshm_wait_among(NULL, NULL, 0, never, NULL, PSHM_NOW));
    NULL_FAILS(pshm_wake(NULL));
    NULL_FAILS(pshm_flush(NULL, 0, PSHM_NOW));
    NULL_FAILS(pshm_job_barrier(NULL, PSHM_NOW));
    NULL_FAILS(pshm_job_barrier_notify(NULL, 0));
    NULL_FAILS(pshm_job_barrier_wait(NULL, PSHM_NOW, NULL));
    NULL_FAILS(pshm_job_broadcast(NULL, 0, NULL, 0, PSHM_NOW));
    NULL_FAILS(pshm_job_exchange(NULL, NULL, NULL, 0, PSHM_NOW));
    NULL_FAILS(pshm_window_create(NULL, 1, 0));
    NULL_FAILS(pshm_window_data(NULL, 0, NULL, NULL));
    NULL_FAILS(pshm_window_wake(NULL, 0));
    NULL_FAILS(pshm_put(NULL, 0, 0, NULL, 0));
    NULL_FAILS(pshm_get(NULL, 0, 0, NULL, 0));
    NULL_FAILS(pshm_fence(NULL));
    NULL_FAILS(pshm_atomic32(NULL, 0, 0, PSHM_ATOMIC_LOAD, 0, NULL));
    NULL_FAILS(pshm_atomic64(NULL, 0, 0, PSHM_ATOMIC_LOAD, 0, NULL));
    NULL_FAILS(pshm_compare_exchange32(NULL, 0, 0, 0, 0, args));
    NULL_FAILS(pshm_compare_exchange64(NULL, 0, 0, 0, 0, &word));
    NULL_FAILS(pshm_events_open(NULL, &events));
    SAYS("endpoint is NULL");

    CHECK(pshm_rank(NULL) == PSHM_NO_RANK && pshm_size(NULL) == 0 && pshm_events_fd(NULL) == -1);
    CHECK(pshm_global_rank(NULL, 0) == PSHM_NO_RANK && pshm_local_rank(NULL, 0) == PSHM_NO_RANK);
    CHECK(pshm_shared_buffer_data(NULL, NULL) == PSHM_ERR_NULL && pshm_shared_buffer_len(NULL) == 0);
    OK(pshm_leave(NULL));
    pshm_job_options_free(NULL);
    pshm_message_release(NULL);
    pshm_shared_buffer_free(NULL);
    pshm_events_free(NULL);
}

static void null_arguments(void) {
    NULL_FAILS(pshm_job_options_new(NULL));
    NULL_FAILS(pshm_job_options_set_name(options, NULL));
    NULL_FAILS(pshm_join(NULL, NULL));
    NULL_FAILS(pshm_join_through(NULL, 1, NULL, NULL, &other));
    NULL_FAILS(pshm_join_through(NULL, 1, gather, NULL, NULL));
    NULL_FAILS(pshm_limit(endpoint, PSHM_JOB_QUEUE_DEPTH, NULL));
    NULL_FAILS(pshm_rank_status(endpoint, 0, NULL));
    NULL_FAILS(pshm_send(endpoint, 0, NULL, 1, PSHM_NOW));
    NULL_FAILS(pshm_recv(endpoint, 0, PSHM_NOW, NULL));
    NULL_FAILS(pshm_recv_among(endpoint, NULL, 1, PSHM_NOW, &message));
    NULL_FAILS(pshm_recv_into(endpoint, 0, NULL, 1, PSHM_NOW, NULL));
    NULL_FAILS(pshm_message_take_buffer(&message, NULL));
    NULL_FAILS(pshm_shared_buffer_create(endpoint, 1, NULL));
    NULL_FAILS(pshm_send_shared_buffer(endpoint, 0, NULL, PSHM_NOW));
    NULL_FAILS(pshm_on_request(endpoint, 0, NULL, NULL, NULL));
    NULL_FAILS(pshm_on_reply(endpoint, 0, NULL, NULL, NULL));
    NULL_FAILS(pshm_on_departure(endpoint, NULL, NULL));
    NULL_FAILS(pshm_request(endpoint, 0, 0, NULL, 1, NULL, 0, PSHM_NOW));
    NULL_FAILS(pshm_request(endpoint, 0, 0, NULL, 0, NULL, 1, PSHM_NOW));
    NULL_FAILS(pshm_wait_until(endpoint, NULL, NULL, PSHM_NOW));
    NULL_FAILS(pshm_job_broadcast(endpoint, 0, NULL, 1, PSHM_NOW));
    NULL_FAILS(pshm_job_exchange(endpoint, NULL, &word, 1, PSHM_NOW));
    NULL_FAILS(pshm_job_exchange(endpoint, &word, NULL, 1, PSHM_NOW));
    NULL_FAILS(pshm_put(endpoint, 0, 0, NULL, 1));
    NULL_FAILS(pshm_get(endpoint, 0, 0, NULL, 1));
    NULL_FAILS(pshm_compare_exchange32(endpoint, 0, 0, 0, 1, NULL));
    NULL_FAILS(pshm_compare_exchange64(endpoint, 0, 0, 0, 1, NULL));
    NULL_FAILS(pshm_events_open(endpoint, NULL));
}

static void numbers_out_of_range(void) {
    INVALID(pshm_send(endpoint, -1, NULL, 0, PSHM_NOW));
    INVALID(pshm_send(endpoint, 0, NULL, 0, -2));
    INVALID(pshm_send(endpoint, 0, &word, (size_t)-1, PSHM_NOW));
    INVALID(pshm_recv(endpoint, PSHM_NO_RANK, PSHM_NOW, &message));
    INVALID(pshm_request(endpoint, 0, 1 << 16, NULL, 0, NULL, 0, PSHM_NOW));
    INVALID(pshm_on_reply(endpoint, -2, handler, NULL, NULL));
    INVALID(pshm_job_barrier_notify(endpoint, 1LL << 32));
    INVALID(pshm_window_create(endpoint, 1, 2));
    INVALID(pshm_limit(endpoint, PSHM_JOB_GROUP, &len));
    INVALID(pshm_join_through(NULL, 0, gather, NULL, &other));
    FAILS(PSHM_ERR_NO_SUCH_RANK, pshm_send(endpoint, 1, NULL, 0, PSHM_NOW));
    FAILS(PSHM_ERR_NO_SUCH_RANK, pshm_rank_status(endpoint, INT32_MAX, &number));
    FAILS(PSHM_ERR_NO_SUCH_RANK, pshm_wait_among(endpoint, (int[]){0, 1}, 2, never, NULL, PSHM_NOW));
    FAILS(PSHM_ERR_TOO_LARGE, pshm_on_request(endpoint, PSHM_MAX_HANDLERS, handler, NULL, NULL));
    FAILS(PSHM_ERR_TOO_LARGE, pshm_request(endpoint, 0, PSHM_MAX_HANDLERS, NULL, 0, NULL, 0, PSHM_NOW));
    FAILS(PSHM_ERR_TOO_LARGE, pshm_request(endpoint, 0, 0, args, PSHM_MAX_ARGS + 1, NULL, 0, PSHM_NOW));
    FAILS(PSHM_ERR_TOO_LARGE, pshm_shared_buffer_create(endpoint, SIZE_MAX, &buffer));
}

static void a_forked_child_is_refused(void) {
    pshm_shared_buffer *buffer;
    void *data;
    OK(pshm_shared_buffer_create(endpoint, 8, &buffer));
    pid_t child = fork();
    if (child != 0) pshm_shared_buffer_free(buffer);
    if (child == 0) {
        FAILS(PSHM_ERR_FORKED, pshm_send(endpoint, 0, NULL, 0, PSHM_NOW));
        FAILS(PSHM_ERR_FORKED, pshm_shared_buffer_data(buffer, &data));
        _exit(pshm_leave(endpoint));
    }
    CHECK(waitpid(child, &number, 0) == child && number == 0);
}

int main(int count, char **words) {
    CHECK(count == 2 && *pshm_last_error() == '\0');
    options_are_checked_and_used(words[1]);
    OK(pshm_window_create(endpoint, 8, 0));
    null_handles();
    null_arguments();
    numbers_out_of_range();
    a_forked_child_is_refused();

    /* None of it has done anything. */
    FAILS(PSHM_ERR_WOULD_BLOCK, pshm_recv(endpoint, PSHM_ANY_RANK, PSHM_NOW, &message));
    OK(pshm_poll(endpoint, &len));
    OK(pshm_get(endpoint, 0, 0, &word, sizeof word));
    CHECK(len == 0 && word == 0);
    pshm_job_options_free(options);
    return leave();
}
