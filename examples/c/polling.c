/* Rank 1 polls for a stop message that nobody sends. The others wait for it in a barrier. */
#include <mpi.h>

static void serve(int rank, int size) {
  int stop = rank != 1;
  while (!stop)
    MPI_Iprobe(0, 9, MPI_COMM_WORLD, &stop, MPI_STATUS_IGNORE); /* hangs here */
  MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  serve(rank, size);
  MPI_Finalize();
  return 0;
}
