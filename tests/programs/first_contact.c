/* first_contact ROUNDS: once the file "go" is there, two ranks each send and then receive, which
   MPI's buffering lets them do. */
#include "ready.h"
#include <stdlib.h>

int main(int argc, char **argv) {
  static char out[2048], in[2048];
  start(&argc, &argv);
  ready();
  /* This is progress, and needs no connection. */
  while (access("go", F_OK) != 0)
    usleep(1000), MPI_Barrier(MPI_COMM_SELF);
  for (int round = 0; round < atoi(argv[1]); round++) {
    MPI_Send(out, sizeof out, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD);
    MPI_Recv(in, sizeof in, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    usleep(1000);
  }
  return MPI_Finalize();
}
