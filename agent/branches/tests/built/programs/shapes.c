// In each shape, rank 1 leaves the path of rank 0 at the line that says so, with the kind of branch.
#include <stdlib.h>

int MPI_Allreduce(void *), MPI_Bcast(void *), MPI_Barrier(void *), opaque(int);
void library_solve(int), library_norm(void);

#define APART __attribute__((noinline))
#define STEPS 6
#define CHECK(call) do { int code = (call); if (code) return code; } while (0)
#define GIVE_UP_IF(condition) if (condition) return

struct grid { int n; double *cells; };
int limit = 5;

APART static double sweep(int me, int step, double dt) {
  double speed = me == 1 && step == 3 ? 50 : 1;
  if (speed * dt > 1) goto done; // Condition
  MPI_Allreduce(&speed);
done:
  return speed;
}

APART static void in_a_callee(int me) {
  for (int step = 0; step < STEPS; step++) {
    double sum = sweep(me, step, 0.1);
    MPI_Bcast(&sum);
  }
  MPI_Barrier(0);
}

APART static void own_residual(int me) {
  double residual = opaque(1), tolerance = opaque(1) * 1e-3;
  int rounds = 0;
  while (residual > tolerance) { // LoopExit
    residual *= me == 1 ? 0.1 : 0.3;
    MPI_Allreduce(&residual);
    rounds++;
  }
  MPI_Barrier(&rounds);
  opaque(rounds + tolerance);
}

APART static void with_a_flag(int me) {
  for (int step = 0; step < STEPS; step++) {
    int skip = 0;
    if (me == 1 && step == 2) skip = 1;
    if (skip) continue; // Condition
    MPI_Allreduce(&me);
  }
  MPI_Barrier(0);
}

APART static void converged(int me) {
  for (int it = 0; it < 100; it++) {
    MPI_Allreduce(0);
    if (me == 0) opaque(it);
    if (opaque(it) > 1 && // LoopExit
        opaque(me) == 1)
      break;
  }
  MPI_Barrier(0);
}

APART static void longer_loop(int me) {
  struct grid grid = {opaque(3 + me), 0};
  MPI_Bcast(&grid);
  for (int i = 0; i < grid.n; i++) // LoopRepeat
    MPI_Allreduce(&grid);
  MPI_Barrier(0);
}

APART static void do_while(int me) {
  int left = opaque(4 - me);
  do {
    MPI_Allreduce(0);
    left -= opaque(1);
  } while (left > 0); // LoopExit
  MPI_Barrier(0);
}

APART static void by_case(int me) {
  MPI_Bcast(0);
  switch (opaque(me)) { // Condition
  case 0: MPI_Allreduce(0); break;
  case 1: opaque(11); break;
  case 2: opaque(opaque(12)); break;
  case 3: opaque(13 + opaque(1)); /* falls through */
  case 4: opaque(14 * opaque(2)); break;
  case 5: abort();
  default: opaque(15);
  }
  MPI_Barrier(0);
}

APART static void write_part(int count) {
  if (count == 0) return; // Condition
  MPI_Allreduce(0);
}

APART static void before_a_tail_call(int me) {
  MPI_Bcast(0);
  write_part(opaque(1 - me));
  MPI_Barrier(0);
}

static inline void reduce(int me) {
  MPI_Allreduce(&me);
}

APART static void added_call(int me) {
  for (int step = 0; step < limit; step++) {
    MPI_Bcast(&me);
    if (opaque(step) < 0) abort();
    if (opaque(me * step) == 2) // Condition
      reduce(me);
    MPI_Allreduce(0);
  }
  MPI_Barrier(0);
}

APART static int may_fail(int me) {
  CHECK(MPI_Bcast(0));
  CHECK(opaque(0));
  if (opaque(me) == 1) { // Condition
    opaque(7);
    return 1;
  }
  CHECK(MPI_Allreduce(0));
  return 0;
}

APART static void error_path(int me) {
  may_fail(me);
  MPI_Barrier(0);
}

APART static void hidden(int me) {
  GIVE_UP_IF(opaque(me)); // Condition
  MPI_Allreduce(&me);
}

APART static void in_a_macro(int me) {
  hidden(me);
  MPI_Barrier(0);
}

APART static void either(int me) {
  MPI_Bcast(0);
#ifdef NEVER_DEFINED
  if (me > 5) {
#else
  if (me < 0) {
#endif
    exit(1);
  } else if (opaque(me) == 0) { // Condition
    MPI_Allreduce(0);
    MPI_Bcast(&me);
  } else {
    MPI_Bcast(&me);
    MPI_Allreduce(0);
  }
  MPI_Barrier(0);
}

APART static void merged_calls(int me) {
  for (int i = 0; i < 4; i++) {
    MPI_Allreduce(0);
    if (opaque(me * i) == 2) { // LoopExit
      MPI_Barrier(0);
      return;
    }
  }
  MPI_Barrier(0);
}

APART static void above_a_library(int me) {
  for (int i = 0; i < 3; i++) {
    MPI_Bcast(0);
    if (me != 1) // Condition
      library_norm();
  }
  MPI_Barrier(0);
}

APART static void within_a_library(int me) {
  if (opaque(1)) library_solve(me); // None
  MPI_Barrier(0);
}

int run_shape(int shape, int me) {
  switch (shape) {
  case 0: in_a_callee(me); break;
  case 1: own_residual(me); break;
  case 2: with_a_flag(me); break;
  case 3: converged(me); break;
  case 4: longer_loop(me); break;
  case 5: do_while(me); break;
  case 6: by_case(me); break;
  case 7: before_a_tail_call(me); break;
  case 8: added_call(me); break;
  case 9: error_path(me); break;
  case 10: in_a_macro(me); break;
  case 11: either(me); break;
  case 12: merged_calls(me); break;
  case 13: above_a_library(me); break;
  case 14: within_a_library(me); break;
  default: return 0;
  }
  return 1;
}
