// Rank 1 leaves the path of the others in the way that the argument names.
#include <mpi.h>

#include <csignal>
#include <string>

static int rank;

struct Solver {
  MPI_Comm comm;
  void solve();
};

// The ranks meet on the world after each round, whether they have reduced or not.
__attribute__((noinline)) void Solver::solve() {
  for (int round = 0; round < 8; round++) {
    volatile int cells = rank == 1 && round == 5 ? 0 : 10;
    if (cells > 0)  // skips on its own communicator
      MPI_Allreduce(MPI_IN_PLACE, &round, 1, MPI_INT, MPI_MAX, comm);
    MPI_Barrier(MPI_COMM_WORLD);
  }
}

__attribute__((noinline)) static void train(int batches) {
  double gradient = 0, loss = 0;
  for (int epoch = 0; epoch < 3; epoch++) {
    for (int batch = 0; batch < batches; batch++)  // has fewer batches
      MPI_Allreduce(MPI_IN_PLACE, &gradient, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &loss, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  }
}

static void checkpoint(int) { MPI_Barrier(MPI_COMM_WORLD); }

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  std::string mode = argv[1];
  Solver solver;
  MPI_Comm_dup(MPI_COMM_WORLD, &solver.comm);
  std::signal(SIGUSR1, checkpoint);
  if (mode == "method") solver.solve();
  if (mode == "handler" && rank == 1) std::raise(SIGUSR1);  // is interrupted
  train(mode == "epochs" && rank == 1 ? 9 : 10);
  return MPI_Finalize();
}
