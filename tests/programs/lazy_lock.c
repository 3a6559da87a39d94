/* Rank 0 has a lock, and takes seconds to move its data under it. Rank 1 asks for the same lock,
   which MPI_Win_lock may return without, and waits for rank 0. */
#include <mpi.h>
#include <stdlib.h>

enum { LENGTH = 1 << 24, GETS = 32 };

int main(int argc, char **argv) {
  int rank, token = 0;
  char *exposed = calloc(2, LENGTH), *copies = calloc(GETS, LENGTH);
  MPI_Win window;
  MPI_Datatype strided;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Type_vector(LENGTH, 1, 2, MPI_CHAR, &strided);
  MPI_Type_commit(&strided);
  MPI_Win_create(exposed, 2 * LENGTH, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  if (rank == 0) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, window);
    MPI_Get(copies, 1, MPI_CHAR, 2, 0, 1, MPI_CHAR, window);
    MPI_Win_flush(2, window);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) {
    for (long i = 0; i < GETS; i++)
      MPI_Get(copies + i * LENGTH, LENGTH, MPI_CHAR, 2, 0, 1, strided, window);
    MPI_Win_unlock(2, window);
    MPI_Send(&token, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
  } else if (rank == 1) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, window);
    MPI_Recv(&token, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Win_unlock(2, window);
  }
  MPI_Win_free(&window);
  return MPI_Finalize();
}
