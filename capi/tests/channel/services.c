/* Services: batches, parts, and how a call can end. */
#define _POSIX_C_SOURCE 200809L
#include "ends.h"
#include <time.h>

/* The calls are numbers, and the answers bytes. */
static void batches(void) {
    pshm_channel *client = open_numbers(PSHM_END_CLIENT), *server;
    pshm_call calls[3];
    pshm_loan loan;
    send_number(client, 0, &calls[0]);
    send_number(client, 1, &calls[1]);
    OK(pshm_channel_loan(client, 8, PSHM_NOW, &loan));
    *(uint64_t *)loan.data = 2;
    OK(pshm_channel_publish(client, &loan, &calls[2]));
    GIVES_UP(pshm_channel_wait_for_receivers(client, 1, limit));

    size_t count, more;
    pshm_sample requests[4], answer;
    server = open_numbers(PSHM_END_SERVER);
    OK(pshm_channel_receivers(client, &count));
    CHECK(count == 1 && pshm_channel_largest(client) == 64 << 20 && pshm_channel_largest(server) == 64 << 20);
    OK(pshm_channel_recv_batch(server, requests, 2, PSHM_NOW, &count));
    OK(pshm_channel_recv_batch(server, requests + 2, 2, PSHM_NOW, &more));
    CHECK(count == 2 && more == 1);
    GIVES_UP(pshm_channel_recv_batch(server, requests + 3, 1, limit, &count));
    GIVES_UP(pshm_call_recv(&calls[0], limit, &answer));
    GIVES_UP(pshm_call_next_part(&calls[0], limit, &answer));
    CHECK(count == 0 && !answer.data);

    const char *words[] = {"zero", "one", "two"};
    for (int at = 2; at >= 0; at--) {
        const char *word = words[number_in(&requests[at])];
        OK(pshm_answer_loan(&requests[at], 100, PSHM_NOW, &loan));
        strcpy(loan.data, word);
        OK(pshm_loan_truncate(&loan, strlen(word)));
        OK(pshm_answer_publish(&requests[at], &loan));
        OK(pshm_answer_send(&requests[at], NULL, 0, PSHM_NOW));
        OK(pshm_answer_finish(&requests[at]));
        CHECK(!requests[at].data && !loan.data);
    }
    pshm_channel_free(client);
    for (int at = 0; at < 3; at++) {
        pshm_sample part;
        OK(pshm_call_recv(&calls[at], PSHM_NOW, &answer));
        OK(pshm_call_next_part(&calls[at], PSHM_NOW, &part));
        CHECK(says(&part, ""));
        pshm_sample_release(&part);
        OK(pshm_call_next_part(&calls[at], PSHM_NOW, &part));
        CHECK(!part.data);
        FAILS(PSHM_ERR_UNANSWERED, pshm_call_recv(&calls[at], PSHM_NOW, &part));
        pshm_call_release(&calls[at]);
        CHECK(says(&answer, words[at]) && !calls[at].is_started);
        pshm_sample_release(&answer);
    }
}

static void endings(void) {
    pshm_channel *client = open_end(PSHM_END_CLIENT, NULL), *server = open_end(PSHM_END_SERVER, NULL);
    pshm_call call;
    pshm_sample request, answer;
    GIVES_UP(pshm_channel_call(client, "late", 4, limit, &answer));
    FAILS(PSHM_ERR_WOULD_BLOCK, pshm_channel_recv(server, PSHM_NOW, &request));

    void (*const drops[])(pshm_sample *) = {pshm_sample_release, pshm_sample_fail};
    for (int way = 0; way < 2; way++) {
        OK(pshm_channel_send(client, "dropped", 7, PSHM_NOW, &call));
        OK(pshm_channel_recv(server, PSHM_NOW, &request));
        drops[way](&request);
        FAILS(PSHM_ERR_UNANSWERED, pshm_call_next_part(&call, PSHM_FOREVER, &answer));
        CHECK(!pshm_last_error_server_died());
        pshm_call_release(&call);
    }

    OK(pshm_channel_send(client, "abandoned", 9, PSHM_NOW, &call));
    OK(pshm_channel_recv(server, PSHM_NOW, &request));
    CHECK(says(&request, "abandoned") && !pshm_answer_is_abandoned(&request));
    pshm_call_release(&call);
    pshm_call_release(&call);
    CHECK(pshm_answer_is_abandoned(&request));
    OK(pshm_answer_send(&request, "unheard", 7, PSHM_NOW));
    OK(pshm_answer_finish(&request));
}

static void mirror(void) {
    struct point {
        float x, y;
    };
    const pshm_type point = {.name = "Point", .size = sizeof(struct point), .alignment = 4};
    pshm_channel_options *options;
    OK(pshm_channel_options_new(&options));
    OK(pshm_channel_options_set_type(options, &point, true));
    OK(pshm_channel_options_set_answer_type(options, &point, false));
    pshm_channel *server = open_end(PSHM_END_SERVER, options);
    say("ready");

    pshm_sample request;
    OK(pshm_channel_recv(server, PSHM_FOREVER, &request));
    const struct point *points = request.data;
    for (size_t at = 0; at < request.len / sizeof *points; at++) {
        pshm_loan loan;
        OK(pshm_answer_loan(&request, sizeof *points, PSHM_FOREVER, &loan));
        FAILS(PSHM_ERR_ARGUMENT, pshm_loan_truncate(&loan, 0));
        *(struct point *)loan.data = (struct point){points[at].y, points[at].x};
        OK(pshm_answer_publish(&request, &loan));
    }
    OK(pshm_answer_finish(&request));
}

/* It answers one call, and gives a part to the next. */
static void stuck_server(void) {
    pshm_channel *server = open_end(PSHM_END_SERVER, NULL);
    pshm_sample requests[2];
    for (int at = 0; at < 2; at++) {
        OK(pshm_channel_recv(server, PSHM_FOREVER, &requests[at]));
        OK(pshm_answer_send(&requests[at], requests[at].data, requests[at].len, PSHM_FOREVER));
    }
    hear();
}

static void bereaved_client(void) {
    pshm_channel *client = open_end(PSHM_END_CLIENT, NULL);
    pshm_call call;
    pshm_sample answer, part, none;
    OK(pshm_channel_call(client, "echo", 4, PSHM_FOREVER, &answer));
    OK(pshm_channel_send(client, "part", 4, PSHM_FOREVER, &call));
    OK(pshm_call_next_part(&call, PSHM_FOREVER, &part));
    say("ready");
    FAILS(PSHM_ERR_UNANSWERED, pshm_call_next_part(&call, PSHM_FOREVER, &none));
    CHECK(pshm_last_error_server_died() && says(&answer, "echo") && says(&part, "part") && !none.data);
    MENTIONS("died");
}

static void stuck_client(void) {
    pshm_sample answer;
    OK(pshm_channel_call(open_end(PSHM_END_CLIENT, NULL), "", 0, PSHM_FOREVER, &answer));
}

static void bereaved_server(void) {
    pshm_sample request;
    OK(pshm_channel_recv(open_end(PSHM_END_SERVER, NULL), PSHM_FOREVER, &request));
    CHECK(!pshm_answer_is_abandoned(&request));
    say("ready");
    while (!pshm_answer_is_abandoned(&request)) nanosleep(&(struct timespec){.tv_nsec = BRIEF}, NULL);
}

MAIN(ROLE(batches), ROLE(endings), ROLE(mirror), ROLE(stuck_server), ROLE(bereaved_client), ROLE(stuck_client),
     ROLE(bereaved_server))
