/* Messages around a ring, probes, a cancellation, and collectives. Each rank sends at least 1,000 messages. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(...) ((__VA_ARGS__) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #__VA_ARGS__), exit(1)))

enum { LONGEST = 1 << 20 };

int main(int count, char **arguments) {
    int me, ranks, len, is_cancelled, sum;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const int next = (me + 1) % ranks, previous = (me + ranks - 1) % ranks;
    int *mine = malloc(LONGEST * sizeof(int)), *theirs = malloc(LONGEST * sizeof(int));
    for (int at = 0; at < LONGEST; at++) mine[at] = at + me;

    MPI_Request requests[1000];
    MPI_Message message;
    MPI_Status status;
    for (int at = 0; at < 1000; at++) MPI_Isend(mine + at, 1, MPI_INT, next, at % 3, MPI_COMM_WORLD, &requests[at]);
    for (int at = 0; at < 1000; at++) {
        MPI_Recv(theirs, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        CHECK(*theirs == at + previous && status.MPI_SOURCE == previous && status.MPI_TAG == at % 3);
    }
    MPI_Waitall(1000, requests, MPI_STATUSES_IGNORE);

    for (int expected = 1; expected <= LONGEST; expected *= 4) {
        MPI_Issend(mine, expected, MPI_INT, next, 5, MPI_COMM_WORLD, requests);
        MPI_Mprobe(previous, 5, MPI_COMM_WORLD, &message, &status);
        MPI_Get_count(&status, MPI_INT, &len);
        MPI_Mrecv(theirs, len, MPI_INT, &message, MPI_STATUS_IGNORE);
        MPI_Wait(requests, MPI_STATUS_IGNORE);
        CHECK(len == expected);
        for (int at = 0; at < len; at++) CHECK(theirs[at] == at + previous);
    }

    MPI_Irecv(theirs, 1, MPI_INT, previous, 6, MPI_COMM_WORLD, requests);
    MPI_Cancel(requests);
    MPI_Wait(requests, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    CHECK(is_cancelled);

    MPI_Allreduce(mine, theirs, LONGEST, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int at = 0; at < LONGEST; at++) CHECK(theirs[at] == at * ranks + sum);
    printf("rank %d is right\n", me);
    MPI_Finalize();
}
