/* Each rank asks the next to double a number.
 *
 *     cc ping.c $(pkg-config --cflags --libs pshm) -o ping && pshm run -n 4 ./ping
 */
#include <pshm.h>
#include <stdio.h>
#include <stdlib.h>

enum { DOUBLE = 1, DOUBLED = 2 };

static void check(int error) {
    if (error == PSHM_OK) return;
    fprintf(stderr, "ping: %s\n", pshm_last_error());
    exit(1);
}

static int on_double(const pshm_active_message *request, void *unused) {
    (void)unused;
    uint32_t doubled = 2 * request->args[0];
    return pshm_reply(request, DOUBLED, &doubled, 1, NULL, 0);
}

static int on_doubled(const pshm_active_message *reply, void *answer) {
    *(uint32_t *)answer = reply->args[0];
    return PSHM_OK;
}

static bool has_arrived(void *answer) { return *(uint32_t *)answer != 0; }

int main(void) {
    pshm_endpoint *endpoint;
    uint32_t answer = 0;
    check(pshm_join(NULL, &endpoint));
    check(pshm_on_request(endpoint, DOUBLE, on_double, NULL, NULL));
    check(pshm_on_reply(endpoint, DOUBLED, on_doubled, &answer, NULL));

    int rank = pshm_rank(endpoint), next = (rank + 1) % pshm_size(endpoint);
    uint32_t number = 20 + (uint32_t)rank;
    check(pshm_request(endpoint, next, DOUBLE, &number, 1, NULL, 0, PSHM_FOREVER));
    check(pshm_wait_until(endpoint, has_arrived, &answer, PSHM_FOREVER));
    printf("rank %d doubled %u to %u\n", next, number, answer);

    check(pshm_job_barrier(endpoint, PSHM_FOREVER));
    check(pshm_leave(endpoint));
    return 0;
}
