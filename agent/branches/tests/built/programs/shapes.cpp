// In each shape, rank 1 leaves the path of rank 0 at the line that says so, with the kind of branch.
#include <vector>

extern "C" {
int MPI_Allreduce(void *), MPI_Bcast(void *), MPI_Barrier(void *), opaque(int);
}

#define APART __attribute__((noinline))

namespace flow {
struct Mesh {
  std::vector<int> cells;
  int owner;

  explicit Mesh(int me) : cells(opaque(me == 1 ? 0 : 3)), owner{me} {}

  APART void balance() {
    if (cells.empty()) // Condition
      return;
    MPI_Allreduce(cells.data());
    opaque(owner);
  }
};
} // namespace flow

APART static void in_a_method(int me) {
  flow::Mesh mesh(me);
  MPI_Bcast(&mesh);
  mesh.balance();
  MPI_Barrier(&mesh);
}

APART static void over_a_range(int me) {
  std::vector<int> blocks(opaque(3 - me));
  for (int &block : blocks) // LoopExit
    MPI_Allreduce(&block);
  MPI_Barrier(&blocks);
}

APART static void advance(int me) {
  if (opaque(me) == 1) // Condition
    throw 1;
  MPI_Allreduce(&me);
}

APART static void caught(int me) {
  try {
    MPI_Bcast(0);
    advance(me);
  } catch (int) {
    opaque(2);
  }
  MPI_Barrier(&me);
}

template <class Work> APART static void twice(Work work) {
  work(0);
  work(1);
}

APART static void in_a_lambda(int me) {
  twice([&](int round) {
    MPI_Bcast(&round);
    if (opaque(round * me) != 1) { // Condition
      MPI_Allreduce(&round);
    }
  });
  MPI_Barrier(&me);
}

template <class T> static bool is_small(T value) { return value < 2; }

APART static void by_a_helper(int me) {
  for (int left = opaque(6);; left -= 1 + me) {
    MPI_Allreduce(0);
    if (is_small<int>(left)) break; // LoopExit
  }
  MPI_Barrier(&me);
}

APART static void check(int density) {
  if (density < 0) // Condition
    throw density;
}

APART static void thrown_by_a_helper(int me) {
  for (int step = 0, steps = opaque(3); step < steps; step++) {
    try {
      check(opaque(1 - me * step));
      MPI_Allreduce(&step);
    } catch (int) {
      opaque(3);
    }
  }
  MPI_Barrier(&me);
}

extern "C" int run_shape(int shape, int me) {
  switch (shape) {
  case 0: in_a_method(me); break;
  case 1: over_a_range(me); break;
  case 2: caught(me); break;
  case 3: in_a_lambda(me); break;
  case 4: by_a_helper(me); break;
  case 5: thrown_by_a_helper(me); break;
  default: return 0;
  }
  return 1;
}
