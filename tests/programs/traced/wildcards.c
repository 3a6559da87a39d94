/* Rank 0 prints the world ranks that each kind of wildcard has matched. All messages are there. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
  int rank, from[5], found = 0;
  MPI_Comm reversed;
  MPI_Request requests[4];
  MPI_Status status;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
  if (rank > 0) {
    for (int index = 0; index < 4; index++)
      MPI_Isend(&rank, 1, MPI_INT, 2, 0, reversed, &requests[index]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
  } else {
    MPI_Recv(&from[0], 1, MPI_INT, MPI_ANY_SOURCE, 0, reversed, MPI_STATUS_IGNORE);
    MPI_Iprobe(MPI_ANY_SOURCE, 1, reversed, &found, &status);
    while (!found)
      MPI_Iprobe(MPI_ANY_SOURCE, 0, reversed, &found, &status);
    from[1] = 2 - status.MPI_SOURCE;
    MPI_Irecv(&from[2], 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, reversed, &requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Sendrecv(&rank, 1, MPI_INT, MPI_PROC_NULL, 0, &from[3], 1, MPI_INT, MPI_ANY_SOURCE, 0, reversed, &status);
    for (int left = 5; left > 0; left--)
      MPI_Recv(&from[4], 1, MPI_INT, MPI_ANY_SOURCE, 0, reversed, MPI_STATUS_IGNORE);
    printf("%d %d %d %d\n", from[0], from[1], from[2], from[3]);
  }
  MPI_Finalize();
}
