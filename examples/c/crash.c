/* Rank 2 writes through a null pointer, and the launcher kills the rest. */
#include <mpi.h>

static void refine(int rank, int size) {
  volatile int *volatile cell = rank == 2 ? 0 : &size;
  MPI_Barrier(MPI_COMM_WORLD);
  *cell = 1; /* hangs here, for as long as whyhang holds it */
  MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  refine(rank, size);
  MPI_Finalize();
  return 0;
}
