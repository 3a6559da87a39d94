/* A correct program whose network fails: rank 0 swaps its TCP connections for dead ones. Run it
   over TCP, with `--mca btl self,tcp` for Open MPI or UCX_TLS=tcp MPIR_CVAR_NOLOCAL=1 for MPICH. */
#include <mpi.h>
#include <sys/socket.h>
#include <unistd.h>

static void cut_connections(void) {
  int dead[2];
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, dead);
  for (int file = 3; file < dead[0]; file++) {
    struct sockaddr peer;
    socklen_t length = sizeof peer;
    /* The copy keeps the other end from seeing it close. */
    if (getpeername(file, &peer, &length) == 0 && peer.sa_family != AF_UNIX && dup(file) >= 0)
      dup2(dead[0], file);
  }
}

static void reduce_twice(int rank, int size) {
  for (int step = 0; step < 2; step++) {
    if (step == 1 && rank == 0)
      cut_connections();
    MPI_Allreduce(MPI_IN_PLACE, &size, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD); /* hangs here */
  }
}

int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  reduce_twice(rank, size);
  MPI_Finalize();
  return 0;
}
