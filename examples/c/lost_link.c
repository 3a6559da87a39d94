/* A correct program whose network fails: rank 0 begins to drop all that arrives over TCP. Run it
   with `--mca btl self,tcp` for Open MPI, or UCX_TLS=tcp MPIR_CVAR_NOLOCAL=1 for MPICH. */
#include <linux/filter.h>
#include <mpi.h>
#include <sys/socket.h>

static void cut_connections(void) {
  struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
  struct sock_fprog filter = {1, &drop};
  for (int file = 3; file < 1024; file++) {
    struct sockaddr peer;
    socklen_t length = sizeof peer;
    if (getpeername(file, &peer, &length) == 0 && peer.sa_family != AF_UNIX)
      setsockopt(file, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter);
  }
}

static void ask(int step) {
  MPI_Send(&step, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
  MPI_Recv(&step, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* hangs here */
}

static void answer(int step) {
  MPI_Recv(&step, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Ssend(&step, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int step = 0; step < 10; step++) {
    if (rank == 0 && step == 9)
      cut_connections();
    if (rank < 2)
      (rank == 0 ? ask : answer)(step);
  }
  MPI_Finalize();
  return 0;
}
