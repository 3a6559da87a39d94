/* Partitioned requests, MPI_Isendrecv and persistent collectives, for 3 ranks. Only "correct" ends. */
#include "ready.h"
#include <string.h>

#define WORLD MPI_COMM_WORLD

static const char *mode;
static int out[8192], in[8192];

static int is(const char *name) { return !strcmp(mode, name); }

/* Longer than it takes to prove a deadlock. */
static void dawdle(int who, int round) {
  if (is("correct") && rank == who && round == 1)
    usleep(1500000);
}

static void partitioned(void) {
  MPI_Request request;
  int listed[2] = {5, 3};
  if (rank == 0)
    return;
  if (rank == 2)
    MPI_Psend_init(out, 6, 100, MPI_INT, 1, 4, WORLD, MPI_INFO_NULL, &request); /* partitioned */
  else
    MPI_Precv_init(in, 3, 200, MPI_INT, 2, 4, WORLD, MPI_INFO_NULL, &request);
  for (int round = 0; round < 3; round++) {
    MPI_Start(&request);
    if (rank == 2) {
      MPI_Pready_range(0, 2, request);
      MPI_Pready_list(2, listed, request);
      dawdle(2, round);
      if (!is("unready") || round < 2)
        MPI_Pready(4, request);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  MPI_Request_free(&request);
}

static void persistent(void) {
  MPI_Request requests[2];
  MPI_Allreduce_init(out, in, 4, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &requests[0]); /* persistent */
  MPI_Barrier_init(WORLD, MPI_INFO_NULL, &requests[1]);
  for (int round = 0; round < 3; round++) {
    dawdle(1, round);
    for (int turn = 0; turn < 2; turn++)
      if (!(is("unstarted") && rank == 1 && round == 2 && turn == 1))
        MPI_Start(&requests[(turn + rank) % 2]);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
  }
  MPI_Request_free(&requests[0]);
  MPI_Request_free(&requests[1]);
}

static void exchange(void) {
  MPI_Request request;
  int above = (rank + 1) % size, below = (rank + size - 1) % size;
  for (int round = 0; round < 3; round++) {
    int tag = is("wrong_tag") && rank == 2 && round == 2 ? 8 : 7;
    dawdle(0, round);
    if (round == 0)
      MPI_Isendrecv_replace(in, 4, MPI_INT, above, tag, below, 7, WORLD, &request);
    else
      MPI_Isendrecv(out, 4, MPI_INT, above, tag, in, 4, MPI_INT, below, 7, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
}

int main(int argc, char **argv) {
  start(&argc, &argv);
  mode = argv[1];
  /* Open MPI 5 hangs in these transfers even when they are correct. */
#ifdef MPICH
  partitioned();
#endif
  MPI_Barrier(WORLD);
  persistent();
  exchange();
  return MPI_Finalize();
}
