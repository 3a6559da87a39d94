/* endings MODE: ways for a job to end in which no rank is held for a look. */
#include "ready.h"
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static int is(const char *mode, const char *name) { return strcmp(mode, name) == 0; }

int main(int argc, char **argv) {
  const char *mode = argv[1];
  int values[2] = {0};
  while (is(mode, "late") && access("go", F_OK) != 0)
    usleep(10000);
  start(&argc, &argv);
  ready();
  while (is(mode, "late") && access("stop", F_OK) != 0)
    usleep(10000);
  /* The watcher has long seen where the ranks are. */
  if (is(mode, "killed") && rank == 1)
    sleep(3), raise(SIGKILL);
  if (is(mode, "killed_at_once") && rank == 1)
    raise(SIGKILL);
  if (is(mode, "left"))
    MPI_Barrier(MPI_COMM_WORLD), _exit(0);
  if (is(mode, "truncated") && rank == 0)
    MPI_Send(values, 2, MPI_INT, 1, 0, MPI_COMM_WORLD);
  if (is(mode, "truncated") && rank == 1)
    MPI_Recv(values, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
  if (is(mode, "killed_late"))
    raise(SIGKILL);
  return is(mode, "status_3") && rank == 1 ? 3 : 0;
}
