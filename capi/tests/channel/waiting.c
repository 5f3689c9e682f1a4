/* Waiting for many sources, directly and through epoll. */
#include "ends.h"
#include <sys/epoll.h>

static size_t ready_among(const pshm_source *sources, size_t count) {
    size_t index;
    OK(pshm_channel_wait_any(sources, count, PSHM_FOREVER, &index));
    return index;
}

static void kinds(void) {
    pshm_channel *producer = open_end(PSHM_END_PRODUCER, numbers_with(PSHM_CHANNEL_CAPACITY, 1));
    pshm_channel *worker = open_numbers(PSHM_END_WORKER), *client = open_named(PSHM_END_CLIENT, "-service", NULL);
    pshm_channel *server = open_named(PSHM_END_SERVER, "-service", NULL);
    pshm_endpoint *endpoint;
    pshm_call call;
    pshm_sample request;
    OK(pshm_join(NULL, &endpoint));
    send_number(client, 1, &call);
    const pshm_source sources[] = {{.channel = worker}, {.channel = server}, {.call = &call}, {.endpoint = endpoint}};
    size_t index;
    CHECK(ready_among(sources, 3) == 1);
    OK(pshm_channel_recv(server, PSHM_NOW, &request));
    GIVES_UP(pshm_channel_wait_any(sources, 3, limit, &index));
    OK(pshm_send(endpoint, 0, "", 0, PSHM_NOW));
    CHECK(ready_among(sources, 4) == 3);

    pshm_loan loan;
    const pshm_source senders[] = {{.channel = producer}, {.channel = client}};
    send_number(producer, 2, NULL);
    FAILS(PSHM_ERR_WOULD_BLOCK, pshm_channel_loan(producer, 8, PSHM_NOW, &loan));
    GIVES_UP(pshm_channel_wait_any(senders, 1, limit, &index));
    CHECK(ready_among(senders, 2) == 1 && ready_among(sources, 3) == 0 && recv_number(worker, PSHM_NOW) == 2);
    CHECK(ready_among(senders, 1) == 0);

    OK(pshm_answer_finish(&request));
    CHECK(ready_among(sources, 3) == 2);
    OK(pshm_leave(endpoint));
}

/* The last of any number of sources is found. */
static void many(void) {
    pshm_channel *idle = open_named(PSHM_END_WORKER, "-idle", NULL), *busy = open_numbers(PSHM_END_WORKER);
    send_number(open_numbers(PSHM_END_PRODUCER), 1, NULL);
    pshm_source sources[40];
    for (size_t last = 0; last < 40; last++) {
        sources[last] = (pshm_source){.channel = busy};
        CHECK(ready_among(sources, last + 1) == last);
        sources[last].channel = idle;
    }
}

static void take_three(size_t (*await)(const pshm_source *, size_t)) {
    const pshm_source sources[] = {{.channel = open_named(PSHM_END_WORKER, "-idle", NULL)},
                                   {.channel = open_numbers(PSHM_END_SUBSCRIBER)}};
    say("ready");
    for (uint64_t number = 0; number < 3; number++) {
        CHECK(await(sources, 2) == 1 && recv_number(sources[1].channel, PSHM_NOW) == number);
        say("got it");
    }
}

static void sleeper(void) { take_three(ready_among); }

static pshm_notifier *notifier;
static int epoll;

static size_t ready_by_epoll(const pshm_source *sources, size_t count) {
    size_t index;
    struct epoll_event event;
    for (int code; (code = pshm_notifier_watch(notifier, sources, count, &index)) != PSHM_OK;)
        CHECK(code == PSHM_ERR_WOULD_BLOCK && epoll_wait(epoll, &event, 1, -1) == 1);
    return index;
}

static void poller(void) {
    OK(pshm_notifier_open(&notifier));
    epoll = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, pshm_notifier_fd(notifier), &event) == 0);
    take_three(ready_by_epoll);
    pshm_notifier_free(notifier);
}

MAIN(ROLE(kinds), ROLE(many), ROLE(sleeper), ROLE(poller))
