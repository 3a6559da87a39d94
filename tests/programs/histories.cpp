// Makes a reduction in a thread, by way of the standard library, and lets both ranks wait.
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <functional>
#include <thread>

template <class T> __attribute__((noinline)) T product(T value) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_PROD, MPI_COMM_WORLD); // @reduce
  return value;
}

int main(int argc, char **argv) {
  int rank, value;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &value);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  std::function<void()> work = [&] { value = product(value); }; // @lambda
  std::thread(work).join();
  MPI_Recv(&value, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return MPI_Finalize();
}
