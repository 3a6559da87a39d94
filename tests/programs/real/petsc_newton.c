// Damped iterations on a PETSc vector. The argument names a fault.
#include <petscvec.h>
#include <string.h>

static const char *fault;
static int rank;

__attribute__((noinline)) static PetscErrorCode relax(Vec x, int step) {
  PetscReal norm, limit = !strcmp(fault, "skip") && rank == 1 && step == 6 ? 0 : 1;
  PetscFunctionBeginUser;
  PetscCall(VecScale(x, 0.9));
  if (limit > 0.5) // skip
    PetscCall(VecNorm(x, NORM_2, &norm));
  PetscFunctionReturn(0);
}

int main(int argc, char **argv) {
  Vec x;
  PetscScalar dot;
  PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
  fault = argv[1];
  MPI_Comm_rank(PETSC_COMM_WORLD, &rank);
  PetscCall(VecCreateMPI(PETSC_COMM_WORLD, 10, PETSC_DETERMINE, &x));
  PetscCall(VecSet(x, 1));
  for (int step = 0; step < 30; step++) {
    PetscCall(relax(x, step));
    PetscCall(VecShift(x, 0.1));
    PetscCall(VecDot(x, x, &dot));
  }
  PetscCall(PetscBarrier((PetscObject)x));
  PetscCall(PetscPrintf(PETSC_COMM_WORLD, "%g\n", (double)dot));
  PetscCall(VecDestroy(&x));
  return PetscFinalize();
}
