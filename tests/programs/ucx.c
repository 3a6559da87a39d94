/* ucx MODE: states in which a rank's messages are not simply on UCX's queues. */
#define _GNU_SOURCE
#include "ready.h"
#include <dlfcn.h>

#define WORLD MPI_COMM_WORLD
enum { LONG = 1 << 20 };
static char buffer[LONG];

/* 3 ranks. Rank 0 never comes back to send the rest of its two messages. Rank 1 receives in a
   blocking call, and rank 2 does not. Both have an earlier receive that nobody sends to. */
void half_sent(void) {
  MPI_Request requests[2];
  MPI_Datatype strided;
  MPI_Type_vector(LONG / 2, 1, 2, MPI_CHAR, &strided);
  MPI_Type_commit(&strided);
  /* Until a pair of ranks has connected, UCX keeps even the start of a message at its sender. */
  for (int peer = 1; rank == 0 && peer < size; peer++)
    MPI_Ssend(buffer, 1, strided, peer, 1, WORLD);
  if (rank != 0)
    MPI_Recv(buffer, LONG, MPI_CHAR, 0, 1, WORLD, MPI_STATUS_IGNORE);
  MPI_Barrier(WORLD);
  for (int peer = 1; rank == 0 && peer < size; peer++)
    MPI_Isend(buffer, 1, strided, peer, 60, WORLD, &requests[peer - 1]);
  if (rank != 0)
    MPI_Irecv(buffer, 1, MPI_INT, 0, 61, WORLD, &requests[0]);
  if (rank == 2)
    MPI_Irecv(buffer, LONG, MPI_CHAR, 0, MPI_ANY_TAG, WORLD, &requests[1]);
  ready();
  if (rank == 1)
    MPI_Recv(buffer, LONG, MPI_CHAR, 0, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
  if (rank == 2)
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  pause();
}

/* The last rank stays away from the second round of collectives. */
void absent(void) {
  int value = 0;
  for (int round = 0; round < 2; round++) {
    if (round == 1)
      ready();
    if (round == 1 && rank == size - 1)
      pause();
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Bcast(&value, 1, MPI_INT, 0, WORLD);
  }
}

/* 2 ranks. Rank 1 frees a communicator on which it has a message. */
void freed(void) {
  MPI_Comm copy;
  MPI_Comm_dup(WORLD, &copy);
  if (rank == 0)
    MPI_Send(buffer, 1, MPI_INT, 1, 80, copy);
  else
    MPI_Probe(0, 80, copy, MPI_STATUS_IGNORE);
  MPI_Comm_free(&copy);
  ready();
  MPI_Recv(buffer, 1, MPI_INT, 1 - rank, 81, WORLD, MPI_STATUS_IGNORE);
}

/* 2 ranks. A message of this length stays where it has arrived, in shared memory. */
void in_shared_memory(void) {
  if (rank == 0)
    MPI_Send(buffer, 1000, MPI_CHAR, 1, 90, WORLD);
  else
    MPI_Probe(0, 90, WORLD, MPI_STATUS_IGNORE);
  ready();
  MPI_Recv(buffer, 1, MPI_INT, 1 - rank, 91, WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
  start(&argc, &argv);
  ((void (*)(void))dlsym(RTLD_DEFAULT, argv[1]))();
  MPI_Finalize();
  return 0;
}
