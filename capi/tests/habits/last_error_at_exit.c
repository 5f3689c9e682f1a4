/* A call fails in an exit handler of a thread that has had a failure before. */
#include "check.h"
#include <string.h>

static pshm_endpoint *endpoint;

static void goodbye(void) {
    FAILS(PSHM_ERR_NO_SUCH_RANK, pshm_send(endpoint, 7, "", 0, PSHM_NOW));
    say(pshm_last_error());
}

int main(void) {
    pshm_message message;
    OK(pshm_join(NULL, &endpoint));
    FAILS(PSHM_ERR_WOULD_BLOCK, pshm_recv(endpoint, 0, PSHM_NOW, &message));
    return atexit(goodbye);
}
