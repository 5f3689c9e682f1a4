/* Assertions for the test programs, in C and C++. */
#ifndef CHECK_H
#define CHECK_H

#include <pshm.h>
#include <stdio.h>
#include <stdlib.h>

static inline void check_that(bool holds, const char *what, const char *file, int line) {
    if (holds) return;
    fprintf(stderr, "%s:%d: %s does not hold (last error: %s)\n", file, line, what, pshm_last_error());
    exit(1);
}

#define CHECK(...) check_that((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
#define OK(...) CHECK((__VA_ARGS__) == PSHM_OK)
#define FAILS(number, ...) CHECK((__VA_ARGS__) == (number))

/* Gives the test a line for Process::line. */
static inline void say(const char *line) {
    printf("said: %s\n", line);
    fflush(stdout);
}

/* Waits for a line from Process::tell. */
static inline void hear(void) {
    char line[256];
    CHECK(fgets(line, sizeof line, stdin) != NULL);
}

#ifdef __cplusplus
#include <pshm.hpp>

#define THROWS(number, ...)                  \
    do {                                     \
        int thrown = PSHM_OK;                \
        try {                                \
            __VA_ARGS__;                     \
        } catch (const pshm::error &error) { \
            thrown = error.code();           \
        }                                    \
        CHECK(thrown == (number));           \
    } while (0)
#endif

#endif
