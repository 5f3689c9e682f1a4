/* usage: lingering WHEN WHAT CODE PEER
 * Node 0 returns CODE from main. Its exit handler, registered "before" or "after" gasnet_init, does WHAT.
 * Node 1 does as PEER says. */
#include "node.h"

static const char *what;
static pthread_t worker;

static void *meet_alone(void *unused) {
    meet();
    return unused;
}

static void linger(void) {
    if (ME != 0) return;
    printf("began\n");
    if (strcmp(what, "barrier") == 0) meet();
    if (strcmp(what, "join") == 0) pthread_join(worker, NULL);
    if (strcmp(what, "work") == 0) sleep(3);
    if (strcmp(what, "hang") == 0) GASNET_BLOCKUNTIL(0);
    printf("finished\n");
}

int main(int argc, char **argv) {
    what = argv[2];
    if (strcmp(argv[1], "before") == 0) atexit(linger);
    OK(gasnet_init(&argc, &argv));
    if (strcmp(argv[1], "after") == 0) atexit(linger);
    OK(gasnet_attach(NULL, 0, 0, 0));
    if (ME == 1) gasnett_reghandler(SIGQUIT, SIG_IGN);
    meet();
    if (ME == 0 && strcmp(what, "join") == 0) CHECK(pthread_create(&worker, NULL, meet_alone, NULL) == 0);
    if (ME == 0) return atoi(argv[3]);
    if (strcmp(argv[4], "exit") == 0) gasnet_exit(0);
    for (;;) pause();
}
