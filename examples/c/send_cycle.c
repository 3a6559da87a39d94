/* Each rank sends before it receives. That works while MPI buffers the messages: build it with
   -DCELLS=1, and only `whyhang run --strict` shows the fault. */
#include <mpi.h>

#ifndef CELLS
#define CELLS 100000
#endif

static void swap_halos(int rank, int size) {
  static double own[CELLS], theirs[CELLS];
  int left = (rank + size - 1) % size, right = (rank + 1) % size;
  MPI_Send(own, CELLS, MPI_DOUBLE, right, 0, MPI_COMM_WORLD); /* hangs here */
  MPI_Recv(theirs, CELLS, MPI_DOUBLE, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  swap_halos(rank, size);
  MPI_Finalize();
  return 0;
}
