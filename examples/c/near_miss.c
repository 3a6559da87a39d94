/* Rank 1 sends its result on the solver's communicator, and rank 0 waits for it on the world. */
#include <mpi.h>

static void gather_result(int rank, int size) {
  MPI_Comm solver;
  MPI_Request request;
  MPI_Comm_dup(MPI_COMM_WORLD, &solver);
  MPI_Comm_set_name(solver, "solver");
  if (rank == 1)
    MPI_Send(&size, 1, MPI_INT, 0, 7, solver);
  if (rank == 0) {
    MPI_Irecv(&size, 1, MPI_INT, 1, 7, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE); /* hangs here */
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  gather_result(rank, size);
  MPI_Finalize();
  return 0;
}
