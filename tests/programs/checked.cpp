// It relies on buffering, below a template of the standard library.
#include <mpi.h>

#include <algorithm>
#include <vector>

int main(int argc, char **argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  std::vector<int> cells(argc + 2);
  std::for_each(cells.begin(), cells.end(), [rank](int &cell) {
    MPI_Send(&cell, 1, MPI_INT, rank ^ 1, 0, MPI_COMM_WORLD); // @cycle
    MPI_Recv(&cell, 1, MPI_INT, rank ^ 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  });
  MPI_Finalize();
}
