/* A rank whose /proc/PID/environ lacks LD_PRELOAD, as that of any rank does before its exec.
   It dawdles before MPI_Init, where whyhang looks for ranks that the recorder has missed. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
  char *preloads = getenv("LD_PRELOAD");
  memset(preloads, ' ', strlen(preloads));
  sleep(1);
  MPI_Init(&argc, &argv);
  MPI_Finalize();
}
