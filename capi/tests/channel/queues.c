/* Work queues, whose workers fail and die. */
#include "ends.h"

static void failing(void) {
    pshm_channel *producer = open_end(PSHM_END_PRODUCER, numbers_with(PSHM_CHANNEL_RETRIES, 2));
    pshm_channel *worker = open_numbers(PSHM_END_WORKER);
    send_number(producer, 1, NULL);
    send_number(producer, 2, NULL);
    pshm_channel_free(producer);

    pshm_sample sample;
    for (uint32_t retries = 0; retries <= 2; retries++) {
        OK(pshm_channel_recv(worker, PSHM_NOW, &sample));
        CHECK(number_in(&sample) == 1 && sample.retries == retries);
        pshm_sample_fail(&sample);
        CHECK(!sample.data);
    }
    uint64_t lost;
    CHECK(recv_number(worker, PSHM_NOW) == 2);
    OK(pshm_channel_lost(worker, &lost));
    CHECK(lost == 1);
    GIVES_UP(pshm_channel_recv(worker, limit, &sample));

    /* Failing keeps nobody a member, so the name is free for another kind. */
    pshm_channel_free(worker);
    pshm_channel_free(open_end(PSHM_END_SERVER, NULL));
}

static void holder(void) {
    pshm_sample sample;
    send_number(open_numbers(PSHM_END_PRODUCER), 7, NULL);
    OK(pshm_channel_recv(open_numbers(PSHM_END_WORKER), PSHM_NOW, &sample));
    halt();
}

static void heir(void) {
    pshm_sample sample;
    pshm_channel *worker = open_numbers(PSHM_END_WORKER);
    say("ready");
    OK(pshm_channel_recv(worker, PSHM_FOREVER, &sample));
    CHECK(number_in(&sample) == 7 && sample.retries == 1);
}

MAIN(ROLE(failing), ROLE(holder), ROLE(heir))
