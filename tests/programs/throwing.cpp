/* throwing MODE: rank 1 throws in the third step, unless MODE is "routine". */
#include "ready.h"
#include <exception>
#include <stdexcept>
#include <string>
#include <vector>

static std::string mode;

struct Tagged {
  virtual ~Tagged() {}
  int tag = 0;
};

struct MeshError : Tagged, virtual std::exception {
  std::string text = "cell 12 is inside out";
  const char *what() const noexcept override { return text.c_str(); }
};

struct Report {
  KEEP ~Report() {
    MPI_Barrier(MPI_COMM_WORLD);
    STAY;
  }
};

KEEP static int fail(int step) {
  std::vector<int> cells(step);
  if (mode == "bounds")
    return cells.at(7); // @bounds
  if (mode == "own")
    throw MeshError(); // @own
  if (mode == "text")
    throw "no such boundary"; // @text
  throw std::domain_error("the pressure is negative"); // @standard
}

KEEP static void solve() {
  for (int step = 0, sum; step < 5; step++) {
    if (rank == 1 && step == 2 && mode != "routine")
      fail(step);
    MPI_Allreduce(&step, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  }
}

KEEP static void solve_with_report() {
  Report report;
  solve();
}

int main(int argc, char **argv) {
  mode = argv[1];
  start(&argc, &argv);
  ready();
  /* These are over, and more than the recorder keeps. */
  for (int turn = 0; turn < (argc > 2 ? std::stoi(argv[2]) : 40); turn++) {
    try {
      throw std::runtime_error("everyday");
    } catch (const std::exception &) {
    }
  }
  if (mode == "uncaught")
    solve();
  try {
    mode == "unwinding" || mode == "own" || mode == "routine" ? solve_with_report() : solve();
  } catch (const std::out_of_range &) {
    MPI_Abort(MPI_COMM_WORLD, 4);
  } catch (const char *) {
    MPI_Barrier(MPI_COMM_WORLD);
  } catch (...) {
  }
  return MPI_Finalize();
}
