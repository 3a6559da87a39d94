/* Rank 1 of 3 keeps locks and requests while the others wait for it. */
#include "ready.h"
#include <string.h>

static int cells[4], spare[4];

static void hoard(MPI_Comm comm, MPI_Win window) {
  MPI_Request requests[3];
  if (rank == 1) {
    MPI_Win_lock(MPI_LOCK_SHARED, 2, 0, window); /* locked */
    for (int peer = 0; peer < 2; peer++)
      MPI_Irecv(&spare[peer], 1, MPI_INT, 2 * peer, 3, comm, &requests[peer]); /* received */
    MPI_Ibarrier(comm, &requests[2]); /* begun */
    for (;;)
      pause();
  }
  MPI_Recv(spare, 1, MPI_INT, 1, 6, comm, MPI_STATUS_IGNORE);
}

static void forget_unlock(MPI_Win window) {
  MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window); /* forgotten */
  MPI_Put(spare, 1, MPI_INT, 0, rank, 1, MPI_INT, window);
  MPI_Win_flush(0, window);
  if (rank != 1)
    MPI_Win_unlock(0, window);
  MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
  MPI_Comm comm, other;
  MPI_Win window;
  start(&argc, &argv);
  MPI_Comm_dup(MPI_COMM_WORLD, &other);
  MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &comm); /* split */
  MPI_Win_create(cells, sizeof cells, sizeof(int), MPI_INFO_NULL, comm, &window); /* created */
  ready();
  if (!strcmp(argv[1], "hoard"))
    hoard(comm, window);
  else
    forget_unlock(window);
  return MPI_Finalize();
}
