/* Faults that let the job finish. The marks name the lines of their ends. */
#include <stdlib.h>
#include <string.h>

#include "ready.h"

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

/* At -O2 this call is a jump, so its frame is on no stack. */
KEEP void jump_to_send(void *data, MPI_Datatype type, int peer) {
  MPI_Send(data, 1, type, peer, 1, WORLD); /* @jump */
}

static void faults(void) {
  int one = 1, other[4], peer = rank ^ 1;
  float real;
  MPI_Request requests[2];
  MPI_Status statuses[2];
  MPI_Comm copy;

  if (rank == 0) jump_to_send(&one, MPI_INT, 1);                 /* @jumper */
  if (rank == 1) MPI_Recv(&real, 1, MPI_FLOAT, 0, 1, WORLD, IGNORE); /* @float */

  for (int step = 0; step < 5; step++) {
    MPI_Send(&one, 1, MPI_INT, peer, 2, WORLD); /* @cycle */
    MPI_Recv(other, 1, MPI_INT, peer, 2, WORLD, IGNORE);
  }
  MPI_Allreduce(&one, other, 1, MPI_INT, rank == 1 ? MPI_MAX : MPI_SUM, WORLD); /* @operation */

  MPI_Irecv(other, 1, MPI_INT, peer, 3, WORLD, &requests[0]);
  MPI_Isend(&one, 1, MPI_INT, peer, 3, WORLD, &requests[1]); /* @changed */
  *(volatile int *)&one = 2;
  MPI_Waitall(2, requests, statuses);

  for (int step = 0; step < 20; step++) MPI_Comm_dup(WORLD, &copy); /* @leak */
  if (rank == 0) MPI_Send(&one, 1, MPI_INT, 1, 4, WORLD);           /* @lost */
  STAY;
}

static void healthy(int steps) {
  int out = 1, in;
  for (int step = 0; step < steps; step++)
    MPI_Sendrecv(&out, 1, MPI_INT, rank ^ 1, step % 999, &in, 1, MPI_INT, rank ^ 1, step % 999, WORLD, IGNORE);
}

/* With "race", rank 0 hangs if rank 2's message is first. With "farm", any order is right. With
 * "once", so is any order, but the job cannot run twice. With "picky", it crashes unless rank 2's
 * message is last. A word on the input must be "go". */
static void wildcards(const char *mode) {
  int value = rank;
  char word[8] = "";
  if (rank == 0) {
    if (scanf("%7s", word) != 1 || strcmp(word, "go")) MPI_Abort(WORLD, 3);
    MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, IGNORE);                          /* @any */
    MPI_Recv(&value, 1, MPI_INT, strcmp(mode, "race") ? MPI_ANY_SOURCE : 2, 0, WORLD, IGNORE); /* @next */
    if (!strcmp(mode, "picky") && value != 2) abort();
    if (!strcmp(mode, "once") && !fopen("result", "wx")) abort();
  } else {
    MPI_Send(&value, 1, MPI_INT, 0, 0, WORLD); /* @racer */
  }
  STAY;
}

void library_step(void);

int main(int argc, char **argv) {
  start(&argc, &argv);
  const char *mode = argv[1];
  if (!strcmp(mode, "faults") || !strcmp(mode, "crash") || !strcmp(mode, "hang")) faults();
  else if (!strcmp(mode, "healthy")) healthy(atoi(argv[2]));
  else if (!strcmp(mode, "wait")) ready(), pause();
#ifdef LIBRARY
  else if (!strcmp(mode, "library")) library_step(); /* @library */
#endif
  else wildcards(mode);
  if (!strcmp(mode, "hang")) {
    MPI_Request request;
    MPI_Irecv(&argc, 1, MPI_INT, rank ^ 1, 9, WORLD, &request); /* @hang */
    MPI_Wait(&request, IGNORE);
  }
  if (!strcmp(mode, "crash")) {
    MPI_Barrier(WORLD);
    if (rank == 1) abort();
    MPI_Barrier(WORLD);
  }
  if (rank == 0) puts("done");
  MPI_Finalize();
  return 0;
}
