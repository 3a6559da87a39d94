/* killed MODE: rank 1 ends without a word. */
#include "ready.h"
#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK = 8 << 20 };
static char *volatile block;

int main(int argc, char **argv) {
  const char *mode = argv[1];
  start(&argc, &argv);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Bcast(&size, 1, MPI_INT, 0, MPI_COMM_WORLD); /* @last */
  if (rank == 1 && strcmp(mode, "grows") == 0) {
    for (int count = 0; count < 16; count++) {
      block = malloc(BLOCK);
      memset(block, 1, BLOCK);
      usleep(100000);
    }
    raise(SIGKILL);
  }
  if (rank == 1 && strcmp(mode, "_exit") == 0)
    _exit(3); /* @exit */
  if (rank == 1)
    raise(atoi(mode));
  MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Finalize();
}
