/* What is refused, and peers that go. */
#include "common.h"

enum { LONG = 50 << 20 };

#define DECLINES(...)                                                     \
    do {                                                                  \
        struct fi_info *hints = usual_hints(), *found;                    \
        __VA_ARGS__;                                                      \
        FAILS(FI_ENODATA, fi_getinfo(API, NULL, NULL, 0, hints, &found)); \
        fi_freeinfo(hints);                                               \
    } while (0)

static void offers(void) {
    struct fi_info *all = NULL;
    CHECK(!info->next && !strcmp(info->fabric_attr->prov_name, "pshm") && info->mode == 0);
    CHECK(info->caps == (FI_MSG | FI_TAGGED | FI_SEND | FI_RECV | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_LOCAL_COMM));
    CHECK(info->domain_attr->threading == FI_THREAD_SAFE && info->tx_attr->inject_size == 4096);
    DECLINES(hints->caps |= FI_RMA);
    DECLINES(hints->caps |= FI_SOURCE);
    DECLINES(hints->ep_attr->type = FI_EP_MSG);
    DECLINES(hints->tx_attr->inject_size = 4097);
    DECLINES(hints->rx_attr->iov_limit = 9);
    DECLINES(hints->tx_attr->msg_order = FI_ORDER_WAW);
    DECLINES(hints->domain_attr->data_progress = FI_PROGRESS_AUTO);
    DECLINES(hints->domain_attr->name = strdup("eth0"));
    DECLINES(hints->addr_format = FI_SOCKADDR_IN);
    /* A program that has not asked for directed receives may pass anything as their source. */
    struct fi_info *vague = usual_hints(), *answer;
    vague->caps = 0;
    CHECK(fi_getinfo(API, NULL, NULL, 0, vague, &answer) == 0 && !(answer->caps & FI_DIRECTED_RECV));
    fi_freeinfo(vague), fi_freeinfo(answer);
    fi_getinfo(API, NULL, NULL, 0, NULL, &all);
    for (struct fi_info *each = all; each; each = each->next) CHECK(!strstr(each->fabric_attr->prov_name, "pshm"));
    fi_freeinfo(all);
}

static void misuse(void) {
    static char bytes[4097];
    struct iovec parts[9] = {{0}};
    struct fid_ep *bare;
    struct fid_cq *queue;
    OK(fi_endpoint(domain, info, &bare, NULL));
    FAILS(FI_EOPBADSTATE, fi_inject(bare, bytes, 1, 0));
    FAILS(FI_ENOAV, fi_enable(bare));
    OK(fi_ep_bind(bare, &one.av->fid, 0));
    FAILS(FI_ENOCQ, fi_enable(bare));
    FAILS(FI_EINVAL, fi_ep_bind(bare, &one.av->fid, 0));
    OK(fi_close(&bare->fid));
    FAILS(FI_EOPBADSTATE, fi_ep_bind(one.ep, &one.sent->fid, FI_RECV));
    FAILS(FI_EBUSY, fi_close(&one.sent->fid));
    FAILS(FI_EBUSY, fi_close(&domain->fid));
    FAILS(FI_EBUSY, fi_close(&fabric->fid));
    FAILS(FI_ENOSYS, fi_cq_open(domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_FD}, &queue, NULL));
    FAILS(FI_ENOSYS, fi_write(one.ep, bytes, 1, NULL, one.peer, 0, 0, NULL));

    FAILS(FI_EMSGSIZE, fi_inject(one.ep, bytes, sizeof bytes, one.peer));
    FAILS(FI_EINVAL, fi_inject(one.ep, NULL, 1, one.peer));
    FAILS(FI_EINVAL, fi_inject(one.ep, bytes, 1, 5));
    FAILS(FI_EINVAL, fi_recv(one.ep, bytes, 1, NULL, 5, NULL));
    FAILS(FI_EINVAL, fi_sendv(one.ep, parts, NULL, 9, one.peer, NULL));
    FAILS(FI_EBADFLAGS, fi_sendmsg(one.ep, &(struct fi_msg){.addr = one.peer}, FI_FENCE));
    FAILS(FI_EBADFLAGS, fi_trecvmsg(one.ep, &(struct fi_msg_tagged){.addr = one.peer}, FI_MULTI_RECV));
    FAILS(FI_EAGAIN, fi_cq_readerr(one.sent, &(struct fi_cq_err_entry){0}, 0));
}

