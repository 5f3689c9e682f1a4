/* The comparison over GASNet's APIs: the same source builds against GASNet and against pshm.
   usage: am WORK BYTES COUNT; prints the median ns per operation. */
#include "common.h"
#include "gasnet_calls.h"
#include <pthread.h>

enum { PING = 200, PONG, SINK };
static volatile long received;
static uint64_t sum, *data;

/* As in `pshm bench mixed`. */
static size_t mixed(size_t bytes, long number) { return bytes >> number % 256 * 7 % 13; }

static void on_ping(gasnet_token_t token, void *payload, size_t bytes) {
  sum += consume(payload, bytes);
  reply(token, PONG, data, bytes);
  received++;
}

static void on_payload(gasnet_token_t token, void *payload, size_t bytes) {
  sum += consume(payload, bytes);
  received++;
}

/* Uses every queue that a round will. */
static void *warm_up(void *unused) {
  request(!gasnet_mynode(), PING, data, 0);
  GASNET_BLOCKUNTIL(received >= 2);
  barrier();
  received = 0;
  return unused;
}

int main(int argc, char **argv) {
  gasnet_handlerentry_t table[] = {
      {PING, (void (*)())on_ping}, {PONG, (void (*)())on_payload}, {SINK, (void (*)())on_payload}};
  gasnet_init(&argc, &argv);
  gasnet_attach(table, 3, 1 << 20, 0);
  gasnet_QueryGexObjects(0, 0, &team, 0);
  const char *work = argv[1];
  size_t bytes = atol(argv[2]);
  long count = atol(argv[3]), due = 0, words = 0;
  int me = gasnet_mynode(), ranks = gasnet_nodes();
  if (getenv("YIELD")) gasnet_set_waitmode(GASNET_WAIT_BLOCK);
  pin(me, ranks);
  data = ones_of(bytes > MAX_BYTES ? bytes : MAX_BYTES);
  pthread_t other;
  if (getenv("OTHER_THREAD"))
    require(pthread_create(&other, 0, warm_up, 0) == 0 && pthread_join(other, 0) == 0, "the other thread");
  double ns[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    double operations = count;
    if (!strcmp(work, "allreduce")) renew_summands((float *)data, bytes / 4, 0, me, ranks);
    barrier();
    double start = now();
    if (!strcmp(work, "pingpong")) {
      operations *= 2;
      for (long i = 0; i < count; i++) {
        if (me == 0) request(1, PING, data, bytes);
        due++;
        GASNET_BLOCKUNTIL(received >= due);
      }
    } else if (!strcmp(work, "stream")) {
      if (me == 0)
        for (long i = 0; i < count; i++) request(1, SINK, data, bytes);
      else {
        due += count;
        GASNET_BLOCKUNTIL(received >= due);
      }
    } else if (!strcmp(work, "mixed")) {
      if (me == 0)
        for (long i = 0; i < count; i++) request(1, SINK, data, mixed(bytes, i));
      else {
        due += count;
        GASNET_BLOCKUNTIL(received >= due);
      }
    } else if (!strcmp(work, "duplex")) {
      operations *= 2;
      for (long i = 0; i < count; i++) request(!me, SINK, data, bytes);
      due += count;
      GASNET_BLOCKUNTIL(received >= due);
    } else if (!strcmp(work, "fanin")) {
      operations *= ranks - 1;
      if (me != 0)
        for (long i = 0; i < count; i++) request(0, SINK, data, bytes);
      else {
        due += count * (ranks - 1);
        GASNET_BLOCKUNTIL(received >= due);
      }
    } else if (!strcmp(work, "alltoall")) {
      for (long i = 0; i < count; i++) {
        for (int step = 1; step < ranks; step++) request((me + step) % ranks, SINK, data, bytes);
        due += ranks - 1;
        GASNET_BLOCKUNTIL(received >= due);
      }
    } else if (!strcmp(work, "allreduce")) {
      for (long i = 0; i < count; i++) {
        add_up((float *)data, bytes / 4);
        require(renew_summands((float *)data, bytes / 4, i % 1024 + 1, me, ranks), "a sum");
      }
    } else {
      for (long i = 0; i < count; i++) barrier();
    }
    barrier();
    ns[round] = (now() - start) * 1e9 / operations;
  }
  for (long i = 0; i < due; i++) words += (strcmp(work, "mixed") ? bytes : mixed(bytes, i % count)) / 8;
  require(received == due && sum == (uint64_t)words, "messages or bytes lost");
  if (me == 0) report(work, bytes, ns);
  barrier();
  gasnet_exit(0);
}
