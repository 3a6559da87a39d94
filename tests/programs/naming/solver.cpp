// A library in which rank 1 never arrives, with the glue that bindings put above such a one.
// With -DDRIVER, this is the program that calls it.
extern "C" void run_solver();

#ifdef DRIVER
int main() { run_solver(); }
#else
#include <functional>

#include "ready.h"

extern "C" {
KEEP void spread_on_grid() {
  for (;;) pause();
}

KEEP void sum_forces() {
  MPI_Barrier(MPI_COMM_WORLD);
  STAY;
}

KEEP void run_solver() {
  start(nullptr, nullptr);
  ready();
  std::function<void()> step = rank == 1 ? spread_on_grid : sum_forces;
  asm volatile("" : : "r"(&step) : "memory");
  step();
  STAY;
}
}
#endif
