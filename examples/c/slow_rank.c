/* Rank 0 works alone, for a long time, while the others wait. This program is correct. */
#include <mpi.h>

static void partition(int rank, int size) {
  volatile unsigned long cuts = 0;
  if (rank == 0)
    while (++cuts < 1ul << 42) {} /* hangs here */
  MPI_Bcast(&size, 1, MPI_INT, 0, MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  partition(rank, size);
  MPI_Finalize();
  return 0;
}
