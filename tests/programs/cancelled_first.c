/* Rank 0 cancels the first of three sends. Its second is received, and it waits for that and for
   rank 2, which sends once the file "go" is there. */
#include <mpi.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

int main(int argc, char **argv) {
  int rank, token;
  MPI_Request first, last, awaited[2];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  if (rank == 0) {
    MPI_Issend(&rank, 1, MPI_INT, 1, 0, WORLD, &first);
    MPI_Issend(&rank, 1, MPI_INT, 1, 0, WORLD, &awaited[0]);
    MPI_Cancel(&first), MPI_Wait(&first, IGNORE);
    MPI_Isend(&rank, 1, MPI_INT, 1, 0, WORLD, &last);
  }
  MPI_Barrier(WORLD);
  if (rank == 0) {
    MPI_Irecv(&token, 1, MPI_INT, 2, 0, WORLD, &awaited[1]);
    MPI_Waitall(2, awaited, MPI_STATUSES_IGNORE);
    MPI_Send(&rank, 1, MPI_INT, 1, 1, WORLD), MPI_Wait(&last, IGNORE);
  } else if (rank == 1) {
    for (int i = 0; i < 3; i++)
      MPI_Recv(&token, 1, MPI_INT, 0, i % 2, WORLD, IGNORE);
  } else {
    while (access("go", F_OK) != 0)
      usleep(1000);
    MPI_Send(&rank, 1, MPI_INT, 0, 0, WORLD);
  }
  return MPI_Finalize();
}
