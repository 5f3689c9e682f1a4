/* The comparison over UCX's lowest layer (UCT, posix transport); same usage and output as am.c, two ranks. */
#include "common.h"
#include <sys/socket.h>
#include <sys/wait.h>
#include <uct/api/uct.h>
#include <unistd.h>

#define OK(call) require((call) == UCS_OK, #call)

static uct_worker_h worker;
static uct_ep_h ep;
static uct_iface_attr_t limits;
static uint64_t sum, *data;
static size_t bytes;
static long received, due;

static ucs_status_t on_payload(void *arg, void *payload, size_t length, unsigned flags) {
  sum += consume(payload, length);
  received++;
  return UCS_OK;
}

static size_t pack(void *to, void *arg) { return memcpy(to, data, bytes), bytes; }

static void put(void) {
  while ((bytes <= limits.cap.am.max_short ? uct_ep_am_short(ep, 1, data[0], data + 1, bytes - 8)
                                           : uct_ep_am_bcopy(ep, 1, pack, 0, 0)) < 0)
    uct_worker_progress(worker);
}

static void take(void) {
  for (due++; received < due;) uct_worker_progress(worker);
}

static uct_iface_h open_posix(void) {
  uct_component_h *components;
  unsigned count;
  OK(uct_query_components(&components, &count));
  for (unsigned i = 0; i < count; i++) {
    uct_component_attr_t about = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME};
    OK(uct_component_query(components[i], &about));
    if (strcmp(about.name, "posix")) continue;
    uct_md_config_t *md_config;
    uct_iface_config_t *config;
    uct_md_h md;
    uct_iface_h iface;
    uct_iface_params_t params = {.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE,
                                 .open_mode = UCT_IFACE_OPEN_MODE_DEVICE,
                                 .mode.device = {"posix", "memory"}};
    OK(uct_md_config_read(components[i], 0, 0, &md_config));
    OK(uct_md_open(components[i], "posix", md_config, &md));
    OK(uct_md_iface_config_read(md, "posix", 0, 0, &config));
    OK(uct_iface_open(md, worker, &params, config, &iface));
    return iface;
  }
  require(0, "no posix transport");
  return 0;
}

int main(int argc, char **argv) {
  const char *work = argv[1];
  bytes = atol(argv[2]);
  long count = atol(argv[3]);
  int pair[2], pingpong = !strcmp(work, "pingpong");
  socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair);
  int me = fork() == 0;
  pin(me, 2);
  data = ones();
  if (bytes > 8192) setenv("UCX_POSIX_SEG_SIZE", "66000", 0);
  ucs_async_context_t *async;
  OK(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, &async));
  OK(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker));
  uct_iface_h iface = open_posix();
  OK(uct_iface_query(iface, &limits));
  OK(uct_iface_set_am_handler(iface, 1, on_payload, 0, 0));
  uct_iface_progress_enable(iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
  struct {
    char device[256], iface[256];
  } mine, theirs;
  OK(uct_iface_get_device_address(iface, (void *)mine.device));
  OK(uct_iface_get_address(iface, (void *)mine.iface));
  require(write(pair[me], &mine, sizeof mine) > 0 && read(pair[me], &theirs, sizeof theirs) > 0, "exchange");
  uct_ep_params_t to = {.field_mask =
                            UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR,
                        .iface = iface,
                        .dev_addr = (void *)theirs.device,
                        .iface_addr = (void *)theirs.iface};
  OK(uct_ep_create(&to, &ep));
  double ns[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    double start = now();
    for (long i = 0; i < count; i++) {
      if (me == 0)
        put();
      else
        take();
      if (pingpong) {
        if (me == 0)
          take();
        else
          put();
      }
    }
    if (!pingpong) {
      if (me == 0)
        take();
      else
        put();
    }
    ns[round] = (now() - start) * 1e9 / count / (pingpong ? 2 : 1);
  }
  require(sum == due * (bytes / 8), "bytes lost");
  require(write(pair[me], &me, 1) > 0 && read(pair[me], &mine, 1) > 0, "farewell");
  if (me == 0) {
    report(work, bytes, ns);
    wait(0);
  }
}
