/* The comparison over the kernel's own means; same usage and output as am.c, with the ranks as a fourth argument.
   pingpong, queue, topic, call, stream: a pipe each way. barrier: a process-shared pthread_barrier. */
#include "common.h"
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static uint64_t sum, *data, *inbox;
static size_t bytes;
static long received;

static void put(int to) { require(write(to, data, bytes) == (ssize_t)bytes, "write"); }

static void take(int from) {
  for (size_t done = 0; done < bytes;) {
    ssize_t more = read(from, (char *)inbox + done, bytes - done);
    require(more > 0, "read");
    done += more;
  }
  sum += consume(inbox, bytes);
  received++;
}

static pthread_barrier_t *shared_barrier(int ranks) {
  pthread_barrier_t *barrier = mmap(0, sizeof *barrier, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  require(barrier != MAP_FAILED && pthread_barrier_init(barrier, &shared, ranks) == 0, "barrier");
  return barrier;
}

int main(int argc, char **argv) {
  require(argc == 5, "usage: posix WORK BYTES COUNT RANKS");
  const char *work = argv[1];
  bytes = atol(argv[2]);
  long count = atol(argv[3]);
  int ranks = atoi(argv[4]), me = 0, pipes[2][2];
  int is_barrier = !strcmp(work, "barrier"), is_stream = !strcmp(work, "stream");
  pthread_barrier_t *barrier = shared_barrier(ranks);
  require(pipe(pipes[0]) == 0 && pipe(pipes[1]) == 0, "pipe");
  for (int rank = 1; rank < ranks && me == 0; rank++)
    if (fork() == 0) me = rank;
  pin(me, ranks);
  int out = pipes[me == 0][1], in = pipes[me != 0][0];
  data = ones();
  inbox = ones();
  double ns[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    pthread_barrier_wait(barrier);
    double start = now();
    for (long i = 0; i < count; i++) {
      if (is_barrier) {
        pthread_barrier_wait(barrier);
        continue;
      }
      me == 0 ? put(out) : take(in);
      if (!is_stream) me == 0 ? take(in) : put(out);
    }
    pthread_barrier_wait(barrier);
    ns[round] = (now() - start) * 1e9 / count / (is_barrier || is_stream ? 1 : 2);
  }
  require(sum == received * (bytes / 8), "bytes lost");
  if (me == 0) report(work, bytes, ns);
  while (wait(0) > 0) {
  }
}
