/* libfabric MODE [N]: two ranks leave messages in the places that libfabric's providers have. */
#define _GNU_SOURCE
#include "ready.h"
#include <dlfcn.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD
/* Far more than two sockets take. */
enum { LONG = 1 << 27, NEVER = 99 };
static char buffer[LONG];
static MPI_Request requests[4];
static int number;

static void hang(void) {
  ready();
  MPI_Recv(buffer, 1, MPI_INT, 1 - rank, NEVER, WORLD, MPI_STATUS_IGNORE);
}

static void stay_outside(void) {
  ready();
  for (;;)
    pause();
}

/* Rank 0 sends N messages that nobody asks for. */
void flood(void) {
  for (int tag = 100; rank == 0 && tag < 100 + number; tag++)
    MPI_Send(buffer, 1, MPI_INT, 1, tag, WORLD);
  hang();
}

/* Rank 0 never sends the rest of two long messages. */
void half_sent(void) {
  if (rank == 0) {
    MPI_Isend(buffer, LONG, MPI_CHAR, 1, 1, WORLD, &requests[0]);
    MPI_Isend(buffer, LONG - 1, MPI_CHAR, 1, 2, WORLD, &requests[1]);
    stay_outside();
  }
  MPI_Irecv(buffer, LONG, MPI_CHAR, 0, MPI_ANY_TAG, WORLD, requests);
  hang();
}

/* Rank 1 posts a receive for a message that has come, and never lets MPI complete it. */
void late_receive(void) {
  if (rank == 0) {
    MPI_Send(buffer, 2, MPI_INT, 1, 3, WORLD);
    hang();
  }
  MPI_Probe(0, 3, WORLD, MPI_STATUS_IGNORE);
  MPI_Irecv(buffer, 2, MPI_INT, 0, 3, WORLD, requests);
  stay_outside();
}

/* Rank 1 keeps finding a message that it does not receive. */
void probing(void) {
  if (rank == 0) {
    MPI_Send(buffer, 0, MPI_INT, 1, 4, WORLD);
    hang();
  }
  ready();
  for (int flag;;)
    MPI_Iprobe(0, 4, WORLD, &flag, MPI_STATUS_IGNORE);
}

/* Rank 1 waits for a long message, and for one in three pieces. */
void roomy(void) {
  MPI_Datatype pieces;
  MPI_Type_vector(3, 100, 200, MPI_CHAR, &pieces);
  MPI_Type_commit(&pieces);
  if (rank == 1) {
    MPI_Irecv(buffer, LONG, MPI_CHAR, 0, 7, WORLD, &requests[0]);
    MPI_Irecv(buffer, 1, pieces, 0, 8, WORLD, &requests[1]);
  }
  hang();
}

/* Each rank waits on a copy of the world, which MPICH may give a VCI of its own. */
void on_copy(void) {
  MPI_Comm copy;
  MPI_Comm_dup(WORLD, &copy);
  MPI_Comm_set_name(copy, "copy");
  MPI_Send(buffer, 1, MPI_INT, 1 - rank, 5, copy);
  MPI_Irecv(buffer, 1, MPI_INT, 1 - rank, 6, copy, requests);
  hang();
}

int main(int argc, char **argv) {
  start(&argc, &argv);
  number = argc > 2 ? atoi(argv[2]) : 0;
  /* A first send would block until its peer accepts the connection. */
  MPI_Barrier(WORLD);
  ((void (*)(void))dlsym(RTLD_DEFAULT, argv[1]))();
}
