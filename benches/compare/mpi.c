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

/* Each receive is posted before the send that leads to it. */
static void tagged(int me, size_t bytes, long count) {
  MPI_Request receive, send;
  for (long i = 0; i < count; i++) {
    MPI_Irecv(inbox, bytes, MPI_BYTE, 1 - me, 7, MPI_COMM_WORLD, &receive);
    for (int turn = 0; turn < 2; turn++)
      if (turn == me) {
        MPI_Isend(data, bytes, MPI_BYTE, 1 - me, 7, MPI_COMM_WORLD, &send);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
      } else {
        MPI_Wait(&receive, MPI_STATUS_IGNORE);
        read_part(0, bytes, 0);
      }
  }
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
  data = ones_of(bytes * (strcmp(work, "transpose") ? 1 : ranks));
  produce(data, bytes, 0);
  inbox = ones_of(bytes * ranks);
  double ns[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    if (!strcmp(work, "allreduce")) renew_summands((float *)data, bytes / 4, 0, me, ranks);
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
    } else if (!strcmp(work, "allreduce")) {
      for (long i = 0; i < count; i++) {
        MPI_Allreduce(MPI_IN_PLACE, data, bytes / 4, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        require(renew_summands((float *)data, bytes / 4, i % 1024 + 1, me, ranks), "a sum");
      }
    } else if (!strcmp(work, "transpose")) {
      for (long i = 0; i < count; i++) {
        for (int to = 0; to < ranks; to++) produce(data + to * bytes / 8, bytes, i + to * ranks + me);
        MPI_Alltoall(data, bytes, MPI_BYTE, inbox, bytes, MPI_BYTE, MPI_COMM_WORLD);
        for (int from = 0; from < ranks; from++) read_part(from, bytes, i + me * ranks + from);
      }
    } else if (!strcmp(work, "tagged")) {
      tagged(me, bytes, count);
    } else {
      for (long i = 0; i < count; i++) MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    ns[round] = (now() - start) * 1e9 / count / (strcmp(work, "pingpong") && strcmp(work, "tagged") ? 1 : 2);
  }
  require(sum == expected, "bytes lost");
  if (me == 0) report(work, bytes, ns);
  MPI_Finalize();
}
