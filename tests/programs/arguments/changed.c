/* Rank 0 blocks in a send with the tag 7. Meanwhile the variable that held the tag is changed: by a
   thread that then ends, by a worker of OpenMP, or by the receiving half of the same call. */
#include <pthread.h>

#include "ready.h"

#define LONG 1000000

int tag = 7;
static int data[LONG], asks;

/* Rank 1 answers once it has seen the send. */
static void *change(void *unused) {
  MPI_Recv(&asks, 1, MPI_INT, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  tag = 9;
  puts("changed");
  fflush(stdout);
  return unused;
}

KEEP static void block(void) {
  MPI_Ssend(data, 1, MPI_INT, 1, tag, MPI_COMM_WORLD);
  STAY;
}

int main(int argc, char **argv) {
  int provided, new_tag = 9;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 1) {
    MPI_Probe(0, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Ssend(&new_tag, 1, MPI_INT, 0, 1, MPI_COMM_WORLD);
#if !defined THREAD && !defined _OPENMP
    puts("changed");
    fflush(stdout);
#endif
    pause();
  }
#if defined THREAD
  pthread_t thread;
  pthread_create(&thread, NULL, change, NULL);
  block();
#elif defined _OPENMP
#pragma omp parallel num_threads(2)
  {
#pragma omp master
    block();
#pragma omp single nowait
    change(NULL);
  }
#else
  MPI_Sendrecv(data, LONG, MPI_INT, 1, tag, &tag, 1, MPI_INT, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
#endif
  return 1;
}
