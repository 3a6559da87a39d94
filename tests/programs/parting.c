/* Rank 1 leaves the path of the others in the way that the argument names. */
#include <string.h>

#include "ready.h"

struct solver {
  double residual, tolerance;
};

int limit = 3;

KEEP static void measure(int step) {
  int load = rank == 1 && step == 4 ? 9 : 1, most;
  if (load > limit) return; /* @skip */
  MPI_Allreduce(&load, &most, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
}

KEEP static void skip(void) {
  for (int step = 0; step < 8; step++) {
    int mine = step, all;
    measure(step);
    MPI_Allreduce(&mine, &all, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  STAY;
}

KEEP void converge(struct solver *solver) {
  double sum;
  int round = 0;
  while (solver->residual > solver->tolerance) { /* @converge */
    solver->residual *= rank == 1 ? 0.25 : 0.5;
    if (++round == 3) ready();
    MPI_Allreduce(&solver->residual, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  printf("%g after %d rounds\n", solver->residual, round);
}

int main(int argc, char **argv) {
  struct solver solver = {1, 0.02};
  start(&argc, &argv);
  if (strcmp(argv[1], "skip") == 0) skip();
  else converge(&solver);
  return MPI_Finalize();
}
