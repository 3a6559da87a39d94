/* With LIBRARY, a sum that is made of messages and a broadcast. Else a program that skips it. */
#include "ready.h"

int library_sum(int own);

#ifdef LIBRARY
int library_sum(int own) {
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (rank > 0)
    MPI_Send(&own, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
  for (int peer = 1, theirs; rank == 0 && peer < size; peer++, own += theirs)
    MPI_Recv(&theirs, 1, MPI_INT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Bcast(&own, 1, MPI_INT, 0, MPI_COMM_WORLD);
  return own;
}
#else
int main(int argc, char **argv) {
  MPI_Comm output;
  start(&argc, &argv);
  MPI_Comm_dup(MPI_COMM_WORLD, &output);
  ready();
  if (rank != 1)
    library_sum(rank);
  MPI_Barrier(output);
  MPI_Finalize();
  return 0;
}
#endif
