/* Each rank receives from its right neighbour before it sends to its left one. */
#include <mpi.h>

static double shift_left(double value, int rank, int size) {
  int left = (rank + size - 1) % size, right = (rank + 1) % size;
  double received;
  MPI_Recv(&received, 1, MPI_DOUBLE, right, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* hangs here */
  MPI_Send(&value, 1, MPI_DOUBLE, left, 7, MPI_COMM_WORLD);
  return received;
}

int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  shift_left(rank, rank, size);
  MPI_Finalize();
  return 0;
}
