/* Rank 0 sends through a profiling tool, which changes the tag. Rank 1 exchanges with nobody and
   receives with wildcards, and a large count. Rank 2 probes on MPI_COMM_SELF. */
#include "ready.h"

int MPI_Ssend(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
  return PMPI_Ssend(data, count, type, to, tag + 100, comm);
}

static int (*volatile send)(const void *, int, MPI_Datatype, int, int, MPI_Comm) = MPI_Ssend;

int main(int argc, char **argv) {
  static short data[8];
  start(&argc, &argv);
  ready();
  if (rank == 0) send(data, 3, MPI_SHORT, 2, 7, MPI_COMM_WORLD);
  if (rank == 1)
    MPI_Sendrecv_c(data, 0, MPI_SHORT, MPI_PROC_NULL, 8, data + 1, (MPI_Count)1 << 32, MPI_SHORT, MPI_ANY_SOURCE,
                   MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (rank == 2) MPI_Probe(0, 9, MPI_COMM_SELF, MPI_STATUS_IGNORE);
  return 1;
}
