/* uneven SECONDS: a healthy job in whose every step rank 1 works that long, and the others only
 * wait. No variable counts the steps. With -DPOLLS there is one step, which never ends, and rank 1
 * polls that often. With -DIN_CHILD, a child process does the work. */
#include "ready.h"
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

KEEP void work(double seconds) {
  for (double end = now() + seconds; now() < end;)
    for (volatile int cell = 0; cell < 100000; cell++)
      ;
}

int main(int argc, char **argv) {
  start(&argc, &argv);
  double seconds = atof(argv[1]);
  MPI_Barrier(MPI_COMM_WORLD);
  ready();
  for (;;) {
#ifdef IN_CHILD
    if (rank == 1 && fork() == 0)
      work(seconds), _exit(0);
    if (rank == 1)
      wait(NULL);
#else
    if (rank == 1)
      work(seconds);
#endif
#ifdef POLLS
    for (int found; rank == 1; work(seconds))
      MPI_Iprobe(0, 7, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    /* A barrier would send a message, and the poll that takes it in would be progress. */
    MPI_Recv(NULL, 0, MPI_INT, 1, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
#endif
    MPI_Barrier(MPI_COMM_WORLD);
  }
}
