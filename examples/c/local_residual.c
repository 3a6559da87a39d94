// Each rank tests its own residual in place of the global one, so rank 2 stops iterating first.
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
  int rank;
  double residual = 1, total;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int sweep = 0; sweep < 1000; sweep++) {
    residual *= rank == 2 ? 0.4 : 0.5;
    MPI_Allreduce(&residual, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (residual < 1e-6) break;
  }
  MPI_Barrier(MPI_COMM_WORLD); /* hangs here */
  printf("rank %d: residual %g of %g\n", rank, residual, total);
  return MPI_Finalize();
}
