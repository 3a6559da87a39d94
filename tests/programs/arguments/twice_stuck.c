/* Rank 1 waits for a message that rank 0 sends once it has read a line. Then each tests its own
   residual in place of the global one, so that rank 1 leaves the loop first. */
#include "ready.h"

static volatile int first_tag = 40;

KEEP static int receive(int *into, int source, int tag) {
  return 1 + MPI_Recv(into, 3, MPI_INT, source, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

KEEP static double solve(void) {
  double residual = 1, total;
  for (int sweep = 0; sweep < 1000; sweep++) {
    residual *= rank == 1 ? 0.25 : 0.5;
    MPI_Allreduce(&residual, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 1 && sweep == 1) puts("parting"), fflush(stdout);
    if (residual < 0.1) break; /* @converged */
  }
  MPI_Barrier(MPI_COMM_WORLD);
  return residual;
}

int main(int argc, char **argv) {
  int values[3] = {0};
  start(&argc, &argv);
  ready();
  if (rank == 1) receive(values, (rank + 1) % size, first_tag + rank);
  else if (getchar() != EOF) MPI_Send(values, 3, MPI_INT, 1, first_tag + 1, MPI_COMM_WORLD);
  printf("%g\n", solve());
  return MPI_Finalize();
}
