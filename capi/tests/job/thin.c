/* Sending, receiving and dispatching allocate nothing once the queues are open. Nor does a call that would block. */
#include "rank.h"

static __thread int allocations;
static int awaited;

extern void *__libc_malloc(size_t);

void *malloc(size_t len) {
    allocations++;
    return __libc_malloc(len);
}

static int answer(const pshm_active_message *got, void *unused) {
    (void)unused;
    return pshm_reply(got, 0, got->args, got->arg_count, got->payload, got->len);
}

static int count_down(const pshm_active_message *got, void *count) {
    *(int *)count -= (int)got->args[0];
    return PSHM_OK;
}

static void one_of_each(void) {
    pshm_message message;
    FAILS(PSHM_ERR_WOULD_BLOCK, pshm_recv(endpoint, me, PSHM_NOW, &message));
    OK(pshm_send(endpoint, me, "plain", 5, PSHM_FOREVER));
    OK(pshm_recv(endpoint, PSHM_ANY_RANK, PSHM_FOREVER, &message));
    pshm_message_release(&message);
    awaited = 1;
    OK(pshm_request(endpoint, me, 0, (uint32_t[]){1}, 1, "active", 6, PSHM_FOREVER));
    OK(pshm_wait_until(endpoint, is_zero, &awaited, PSHM_FOREVER));
}

int main(void) {
    join(NULL);
    OK(pshm_on_request(endpoint, 0, answer, NULL, NULL));
    OK(pshm_on_reply(endpoint, 0, count_down, &awaited, NULL));
    one_of_each();
    int before = allocations;
    for (int round = 0; round < 10000; round++) one_of_each();
    CHECK(before > 0 && allocations == before);
    return leave();
}
