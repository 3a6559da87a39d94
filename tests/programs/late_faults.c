/* late_faults MODE: three ranks that hang in a way that the arguments of their calls show. */
#include "ready.h"
#include <string.h>

#define WORLD MPI_COMM_WORLD
enum { LONG = 1 << 22 };
static int numbers[LONG];
/* In memory, since a closed library's own copies of its arguments are not read. */
static volatile int root;
static MPI_Comm volatile chosen;

KEEP static void receive(int from, int tag, MPI_Comm comm) {
  MPI_Recv(numbers, LONG, MPI_INT, from, tag, comm, MPI_STATUS_IGNORE);
  STAY;
}

int main(int argc, char **argv) {
  MPI_Comm copy;
  start(&argc, &argv);
  MPI_Comm_dup(WORLD, &copy);
  MPI_Comm_set_name(copy, "copy");
  MPI_Barrier(WORLD);
  root = rank == 2 ? 0 : 2;
  chosen = rank == 2 ? copy : WORLD;
  const char *mode = argv[1];
  ready();
  if (!strcmp(mode, "receives") && rank < 2)
    receive(1 - rank, 7, WORLD);
  if (!strcmp(mode, "sends"))
    MPI_Send(numbers, LONG, MPI_INT, (rank + 1) % size, 7, WORLD);
  if (!strcmp(mode, "probes"))
    MPI_Probe((rank + 1) % size, 7, WORLD, MPI_STATUS_IGNORE);
  if (!strcmp(mode, "tag") && rank == 0)
    receive(1, 7, WORLD);
  if (!strcmp(mode, "tag") && rank == 1)
    MPI_Ssend(numbers, 1, MPI_INT, 0, 8, WORLD);
  if (!strcmp(mode, "root"))
    MPI_Bcast(numbers, 1, MPI_INT, root, WORLD);
  if (!strcmp(mode, "communicator"))
    MPI_Barrier(chosen);
  if (!strcmp(mode, "leaver") && rank < 2)
    receive(rank + 1, 7, WORLD);
  if (strcmp(mode, "leaver"))
    MPI_Barrier(WORLD);
  MPI_Finalize();
  return 0;
}
