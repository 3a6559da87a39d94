/* shifted_tags N: rank 0 sends tags 1 to N, and rank 1 waits for tag 0. */
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  int rank, value = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int step = 0; step < atoi(argv[1]); step++)
    if (rank == 0)
      MPI_Send(&value, 1, MPI_INT, 1, step + 1, MPI_COMM_WORLD);
    else
      MPI_Recv(&value, 1, MPI_INT, 0, step, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
  return 0;
}
