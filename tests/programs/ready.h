#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))
/* After a call, this keeps the compiler from making it a jump. */
#define STAY __asm__ volatile("")

static int rank, size;

static inline void start(int *argc, char ***argv) {
  int provided;
  MPI_Init_thread(argc, argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
}

static inline void ready(void) {
  printf("ready %d %d\n", rank, getpid());
  fflush(stdout);
}
