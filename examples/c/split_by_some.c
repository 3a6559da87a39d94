/* Only the workers call MPI_Comm_split, though the manager, rank 0, must call it too. */
#include <mpi.h>

static void form_team(int rank, int size) {
  MPI_Comm team;
  if (rank == 0) {
    MPI_Recv(&size, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* hangs here */
    return;
  }
  MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &team);
  if (rank == 1)
    MPI_Send(&size, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  form_team(rank, size);
  MPI_Finalize();
  return 0;
}
