/* Rank 1 waits for a file named "go", and then for ever at another line. The others wait for it. */
#include "ready.h"

int main(int argc, char **argv) {
  start(&argc, &argv);
  ready();
  if (rank == 1) {
    while (access("go", F_OK) != 0)
      usleep(50000); /* @before */
    MPI_Recv(&size, 1, MPI_INT, 0, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* @after */
  }
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
  return 0;
}