static void addresses(void) {
    char all[3][ADDRESS_LEN], text[80];
    fi_addr_t indices[3];
    int errors[3];
    size_t len = 0;
    FAILS(FI_ETOOSMALL, fi_getname(&one.ep->fid, NULL, &len));
    CHECK(len == ADDRESS_LEN);
    for (int at = 0; at < 3; at++) OK(fi_getname(&one.ep->fid, all[at], &len));
    /* Another job's, and a rank that this one lacks. */
    all[0][3] ^= 1, all[2][19] = 1;
    OK(fi_av_remove(one.av, &one.peer, 1, 0));
    FAILS(FI_EINVAL, fi_inject(one.ep, "", 0, one.peer));
    CHECK(fi_av_insert(one.av, all, 3, indices, FI_SYNC_ERR, errors) == 1 && indices[1] == 0 && errors[1] == 0);
    CHECK(indices[0] == FI_ADDR_NOTAVAIL && errors[0] == FI_EADDRNOTAVAIL && errors[2] == FI_EADDRNOTAVAIL);
    CHECK(!strncmp(fi_av_straddr(one.av, all[1], text, &(size_t){sizeof text}), "fi_addr_pshm://", 15));
    CHECK(!strcmp(fi_av_straddr(one.av, all[1], text, &(size_t){3}), "fi"));

    unsigned char *mine = pattern(LONG, 1), *copy = malloc(LONG);
    OK(fi_send(one.ep, mine, LONG, NULL, 0, NULL) || fi_recv(one.ep, copy, LONG, NULL, 0, NULL));
    CHECK(success(one.received, NULL).len == LONG && has_pattern(copy, LONG, 1));
}

/* Rank 1 is killed with a message half sent and one half received. */
static void death(void) {
    char *bytes = calloc(3, LONG), last[5], directed, any;
    if (rank == 1) {
        POST(fi_tsend(one.ep, bytes, LONG, NULL, one.peer, 1, NULL));
        POST(fi_tsend(one.ep, bytes, LONG, NULL, one.peer, 2, NULL));
        POST(fi_tinject(one.ep, "last", 5, one.peer, 3));
        meet();
        usleep(100000);
        raise(SIGKILL);
    }
    POST(fi_tsend(one.ep, bytes, LONG, NULL, one.peer, 0, bytes));
    OK(fi_trecv(one.ep, bytes + LONG, LONG, NULL, one.peer, 1, 0, bytes + LONG));
    OK(fi_recv(one.ep, &directed, 1, NULL, one.peer, &directed) ||
       fi_recv(one.ep, &any, 1, NULL, FI_ADDR_UNSPEC, &any));
    meet();
    FAILS(FI_EAVAIL, fi_cntr_wait(one.sends, 1, PATIENCE));
    CHECK(
        strstr(fi_cq_strerror(one.sent, failure(one.sent, bytes, FI_EHOSTUNREACH).prov_errno, NULL, NULL, 0), "died"));
    failure(one.received, bytes + LONG, FI_EHOSTUNREACH);
    failure(one.received, &directed, FI_EHOSTUNREACH), failure(one.received, &any, FI_EHOSTUNREACH);

    OK(fi_trecv(one.ep, bytes, LONG, NULL, one.peer, 2, 0, bytes) ||
       fi_trecv(one.ep, last, 5, NULL, one.peer, 3, 0, last));
    OK(fi_trecv(one.ep, last, 5, NULL, one.peer, 3, 0, &directed) || fi_inject(one.ep, "", 0, one.peer));
    failure(one.received, bytes, FI_EHOSTUNREACH), success(one.received, last);
    failure(one.received, &directed, FI_EHOSTUNREACH), failure(one.sent, NULL, FI_EHOSTUNREACH);
    CHECK(!strcmp(last, "last"));
}

