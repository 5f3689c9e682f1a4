/* What the C ranks share. */
#ifndef RANK_H
#define RANK_H

#define _POSIX_C_SOURCE 200809L
#include <check.h>
#include <string.h>

#define MILLISECOND 1000000
#define SAYS(text) CHECK(strstr(pshm_last_error(), text) != NULL)

static pshm_endpoint *endpoint;
static int me, size, next, previous;

static inline void join(const pshm_job_options *options) {
    OK(pshm_join(options, &endpoint));
    me = pshm_rank(endpoint);
    size = pshm_size(endpoint);
    next = (me + 1) % size;
    previous = (me + size - 1) % size;
}

static inline void barrier(void) { OK(pshm_job_barrier(endpoint, PSHM_FOREVER)); }

static inline int leave(void) {
    barrier();
    OK(pshm_leave(endpoint));
    return 0;
}

static inline bool never(void *unused) {
    (void)unused;
    return false;
}

static inline bool is_zero(void *count) { return *(int *)count == 0; }

static inline unsigned char pattern(int seed, size_t at) { return (unsigned char)(at % 251 + (size_t)seed * 7); }

static inline void *fill(void *bytes, size_t len, int seed) {
    for (size_t at = 0; at < len; at++) ((unsigned char *)bytes)[at] = pattern(seed, at);
    return bytes;
}

static inline bool is_filled(const void *bytes, size_t len, int seed) {
    for (size_t at = 0; at < len; at++)
        if (((const unsigned char *)bytes)[at] != pattern(seed, at)) return false;
    return true;
}

#endif
