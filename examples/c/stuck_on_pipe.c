/* Rank 1 reads its settings from a pipe to which nobody writes. The others wait for them. */
#include <mpi.h>
#include <unistd.h>

static int read_settings(void) {
  int ends[2], steps = 0;
  if (pipe(ends) != 0)
    return 0;
  if (read(ends[0], &steps, sizeof steps) < 0) /* hangs here */
    return 0;
  return steps;
}

int main(int argc, char **argv) {
  int rank, steps = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 1)
    steps = read_settings();
  MPI_Bcast(&steps, 1, MPI_INT, 1, MPI_COMM_WORLD);
  MPI_Finalize();
  return 0;
}
