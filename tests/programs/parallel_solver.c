/* A plugin that is linked to a real MPI library. With HANG set, its ranks then wait for each other. */
#include <mpi.h>
#include <stdlib.h>

int solve(void) {
  int part = 7, sum = 0, started, rank;
  MPI_Initialized(&started);
  if (!started)
    MPI_Init(0, 0);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Allreduce(&part, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  if (getenv("HANG"))
    MPI_Recv(&part, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return sum;
}

void finish(void) { MPI_Finalize(); }
