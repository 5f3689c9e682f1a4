/* The main thread ends first. Another then uses a job and a store, and ends without leaving.
   usage: main_exits FOLDER */
#define _GNU_SOURCE
#include "check.h"
#include <pthread.h>
#include <string.h>
#include <unistd.h>

static pshm_endpoint *endpoint;
static pthread_t first;

static void goodbye(void) {
    FAILS(PSHM_ERR_NO_SUCH_RANK, pshm_send(endpoint, 7, "", 0, PSHM_NOW));
    CHECK(strstr(pshm_last_error(), "no rank 7") != NULL);
    OK(pshm_leave(endpoint));
    say("exiting");
}

static void *carry_on(void *folder) {
    char path[4096], target[8];
    pshm_store *store;
    pshm_job_options *options;
    CHECK(pthread_join(first, NULL) == 0);
    while (readlink("/proc/self/cwd", target, sizeof target) > 0) usleep(1000);
    snprintf(path, sizeof path, "%s/store", (char *)folder);
    OK(pshm_store_open(PSHM_CREATE, path, 4096, NULL, PSHM_FOREVER, &store));
    OK(pshm_job_options_new(&options));
    OK(pshm_job_options_set_name(options, folder));
    OK(pshm_join(options, &endpoint));
    CHECK(atexit(goodbye) == 0);
    say("working");
    hear();
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    first = pthread_self();
    CHECK(argc == 2 && pthread_create(&thread, NULL, carry_on, argv[1]) == 0);
    pthread_exit(NULL);
}
