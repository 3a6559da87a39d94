// Stands in for MPI. It runs each shape as rank 0 and as rank 1, and prints the stack of each call.
// With an argument, it stops for good in rank 1's last call of that shape.
#include <execinfo.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef EMULATED
#include "../../../../../tests/programs/show_registers.h"
#endif

int run_shape(int shape, int me);

static int stops;

static void stop_for_good(void) {
  char byte;
  printf("end\n");
  fflush(stdout);
  _exit(read(0, &byte, 1));
}

static void stop(void) {
#ifdef EMULATED
  fflush(stdout);
  raise(SIGUSR2);
#endif
  stop_for_good();
}

#define STUB(name, is_last)                                                                        \
  __attribute__((noinline)) int name(void) {                                                       \
    void *stack[64];                                                                               \
    int depth = backtrace(stack, 64);                                                              \
    printf("call %s", #name);                                                                      \
    while (--depth > 0) printf(" %lu", (unsigned long)stack[depth] - 1);                           \
    printf("\n");                                                                                  \
    if (is_last && stops) stop();                                                                  \
    return 0;                                                                                      \
  }

STUB(MPI_Allreduce, 0)
STUB(MPI_Bcast, 0)
STUB(MPI_Barrier, 1)
STUB(MPI_Send, 0)
STUB(MPI_Recv, 0)
STUB(mpi_allreduce_, 0)
STUB(mpi_bcast_, 0)
STUB(mpi_barrier_, 1)

double MPI_Wtime(void) { return 0; }

// Keeps a value from the optimiser.
int opaque(int value) { return value; }

// As a library without line information does.
void library_solve(int me) {
  if (me != 1) MPI_Allreduce();
  MPI_Bcast();
  opaque(0);
}

void library_norm(void) {
  MPI_Allreduce();
  opaque(0);
}

int main(int argc, char **argv) {
#ifdef EMULATED
  on_signal_show_registers_and(stop_for_good);
#endif
  for (int shape = 0;; shape++)
    for (int me = 0; me < 2; me++) {
      stops = argc > 1 && shape == atoi(argv[1]) && me == 1;
      printf("run\n");
      if (!run_shape(shape, me)) stop();
    }
}
