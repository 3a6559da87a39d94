/* Rank 3 frees two windows in another order than the rest, as a garbage collector may. */
#include <mpi.h>

static void use_windows(int rank, int size) {
  static int cells[2][16];
  MPI_Win windows[2];
  for (int i = 0; i < 2; i++)
    MPI_Win_create(cells[i], sizeof cells[i], 1, MPI_INFO_NULL, MPI_COMM_WORLD, &windows[i]);
  MPI_Win_free(&windows[rank == 3]); /* hangs here */
  MPI_Win_free(&windows[rank != 3]);
}

int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  use_windows(rank, size);
  MPI_Finalize();
  return 0;
}
