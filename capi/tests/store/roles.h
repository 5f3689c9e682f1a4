/* The main function of a test program that is run as `PROGRAM ROLE STORE`. */
#ifndef ROLES_H
#define ROLES_H

#include <check.h>
#include <string.h>

#define BRIEF 20000000
#define SIZE (1 << 20)
#define ROLE(function) {#function, function}
#define MENTIONS(text) CHECK(strstr(pshm_last_error(), text) != NULL)

/* Checks the try and the timeout of a call that cannot succeed now, and that uses `limit`. */
#define GIVES_UP(...)                             \
    do {                                          \
        int64_t limit = PSHM_NOW;                 \
        FAILS(PSHM_ERR_WOULD_BLOCK, __VA_ARGS__); \
        limit = BRIEF;                            \
        FAILS(PSHM_ERR_TIMED_OUT, __VA_ARGS__);   \
    } while (0)

struct role {
    const char *name;
    void (*play)(void);
};

static const char *path;

/* Waits to be killed, or told to go on. */
static inline void halt(void) {
    say("ready");
    hear();
}

#define MAIN(...)                                                           \
    int main(int count, char **arguments) {                                 \
        const struct role roles[] = {__VA_ARGS__};                          \
        CHECK(count == 3);                                                  \
        path = arguments[2];                                                \
        for (size_t at = 0; at < sizeof roles / sizeof *roles; at++)        \
            if (strcmp(roles[at].name, arguments[1]) == 0) return roles[at].play(), 0; \
        return 2;                                                           \
    }

static inline pshm_store *open_store(void) {
    pshm_store *store;
    OK(pshm_store_open(PSHM_OPEN_OR_CREATE, path, SIZE, NULL, PSHM_FOREVER, &store));
    return store;
}

#endif
