/* Rank 1 keeps an exclusive lock across a barrier, which rank 2 reaches only through that lock. */
#include <mpi.h>

static void update_counter(int rank, int size) {
  int *counter;
  MPI_Win window;
  MPI_Win_allocate(sizeof *counter, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &counter, &window);
  for (int turn = 1; turn <= 2; turn++) {
    if (rank == turn) {
      MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
      MPI_Put(&size, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
      MPI_Win_flush(0, window);
    }
    MPI_Barrier(MPI_COMM_WORLD); /* hangs here */
  }
  if (rank == 1 || rank == 2)
    MPI_Win_unlock(0, window);
  MPI_Win_free(&window);
}

int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  update_counter(rank, size);
  MPI_Finalize();
  return 0;
}
