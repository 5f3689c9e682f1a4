/* The comparison over MPI; same usage and output as am.c. */
#include "common.h"
#include <mpi.h>

static uint64_t sum, expected, *data, *inbox;

static void put(int to, size_t bytes, int tag) { MPI_Send(data, bytes, MPI_BYTE, to, tag, MPI_COMM_WORLD); }

/* The words of a part count up from `first`. */
static void read_part(int part, size_t bytes, uint64_t first) {
  uint64_t words = bytes / 8;
  sum += consume((char *)inbox + part * bytes, bytes);
  expected += words * first + words * (words - 1) / 2;
}

static void take(int from, size_t bytes, int tag) {
  MPI_Recv(inbox, bytes, MPI_BYTE, from, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  read_part(0, bytes, 0);
}

int main(int argc, char **argv) {
  int me, ranks;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &me);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const char *work = argv[1];
  size_t bytes = atol(argv[2]);
  long count = atol(argv[3]);
  pin(me, ranks);
  data = ones_of(bytes);
  produce(data, bytes, 0);
  inbox = ones_of(bytes * ranks);
  double ns[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = now();
    if (!strcmp(work, "stream")) {
      for (long i = 0; i < count; i++)
        if (me == 0)
          put(1, bytes, 0);
        else
          take(0, bytes, 0);
    } else if (!strcmp(work, "bulk")) {
      for (long i = 0; i < count; i++)
        if (me == 0) {
          produce(data, bytes, i);
          put(1, bytes, 0);
        } else
          MPI_Recv(inbox, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (!strcmp(work, "pingpong")) {
      for (long i = 0; i < count; i++)
        if (me == 0) {
          put(1, bytes, 0);
          take(1, bytes, 0);
        } else {
          take(0, bytes, 0);
          put(0, bytes, 0);
        }
    } else if (!strcmp(work, "alltoall")) {
      for (long i = 0; i < count; i++) {
        for (int step = 1; step < ranks; step++) put((me + step) % ranks, bytes, 0);
        for (int step = 1; step < ranks; step++) take(MPI_ANY_SOURCE, bytes, 0);
      }
    } else if (!strcmp(work, "broadcast")) {
      for (long i = 0; i < count; i++) {
        if (me == 0) produce(data, bytes, i);
        MPI_Bcast(me == 0 ? data : inbox, bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
        if (me != 0) read_part(0, bytes, i);
      }
    } else if (!strcmp(work, "exchange")) {
      for (long i = 0; i < count; i++) {
        produce(data, bytes, i + me);
        MPI_Allgather(data, bytes, MPI_BYTE, inbox, bytes, MPI_BYTE, MPI_COMM_WORLD);
        for (int from = 0; from < ranks; from++) read_part(from, bytes, i + from);
      }
    } else {
      for (long i = 0; i < count; i++) MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    ns[round] = (now() - start) * 1e9 / count / (strcmp(work, "pingpong") ? 1 : 2);
  }
  require(sum == expected, "bytes lost");
  if (me == 0) report(work, bytes, ns);
  MPI_Finalize();
}
