/* What plugin_host.c loads. */
#include "check.h"

void *use_pshm(void *unused) {
    pshm_endpoint *endpoint;
    OK(pshm_join(NULL, &endpoint));
    FAILS(PSHM_ERR_NO_SUCH_RANK, pshm_send(endpoint, 7, "", 0, PSHM_NOW));
    OK(pshm_leave(endpoint));
    return unused;
}
