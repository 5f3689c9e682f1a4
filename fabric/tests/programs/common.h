/* One endpoint for each of two ranks, through libfabric's own library. usage: PROGRAM CASE FOLDER */
#define _GNU_SOURCE
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(...) \
    ((__VA_ARGS__) ? (void)0 : (fprintf(stderr, "rank %d, line %d: %s\n", rank, __LINE__, #__VA_ARGS__), exit(1)))
#define OK(...) CHECK((__VA_ARGS__) == 0)
#define FAILS(error, ...) CHECK((__VA_ARGS__) == -(error))
/* Repeats a call until there is room for it. */
#define POST(...)                                                                  \
    do {                                                                           \
        ssize_t result;                                                            \
        while ((result = (__VA_ARGS__)) == -FI_EAGAIN) fi_cq_read(one.sent, 0, 0); \
        OK(result);                                                                \
    } while (0)

enum { API = FI_VERSION(1, 17), PATIENCE = 60000, ADDRESS_LEN = 24 };

struct end {
    struct fid_ep *ep;
    struct fid_av *av;
    struct fid_cq *sent, *received;
    struct fid_cntr *sends, *receives;
    /* The other rank's end that was opened together with this one. */
    fi_addr_t peer;
};

static int rank;
static const char *folder;
static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct end one;

static inline struct fi_info *usual_hints(void) {
    struct fi_info *hints = fi_allocinfo();
    hints->caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_MULTI_RECV;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_SAFE;
    hints->fabric_attr->prov_name = strdup("pshm");
    return hints;
}

/* Gives the other rank some bytes through a file, and takes its. It is also a barrier that makes no progress. */
static inline void swap(const void *mine, void *theirs, size_t len) {
    static int round;
    char draft[4096], path[4096];
    snprintf(draft, sizeof draft, "%s/draft-%d", folder, rank);
    snprintf(path, sizeof path, "%s/%d-%d", folder, ++round, rank);
    FILE *file = fopen(draft, "w");
    CHECK(file && fwrite(mine, 1, len, file) == len && !fclose(file) && !rename(draft, path));
    snprintf(path, sizeof path, "%s/%d-%d", folder, round, 1 - rank);
    while (!(file = fopen(path, "r"))) usleep(500);
    CHECK(fread(theirs, 1, len, file) == len && !fclose(file));
}

static inline void meet(void) { swap("", &(char){0}, 1); }

static inline struct end open_end(enum fi_av_type kind, uint64_t binding) {
    struct end end;
    struct fi_cq_attr queue = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC};
    struct fi_cntr_attr counter = {.wait_obj = FI_WAIT_UNSPEC};
    char mine[ADDRESS_LEN], theirs[ADDRESS_LEN];
    OK(fi_endpoint(domain, info, &end.ep, NULL) ||
       fi_av_open(domain, &(struct fi_av_attr){.type = kind}, &end.av, NULL));
    OK(fi_cq_open(domain, &queue, &end.sent, NULL) || fi_cq_open(domain, &queue, &end.received, NULL));
    OK(fi_cntr_open(domain, &counter, &end.sends, NULL) || fi_cntr_open(domain, &counter, &end.receives, NULL));
    OK(fi_ep_bind(end.ep, &end.sent->fid, FI_TRANSMIT | binding));
    OK(fi_ep_bind(end.ep, &end.received->fid, FI_RECV | binding));
    OK(fi_ep_bind(end.ep, &end.sends->fid, FI_SEND) || fi_ep_bind(end.ep, &end.receives->fid, FI_RECV));
    OK(fi_ep_bind(end.ep, &end.av->fid, 0) || fi_enable(end.ep));
    OK(fi_getname(&end.ep->fid, mine, &(size_t){sizeof mine}));
    swap(mine, theirs, sizeof mine);
    CHECK(fi_av_insert(end.av, theirs, 1, &end.peer, 0, NULL) == 1);
    return end;
}

static inline void close_end(struct end end) {
    OK(fi_close(&end.ep->fid) || fi_close(&end.av->fid) || fi_close(&end.sent->fid) || fi_close(&end.received->fid));
    OK(fi_close(&end.sends->fid) || fi_close(&end.receives->fid));
}

static inline struct fi_cq_tagged_entry success(struct fid_cq *queue, void *context) {
    struct fi_cq_tagged_entry entry;
    CHECK(fi_cq_sread(queue, &entry, 1, NULL, PATIENCE) == 1 && entry.op_context == context);
    return entry;
}

static inline struct fi_cq_err_entry failure(struct fid_cq *queue, void *context, int error) {
    struct fi_cq_err_entry entry = {0};
    FAILS(FI_EAVAIL, fi_cq_sread(queue, &entry, 1, NULL, PATIENCE));
    CHECK(fi_cq_readerr(queue, &entry, 0) == 1 && entry.op_context == context && entry.err == error);
    return entry;
}

static inline void nothing(struct fid_cq *queue) {
    FAILS(FI_EAGAIN, fi_cq_sread(queue, &(struct fi_cq_tagged_entry){0}, 1, NULL, 20));
}

static inline unsigned char *pattern(size_t len, int seed) {
    unsigned char *bytes = malloc(len + 1);
    for (size_t at = 0; at < len; at++) bytes[at] = (unsigned char)(at * 7 + at / 251 + seed);
    return bytes;
}

static inline bool has_pattern(const void *bytes, size_t len, int seed) {
    unsigned char *expected = pattern(len, seed);
    const bool is_same = !memcmp(bytes, expected, len);
    free(expected);
    return is_same;
}

struct test_case {
    const char *name;
    void (*run)(void);
};
#define CASE(function) {#function, function}

static inline int run_case(char **arguments, const struct test_case *cases) {
    struct fi_info *hints = usual_hints();
    rank = atoi(getenv("PSHM_RANK")), folder = arguments[2];
    OK(fi_getinfo(API, NULL, NULL, 0, hints, &info) || fi_fabric(info->fabric_attr, &fabric, NULL));
    OK(fi_domain(fabric, info, &domain, NULL));
    one = open_end(FI_AV_TABLE, 0);
    while (strcmp(cases->name, arguments[1])) cases++;
    cases->run();
    close_end(one);
    OK(fi_close(&domain->fid) || fi_close(&fabric->fid));
    fi_freeinfo(hints), fi_freeinfo(info);
    return 0;
}

#define MAIN(...)                                                      \
    int main(int count, char **arguments) {                            \
        CHECK(count == 3);                                             \
        return run_case(arguments, (struct test_case[]){__VA_ARGS__}); \
    }
