/* Stands in for what the mpiexec of PALS shows to debuggers: APID, then each rank's HOST and PID. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct {
  char *host, *program;
  int pid;
} *MPIR_proctable;
int MPIR_proctable_size;
char *totalview_jobid;

int main(int argc, char **argv) {
  totalview_jobid = argv[1];
  MPIR_proctable_size = argc / 2 - 1;
  MPIR_proctable = calloc(MPIR_proctable_size, sizeof *MPIR_proctable);
  for (int rank = 0; rank < MPIR_proctable_size; rank++) {
    MPIR_proctable[rank].host = argv[2 + 2 * rank];
    MPIR_proctable[rank].pid = atoi(argv[3 + 2 * rank]);
  }
  puts("listed");
  fflush(stdout);
  return pause();
}
