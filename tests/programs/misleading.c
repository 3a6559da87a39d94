/* Jobs in which the rank that stands out, or the call that hangs, is not the one at fault. */
#include <string.h>

#include "ready.h"

#define CELLS 20000

static void gather(int everywhere) {
  int all[8];
  MPI_Request request;
  if (everywhere)
    MPI_Iallgather(&rank, 1, MPI_INT, all, 1, MPI_INT, MPI_COMM_WORLD, &request);
  else
    MPI_Igather(&rank, 1, MPI_INT, all, 1, MPI_INT, 0, MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* One rank's first call pairs off with another call, and completes. */
static void swapped(void) {
  gather(rank != 0);
  gather(rank == 0);
}

/* The last rank expects an item that rank 0 does not send. */
static void counts(void) {
  int given[8], taken[8], places[8], out[8] = {0}, in[8];
  for (int peer = 0; peer < size; peer++)
    given[peer] = taken[peer] = 1, places[peer] = peer;
  if (rank == 0)
    given[size - 1] = 0;
  MPI_Alltoallv(out, given, places, MPI_INT, in, taken, places, MPI_INT, MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_WORLD);
}

/* Ranks 0 and 1 each poll for the other. With two requests, the second is a null one. */
static void poll_each_other(int count) {
  int value, done[2] = {0};
  MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  if (rank < 2)
    MPI_Irecv(&value, 1, MPI_INT, 1 - rank, 4, MPI_COMM_WORLD, &requests[0]);
  while (!done[0])
    for (int index = 0; index < count; index++)
      MPI_Test(&requests[index], &done[index], MPI_STATUS_IGNORE);
  MPI_Barrier(MPI_COMM_WORLD);
}

static void probe_each_other(void) {
  for (int found = rank > 1; !found;)
    MPI_Iprobe(1 - rank, 4, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
  MPI_Barrier(MPI_COMM_WORLD);
}

/* Rank 1 never marks its partition as ready. Rank 0 has no part in it. */
static void partitioned(void) {
#if MPI_VERSION >= 4
  int face = 0;
  MPI_Request request;
  if (rank == 0)
    return;
  if (rank == 1)
    MPI_Psend_init(&face, 1, 1, MPI_INT, 2, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
  else
    MPI_Precv_init(&face, 1, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
  MPI_Start(&request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
#endif
}

/* A correct solver: halos of two sizes round a ring, and a reduction after each. */
static void solve(void) {
  static double out[2][CELLS], in[2][CELLS];
  int peers[2] = {(rank + 1) % size, (rank + size - 1) % size};
  for (long step = 0;; step++) {
    MPI_Request requests[4];
    MPI_Status statuses[4];
    for (int side = 0; side < 2; side++) {
      int cells = side == step % 2 ? CELLS : 1;
      MPI_Request *pair = &requests[2 * side];
      MPI_Irecv(in[side], cells, MPI_DOUBLE, peers[1 - side], side, MPI_COMM_WORLD, &pair[0]);
      MPI_Isend(out[side], cells, MPI_DOUBLE, peers[side], side, MPI_COMM_WORLD, &pair[1]);
    }
    MPI_Waitall(4, requests, statuses);
    MPI_Allreduce(MPI_IN_PLACE, out[0], 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  }
}

/* Rank 1 claims a message and never receives it. */
static void claimed(void) {
  MPI_Message message;
  if (rank == 0)
    MPI_Ssend(&size, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
  else
    MPI_Mprobe(0, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
  MPI_Barrier(MPI_COMM_WORLD);
}

static void extra_persistent_collective(void) {
  MPI_Request request;
#if MPI_VERSION >= 4
  if (rank == 1)
    MPI_Barrier_init(MPI_COMM_WORLD, MPI_INFO_NULL, &request);
#endif
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Each exposes its window, and none accesses another's. */
static void epochs(void) {
  MPI_Win window;
  MPI_Group all, other;
  MPI_Win_create(&size, sizeof size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Win_get_group(window, &all);
  MPI_Group_excl(all, 1, &rank, &other);
  MPI_Win_post(other, 0, window);
  MPI_Win_wait(window);
}

int main(int argc, char **argv) {
  start(&argc, &argv);
  ready();
  if (!strcmp(argv[1], "swapped"))
    swapped();
  else if (!strcmp(argv[1], "counts"))
    counts();
  else if (!strcmp(argv[1], "tests"))
    poll_each_other(1);
  else if (!strcmp(argv[1], "tests_two"))
    poll_each_other(2);
  else if (!strcmp(argv[1], "probes"))
    probe_each_other();
  else if (!strcmp(argv[1], "claimed"))
    claimed();
  else if (!strcmp(argv[1], "persistent"))
    extra_persistent_collective();
  else if (!strcmp(argv[1], "epochs"))
    epochs();
  else if (!strcmp(argv[1], "partitioned"))
    partitioned();
  else
    solve();
  MPI_Finalize();
  return 0;
}
