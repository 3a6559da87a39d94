/* A rank that sleeps, so that hundreds can share two cores. It has MPI loaded, and never starts it. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
  int has_started;
  MPI_Initialized(&has_started);
  puts("ready");
  fflush(stdout);
  pause();
  return has_started;
}
