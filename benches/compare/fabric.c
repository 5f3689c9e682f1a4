/* The comparison over libfabric's shm provider; same usage and output as am.c, two ranks. */
#include "common.h"
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define OK(call) require((call) == 0, #call)

/* Receives that are posted ahead, and sends that may be in flight. */
enum { WINDOW = 16 };

static struct fi_info *info;
static struct fid_ep *ep;
static struct fid_cq *cq;
static fi_addr_t peer;
static uint64_t sum, *data;
static size_t bytes;
static long received, due, in_flight;

/* A receive's context is its buffer. A send has none. */
static void post(void *buffer) { OK(fi_recv(ep, buffer, bytes, 0, FI_ADDR_UNSPEC, buffer)); }

static void progress(void) {
  struct fi_cq_entry done[WINDOW];
  ssize_t count = fi_cq_read(cq, done, WINDOW);
  require(count > 0 || count == -FI_EAGAIN, "fi_cq_read");
  for (ssize_t i = 0; i < count; i++) {
    if (!done[i].op_context) {
      in_flight--;
      continue;
    }
    sum += consume(done[i].op_context, bytes);
    received++;
    post(done[i].op_context);
  }
}

static void put(void) {
  int is_short = bytes <= info->tx_attr->inject_size;
  while (in_flight == WINDOW) progress();
  ssize_t status;
  while ((status = is_short ? fi_inject(ep, data, bytes, peer) : fi_send(ep, data, bytes, 0, peer, 0)) == -FI_EAGAIN)
    progress();
  OK(status);
  in_flight += !is_short;
}

static void take(void) {
  for (due++; received < due;) progress();
}

static void open_shm(int socket) {
  struct fi_info *hints = fi_allocinfo();
  hints->caps = FI_MSG;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR;
  hints->fabric_attr->prov_name = strdup("shm");
  OK(fi_getinfo(FI_VERSION(1, 17), 0, 0, 0, hints, &info));
  struct fid_fabric *fabric;
  struct fid_domain *domain;
  struct fid_av *av;
  OK(fi_fabric(info->fabric_attr, &fabric, 0));
  OK(fi_domain(fabric, info, &domain, 0));
  OK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE, .count = 2}, &av, 0));
  OK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &cq, 0));
  OK(fi_endpoint(domain, info, &ep, 0));
  OK(fi_ep_bind(ep, &av->fid, 0));
  OK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
  OK(fi_enable(ep));
  char mine[256] = "", theirs[256];
  OK(fi_getname(&ep->fid, mine, &(size_t){sizeof mine}));
  require(write(socket, mine, sizeof mine) > 0 && read(socket, theirs, sizeof theirs) > 0, "exchange");
  /* The interface of version 1.17 takes the name itself, not a list of pointers. */
  require(fi_av_insert(av, theirs, 1, &peer, 0, 0) == 1, "fi_av_insert");
}

int main(int argc, char **argv) {
  require(argc == 4, "usage: fabric WORK BYTES COUNT");
  const char *work = argv[1];
  bytes = atol(argv[2]);
  long count = atol(argv[3]);
  int pair[2], pingpong = !strcmp(work, "pingpong");
  OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair));
  int me = fork() == 0;
  pin(me, 2);
  data = ones();
  open_shm(pair[me]);
  for (int i = 0; i < WINDOW; i++) post(ones_of(bytes));
  double ns[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    double start = now();
    for (long i = 0; i < count; i++) {
      me == 0 ? put() : take();
      if (pingpong) me == 0 ? take() : put();
    }
    if (!pingpong) me == 0 ? take() : put();
    ns[round] = (now() - start) * 1e9 / count / (pingpong ? 2 : 1);
  }
  while (in_flight != 0) progress();
  require(sum == due * (bytes / 8), "bytes lost");
  require(write(pair[me], &me, 1) > 0 && read(pair[me], &pingpong, 1) > 0, "farewell");
  /* This removes its file in /dev/shm. */
  OK(fi_close(&ep->fid));
  if (me == 0) report(work, bytes, ns);
  wait(0);
}
