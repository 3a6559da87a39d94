/* failing MODE: rank 1 fails, or handles a fault itself, while the others wait in a barrier. */
#define _GNU_SOURCE
#include "ready.h"
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static volatile char *guarded;

/* As a garbage collector does: it deals with its own faults, and gives up on others. */
static void on_fault(int number, siginfo_t *info, void *context) {
  if (info->si_addr == guarded)
    mprotect((void *)guarded, 4096, PROT_READ | PROT_WRITE);
  else
    signal(number, SIG_DFL);
}

KEEP int overflow(int depth) {
  volatile char frame[4096] = {depth};
  return overflow(depth + 1) + frame[0];
}

int main(int argc, char **argv) {
  const char *mode = argv[1];
  guarded = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (strstr(mode, "own_handler"))
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
  start(&argc, &argv);
  ready();
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 1) {
    if (strstr(mode, "own_handler"))
      *guarded = 1;
    if (strstr(mode, "segv"))
      *(volatile int *)(long)(16 * rank) = 1; /* @segv */
    if (strstr(mode, "trap"))
      __builtin_trap(); /* @trap */
    if (strstr(mode, "assert"))
      abort(); /* @assert */
    if (strstr(mode, "mpi_abort"))
      MPI_Abort(MPI_COMM_WORLD, 42); /* @mpi_abort */
    if (strstr(mode, "exit"))
      exit(3); /* @exit */
    if (strstr(mode, "return"))
      return 3;
    if (strstr(mode, "overflow"))
      overflow(0);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
  return 0;
}
