/* What this machine allows, with no library in the way.
   usage: floor WORK BYTES COUNT; prints the work, the bytes and the median ns per operation.
   oneline: one cache line bounced between two cores, the least any exchange can cost.
   pingpong, stream: a bare ring each way, the length word and payload side by side, no checks, no sleeping. */
#include "common.h"
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
  _Alignas(128) _Atomic uint64_t consumed;
  _Alignas(4096) char bytes[4 << 20];
} Ring;
typedef struct {
  Ring *ring;
  uint64_t at, limit, told;
} End;

static size_t ring_bytes, stride;
static uint64_t sum;

static inline void put(End *e, const void *data, size_t bytes) {
  while (e->at + stride > e->limit) {
    e->limit = atomic_load_explicit(&e->ring->consumed, memory_order_acquire) + ring_bytes;
    if (e->at + stride > e->limit)
      for (int i = 0; i < 16; i++) __builtin_ia32_pause();
  }
  char *slot = e->ring->bytes + e->at % ring_bytes;
  memcpy(slot + (bytes > 504 ? 64 : 8), data, bytes);
  e->at += stride;
  atomic_store_explicit((_Atomic uint64_t *)slot, e->at, memory_order_release);
}

static inline void take(End *e, size_t bytes, int backoff) {
  char *slot = e->ring->bytes + e->at % ring_bytes;
  e->at += stride;
  while (atomic_load_explicit((_Atomic uint64_t *)slot, memory_order_acquire) != e->at)
    for (int i = 0; i < backoff; i++) __builtin_ia32_pause();
  sum += consume(slot + (bytes > 504 ? 64 : 8), bytes);
  if (e->at - e->told >= ring_bytes / 4)
    atomic_store_explicit(&e->ring->consumed, e->told = e->at, memory_order_release);
}

int main(int argc, char **argv) {
  const char *work = argv[1];
  size_t bytes = atol(argv[2]);
  long count = atol(argv[3]);
  /* The best settings found for each work: a streaming reader that keeps its distance, a ring past the L2's size. */
  int streaming = !strcmp(work, "stream"), backoff = streaming ? 32 : 1;
  size_t align = streaming && bytes <= 504 ? 16 : 64, wanted = streaming ? 1 << 20 : 32768;
  stride = (bytes + (bytes > 504 ? 64 : 8) + align - 1) / align * align;
  ring_bytes = (wanted / stride < 4 ? 4 : wanted / stride) * stride;
  require(ring_bytes <= sizeof((Ring *)0)->bytes, "ring too large");
  Ring *rings = mmap(0, 3 * sizeof *rings, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  int me = fork() == 0;
  pin(me, 2);
  uint64_t *data = ones(), turn = 0;
  End out = {.ring = rings + me}, in = {.ring = rings + !me};
  double ns[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    double start = now();
    if (!strcmp(work, "oneline")) {
      for (long i = 0; i < count; i++, turn += 2) {
        _Atomic uint64_t *line = (_Atomic uint64_t *)rings[2].bytes + i * 64 / count * 16;
        if (me == 0) atomic_store_explicit(line, turn + 1, memory_order_release);
        while (atomic_load_explicit(line, memory_order_acquire) != turn + 2 - me) {
        }
        if (me == 1) atomic_store_explicit(line, turn + 2, memory_order_release);
      }
    } else if (!strcmp(work, "pingpong")) {
      for (long i = 0; i < count; i++)
        if (me == 0) {
          put(&out, data, bytes);
          take(&in, bytes, backoff);
        } else {
          take(&in, bytes, backoff);
          put(&out, data, bytes);
        }
    } else {
      for (long i = 0; i < count; i++)
        if (me == 0)
          put(&out, data, bytes);
        else
          take(&in, bytes, backoff);
      if (me == 0)
        take(&in, bytes, 0);
      else
        put(&out, data, bytes);
    }
    ns[round] = (now() - start) * 1e9 / count / (strcmp(work, "stream") ? 2 : 1);
  }
  require(sum == in.at / stride * (bytes / 8), "bytes lost");
  if (me == 0) {
    report(work, bytes, ns);
    wait(0);
  }
}
