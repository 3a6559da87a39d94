/* One rank finds its table stale and reloads it with a broadcast that was meant for all ranks.
   The others go on to the next reduction. Run it on 3 ranks or more. */
#include <mpi.h>
#include <stdio.h>

enum { ROWS = 64 };
static double table[ROWS];

static int table_is_stale(int rank, int iteration) { return rank == 2 && iteration == 40; }

static void reload_table(MPI_Comm comm) {
  MPI_Bcast(table, ROWS, MPI_DOUBLE, 0, comm); /* hangs here */
}

static double residual(MPI_Comm comm) {
  double local = table[0], total;
  MPI_Allreduce(&local, &total, 1, MPI_DOUBLE, MPI_SUM, comm);
  return total;
}

static double step(MPI_Comm comm, int rank, int iteration) {
  if (table_is_stale(rank, iteration))
    reload_table(comm);
  return residual(comm);
}

int main(int argc, char **argv) {
  int rank;
  double error = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int iteration = 0; iteration < 100; iteration++)
    error = step(MPI_COMM_WORLD, rank, iteration);
  if (rank == 0)
    printf("residual %g\n", error);
  MPI_Finalize();
  return 0;
}
