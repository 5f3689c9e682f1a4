/* Plain messages of every size, shared buffers and the event descriptor, at two ranks or more. */
#include "rank.h"

#include <poll.h>

enum { LARGE = 3 << 20 };
static unsigned char bytes[LARGE];

static void around_the_ring(size_t len) {
    pshm_message message;
    if (me == 0) OK(pshm_send(endpoint, next, fill(bytes, len, me), len, PSHM_FOREVER));
    OK(pshm_recv(endpoint, PSHM_ANY_RANK, PSHM_FOREVER, &message));
    CHECK(message.source == previous && message.len == len && is_filled(message.payload, len, previous));
    pshm_message_release(&message);
    CHECK(message.payload == NULL);
    pshm_message_release(&message);
    if (me != 0) OK(pshm_send(endpoint, next, fill(bytes, len, me), len, PSHM_FOREVER));
}

static void a_message_too_long_stays_queued(void) {
    size_t len = 0;
    if (me == 0) OK(pshm_send(endpoint, 1, fill(bytes, LARGE, 9), LARGE, PSHM_FOREVER));
    if (me != 1) return;
    FAILS(PSHM_ERR_TOO_LONG, pshm_recv_into(endpoint, 0, NULL, 0, PSHM_FOREVER, &len));
    CHECK(len == LARGE && pshm_last_error_rank() == 0);
    OK(pshm_recv_into(endpoint, 0, bytes, len, PSHM_FOREVER, NULL));
    CHECK(is_filled(bytes, LARGE, 9));
}

static void a_full_queue_pushes_back(void) {
    pshm_message message;
    FAILS(PSHM_ERR_WOULD_BLOCK, pshm_recv(endpoint, previous, PSHM_NOW, &message));
    FAILS(PSHM_ERR_TIMED_OUT, pshm_recv(endpoint, previous, MILLISECOND, &message));
    pshm_message_release(&message);

    int sent = 0, error;
    while ((error = pshm_send(endpoint, me, &sent, sizeof sent, PSHM_NOW)) == PSHM_OK) sent++;
    CHECK(error == PSHM_ERR_WOULD_BLOCK && sent > 1);
    FAILS(PSHM_ERR_TIMED_OUT, pshm_send(endpoint, me, &sent, sizeof sent, MILLISECOND));
    FAILS(PSHM_ERR_TIMED_OUT, pshm_flush(endpoint, me, MILLISECOND));

    bool dropped = false;
    OK(pshm_discard(endpoint, me, &dropped));
    CHECK(dropped);
    for (int expected = 1, number; expected < sent; expected++) {
        OK(pshm_recv_into(endpoint, me, &number, sizeof number, PSHM_NOW, NULL));
        CHECK(number == expected);
    }
    OK(pshm_discard(endpoint, me, &dropped));
    CHECK(!dropped);
    OK(pshm_flush(endpoint, PSHM_ANY_RANK, PSHM_FOREVER));
}

static void buffers_change_hands(void) {
    pshm_shared_buffer *buffer, *kept;
    OK(pshm_shared_buffer_create(endpoint, LARGE, &buffer));
    void *data;
    OK(pshm_shared_buffer_data(kept = buffer, &data));
    fill(data, LARGE, me);
    FAILS(PSHM_ERR_NO_SUCH_RANK, pshm_send_shared_buffer(endpoint, size, &buffer, PSHM_FOREVER));
    CHECK(buffer == kept);
    OK(pshm_send(endpoint, next, "plain", 6, PSHM_FOREVER));
    OK(pshm_send_shared_buffer(endpoint, next, &buffer, PSHM_FOREVER));
    FAILS(PSHM_ERR_NULL, pshm_send_shared_buffer(endpoint, next, &buffer, PSHM_FOREVER));

    pshm_message message;
    OK(pshm_recv(endpoint, previous, PSHM_FOREVER, &message));
    OK(pshm_message_take_buffer(&message, &buffer));
    CHECK(buffer == NULL && strcmp(message.payload, "plain") == 0);
    pshm_message_release(&message);

    OK(pshm_recv(endpoint, previous, PSHM_FOREVER, &message));
    OK(pshm_message_take_buffer(&message, &buffer));
    OK(pshm_shared_buffer_data(buffer, &data));
    CHECK(pshm_shared_buffer_len(buffer) == LARGE && is_filled(data, LARGE, previous));
    pshm_shared_buffer_free(buffer);
    FAILS(PSHM_ERR_MISUSE, pshm_message_take_buffer(&message, &buffer));
}

static void the_descriptor_announces_a_message(void) {
    pshm_events *events;
    OK(pshm_events_open(endpoint, &events));
    struct pollfd watched = {.fd = pshm_events_fd(events), .events = POLLIN};
    if (me == 0) OK(pshm_send(endpoint, next, "news", 5, PSHM_FOREVER));
    char text[5];
    int error;
    do {
        CHECK(poll(&watched, 1, -1) == 1);
        OK(pshm_events_clear(events));
        OK(pshm_poll(endpoint, NULL));
    } while ((error = pshm_recv_into(endpoint, previous, text, sizeof text, PSHM_NOW, NULL)) == PSHM_ERR_WOULD_BLOCK);
    CHECK(error == PSHM_OK && strcmp(text, "news") == 0);
    if (me != 0) OK(pshm_send(endpoint, next, text, sizeof text, PSHM_FOREVER));
    pshm_events_free(events);
    CHECK(poll(&watched, 1, 0) == 1 && watched.revents == POLLNVAL);
}

int main(void) {
    join(NULL);
    size_t lens[] = {0, 1, 4000, PSHM_MAX_PAYLOAD, PSHM_MAX_PAYLOAD + 1, LARGE};
    for (size_t index = 0; index < sizeof lens / sizeof *lens; index++) around_the_ring(lens[index]);
    a_message_too_long_stays_queued();
    barrier();
    a_full_queue_pushes_back();
    barrier();
    buffers_change_hands();
    the_descriptor_announces_a_message();

    /* A message outlives its endpoint's handle. */
    pshm_message last;
    OK(pshm_send(endpoint, next, "last", 5, PSHM_FOREVER));
    OK(pshm_recv(endpoint, previous, PSHM_FOREVER, &last));
    leave();
    CHECK(strcmp(last.payload, "last") == 0);
    pshm_message_release(&last);
    return 0;
}
