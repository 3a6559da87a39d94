// Rank 1 has nothing to limit in one step, and leaves out a reduction. Every later reduction then
// pairs with the wrong one, and the job hangs only when it writes its results.
#include <mpi.h>
#include <stdio.h>

static double global_max(double mine) {
  double all;
  MPI_Allreduce(&mine, &all, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return all;
}

__attribute__((noinline)) static double limit(int steep_cells) {
  if (steep_cells == 0) return 1;
  return 1 / global_max(steep_cells);
}

__attribute__((noinline)) static void write_results(int rank, double time) {
  MPI_Barrier(MPI_COMM_WORLD); /* hangs here */
  if (rank == 0) printf("done at time %g\n", time);
}

int main(int argc, char **argv) {
  int rank;
  double time = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int step = 0; step < 100; step++) {
    double factor = limit(rank == 1 && step == 20 ? 0 : 5);
    time += global_max(0.1 * factor);
  }
  write_results(rank, time);
  return MPI_Finalize();
}
