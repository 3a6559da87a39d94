/* A library with a fault of its own: it relies on buffering. */
#include <mpi.h>

void library_step(void) {
  int rank, out = 1, in;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Send(&out, 1, MPI_INT, rank ^ 1, 0, MPI_COMM_WORLD);
  MPI_Recv(&in, 1, MPI_INT, rank ^ 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}
