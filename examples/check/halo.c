/* It finishes, with the right answer. Build it with -DMENDED for the version without faults. */
#include <mpi.h>
#include <stdio.h>

#define CELLS 8

static void swap_halos(double *out, double *in, int left, int right) {
#ifdef MENDED
  MPI_Sendrecv(out, CELLS, MPI_DOUBLE, right, 0, in, CELLS, MPI_DOUBLE, left, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
#else
  MPI_Send(out, CELLS, MPI_DOUBLE, right, 0, MPI_COMM_WORLD);
  MPI_Recv(in, CELLS, MPI_DOUBLE, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
#endif
}

int main(int argc, char **argv) {
  int rank, size, steps = 100;
  double out[CELLS] = {1}, in[CELLS];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
#ifdef MENDED
  MPI_Bcast(&steps, 1, MPI_INT, 0, MPI_COMM_WORLD);
#else
  if (rank == 0)
    MPI_Bcast(&steps, 1, MPI_FLOAT, 0, MPI_COMM_WORLD);
  else
    MPI_Bcast(&steps, 1, MPI_INT, 0, MPI_COMM_WORLD);
#endif
  for (int step = 0; step < steps; step++)
    swap_halos(out, in, (rank + size - 1) % size, (rank + 1) % size);
  if (rank == 0) printf("%d steps done\n", steps);
  MPI_Finalize();
  return 0;
}
