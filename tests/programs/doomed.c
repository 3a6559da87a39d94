/* doomed MODE [hold]: rank 1 ends the job in that way. With `hold`, all first wait for the file `go`. */
#include "ready.h"
#include <stdlib.h>
#include <string.h>

static const char *mode;
static int is(const char *name) { return !strcmp(mode, name); }
static void finalize(void) { MPI_Finalize(); }

KEEP static void exchange(int room) {
  int cells[8] = {0};
  if (rank == 0) MPI_Send(cells, 8, MPI_INT, 1, 7, MPI_COMM_WORLD);
  if (rank == 1) MPI_Recv(cells, room, MPI_INT, 0, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* @truncate */
  if (rank == 1 && is("peer")) MPI_Send(cells, 8, MPI_INT, size, 7, MPI_COMM_WORLD); /* @peer */
  if (rank == 1 && is("exit")) exit(3); /* @exit */
  STAY;
}

int main(int argc, char **argv) {
  mode = argv[1];
  start(&argc, &argv);
  ready();
  while (argc > 2 && access("go", F_OK)) usleep(10000);
  if (is("returns")) MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  exchange(is("truncate") || is("returns") ? 2 : 8);
  if (rank == 1 && is("return")) return 0;
  MPI_Barrier(MPI_COMM_WORLD);
  if (is("returns")) return atexit(finalize);
  MPI_Finalize();
  if (is("late")) {
    printf("finalized %d\n", rank);
    fflush(stdout);
    while (access("leave", F_OK)) usleep(10000);
  }
  return 0;
}
