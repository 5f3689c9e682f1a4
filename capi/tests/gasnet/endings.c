/* usage: endings HOW OTHERS
 * The last node ends as HOW says, while the others do what OTHERS says. Every node says its process id. */
#include "node.h"

#include <sys/wait.h>

#define HOW(name) (strcmp(argv[1], name) == 0)
#define OTHERS(name) (strcmp(argv[2], name) == 0)

static void on_exit_request(gasnet_token_t token) { (void)token, gasnet_exit(11); }

static void *exit_later(void *unused) { (void)unused, gasnet_exit(12); }

static void on_quit(int number) {
    printf("caught %d\n", number);
    gasnet_exit(4);
}

int main(int argc, char **argv) {
    gasnet_handlerentry_t entry = {0, HANDLER(on_exit_request)};
    pthread_t thread;
    printf("before\n");
    OK(gasnet_init(&argc, &argv));
    int is_last = NEXT == 0;
    if (OTHERS("catch")) gasnett_reghandler(SIGQUIT, on_quit);
    if (OTHERS("ignore")) gasnett_reghandler(SIGQUIT, SIG_IGN);
    printf("said: %d\n", (int)getpid());
    fflush(stdout);
    if (is_last && HOW("unattached")) gasnet_exit(7);
    OK(gasnet_attach(&entry, 1, 0, 0));
    printf("buffered\n");
    meet();

    if (is_last) {
        if (HOW("exit")) gasnet_exit(3);
        if (HOW("success")) gasnet_exit(0);
        if (HOW("return")) return 8;
        if (HOW("vanish")) _exit(9);
        if (HOW("kill")) raise(SIGKILL);
        if (HOW("terminate")) raise(SIGTERM);
        if (HOW("handler")) gasnet_AMRequestShort0(ME, entry.index);
        if (HOW("thread")) pthread_create(&thread, NULL, exit_later, NULL);
        if (HOW("child")) {
            int status;
            fflush(stdout);
            if (fork() == 0) exit(5);
            CHECK(wait(&status) > 0 && WEXITSTATUS(status) == 5);
            gasnet_exit(6);
        }
        GASNET_BLOCKUNTIL(0);
    }
    if (OTHERS("barrier")) meet();
    if (OTHERS("send")) for (;;) gasnet_AMRequestShort0(gasnet_nodes() - 1, entry.index);
    if (OTHERS("stop")) raise(SIGSTOP);
    if (OTHERS("fail")) usleep(20000), gasnet_exit(13);
    for (;;) sleep(1);
}