/* Rank 1 closes an endpoint in the middle of two messages, and later its domain. */
static void closing(void) {
    struct end two = open_end(FI_AV_TABLE, 0);
    char *bytes = calloc(2, LONG), directed, any;
    POST(fi_tsend(two.ep, bytes, LONG, NULL, two.peer, 0, bytes));
    meet();
    if (rank == 1) {
        nothing(two.sent), close_end(two), meet();
        OK(fi_recv(one.ep, NULL, 0, NULL, one.peer, NULL));
        success(one.received, NULL);
        return;
    }
    meet();
    failure(two.sent, bytes, FI_ECONNRESET);
    OK(fi_trecv(two.ep, bytes + LONG, LONG, NULL, two.peer, 0, 0, NULL));
    failure(two.received, NULL, FI_ECONNRESET);
    POST(fi_tsend(two.ep, bytes, LONG, NULL, two.peer, 0, bytes));
    failure(two.sent, bytes, FI_ECONNRESET);
    POST(fi_tinject(two.ep, "", 0, two.peer, 0));
    failure(two.sent, NULL, FI_ECONNRESET);
    close_end(two);

    OK(fi_recv(one.ep, &any, 1, NULL, FI_ADDR_UNSPEC, &any) ||
       fi_recv(one.ep, &directed, 1, NULL, one.peer, &directed));
    POST(fi_inject(one.ep, "", 0, one.peer));
    failure(one.received, &directed, FI_EHOSTUNREACH), nothing(one.received);
}

/* A new job's endpoints do not take the old one's addresses. */
static void reopening(void) {
    char old[ADDRESS_LEN];
    OK(fi_av_lookup(one.av, one.peer, old, &(size_t){sizeof old}));
    for (int round = 0; round < 5; round++) {
        close_end(one);
        OK(fi_close(&domain->fid) || fi_domain(fabric, info, &domain, NULL));
        one = open_end(FI_AV_TABLE, 0);
        CHECK(fi_av_insert(one.av, old, 1, NULL, 0, NULL) == 0);
        OK(fi_inject(one.ep, "", 0, one.peer) || fi_recv(one.ep, NULL, 0, NULL, one.peer, NULL));
        success(one.received, NULL);
    }
}

static void limits(void) {
    char mine[8] = {1, 2, 3, 4, 5, 6, 7, 8}, theirs[8] = {0};
    struct iovec from[9] = {{0}}, into[9] = {{0}};
    struct fid_ep *extra;
    /* `one` is the first of the 65,535. */
    for (int opened = 1; opened < 65535; opened++) OK(fi_endpoint(domain, info, &extra, NULL) || fi_close(&extra->fid));
    FAILS(FI_ENOSPC, fi_endpoint(domain, info, &extra, NULL));

    for (int at = 0; at < 8; at++) from[at] = (struct iovec){mine + at, 1}, into[at] = (struct iovec){theirs + at, 1};
    FAILS(FI_EINVAL, fi_recvv(one.ep, into, NULL, 9, one.peer, NULL));
    FAILS(FI_EINVAL, fi_sendv(one.ep, from, NULL, 9, one.peer, NULL));
    OK(fi_recvv(one.ep, into, NULL, 8, one.peer, NULL));
    POST(fi_sendv(one.ep, from, NULL, 8, one.peer, NULL));
    CHECK(success(one.received, NULL).len == 8 && !memcmp(mine, theirs, 8));
    success(one.sent, NULL), meet();
}

MAIN(CASE(offers), CASE(misuse), CASE(addresses), CASE(death), CASE(closing), CASE(reopening), CASE(limits))
