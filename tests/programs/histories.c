/* histories MODE: makes collective calls, and then lets every rank wait for the next. Comments mark
   the lines that tests look for. */
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "ready.h"

static int value;

KEEP static void reduce(MPI_Comm comm, MPI_Op operation) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, operation, comm); /* @reduce */
  STAY;
}

/* Both reach the wrapper at the same depth. */
KEEP static void norm(void) {
  reduce(MPI_COMM_WORLD, MPI_SUM); /* @norm */
  STAY;
}

KEEP static void limit(void) {
  reduce(MPI_COMM_WORLD, MPI_MIN); /* @limit */
  STAY;
}

KEEP static void jump(void) { MPI_Barrier(MPI_COMM_WORLD); } /* @jump */

static void keep_own(void *in, void *out, int *count, MPI_Datatype *type) {}

KEEP static void paths(void) {
  for (volatile int step = 0; step < 100; step++) {
    norm();  /* @first */
    limit(); /* @second */
  }
  jump(); /* @third */
  MPI_Op own;
  MPI_Op_create(keep_own, 1, &own);
  MPI_Comm reversed;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed); /* @split */
  MPI_Bcast(&value, 1, MPI_INT, 0, reversed);          /* @bcast */
  reduce(reversed, own);                               /* @own */
  if (rank == 0)
    MPI_Comm_free(&reversed);
  STAY;
}

/* Each of its calls has a path of its own, and a frame of another size. */
KEEP static void descend(int depth) {
  volatile char room[16 + value++ % 64];
  room[0] = 0;
  if (depth == 0)
    return reduce(MPI_COMM_SELF, MPI_SUM);
  descend(depth - 1);
  room[1] = 0;
  descend(depth - 1);
  room[2] = 0;
}

KEEP static void recurse(int depth) {
  if (depth == 0)
    norm();
  else
    recurse(depth - 1); /* @recurse */
  STAY;
}

KEEP static void odd_stacks(void) {
  recurse(1000);
  ucontext_t here, coroutine;
  getcontext(&coroutine);
  coroutine.uc_stack = (stack_t){.ss_sp = malloc(1 << 20), .ss_size = 1 << 20};
  coroutine.uc_link = &here;
  makecontext(&coroutine, norm, 0);
  swapcontext(&here, &coroutine);
  descend(17);
  value = 0;
  MPI_Barrier(MPI_COMM_WORLD); /* @after */
  STAY;
}

/* Rank 1 names another root in the fifth of a million calls. Without data, none of them waits. */
KEEP static void long_run(int is_random) {
  for (int call = 1; call <= 1000000; call++) {
    int root = call == 5 ? rank : is_random ? rand() % size : call / 3 % size;
    MPI_Bcast(&value, 0, MPI_INT, root, MPI_COMM_WORLD);
  }
}

int main(int argc, char **argv) {
  start(&argc, &argv);
  if (!strcmp(argv[1], "paths"))
    paths(); /* @main */
  else if (!strcmp(argv[1], "odd"))
    odd_stacks();
  else
    long_run(!strcmp(argv[1], "random"));
  ready();
  MPI_Recv(&value, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return MPI_Finalize();
}
