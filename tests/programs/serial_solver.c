/* A serial build of a library, which brings MPI stubs of its own. STUBS builds those, SOLVER the
   code that calls them, and MAIN a program around it. */
int MPI_Init(int *argc, char ***argv);
int MPI_Allreduce(const int *in, int *out, int count, int type, int op, int comm);
int PMPI_Barrier(int comm);

#ifdef STUBS
static int started;

int PMPI_Init(int *argc, char ***argv) { return started = 100, 0; }
int MPI_Init(int *argc, char ***argv) { return PMPI_Init(argc, argv); }
int PMPI_Barrier(int comm) { return started; }

#ifdef WHOLE
/* With this, it is taken for a whole MPI library of an unknown family. */
int PMPI_Comm_get_parent(int *parent) { return *parent = 0; }
#endif

int MPI_Allreduce(const int *in, int *out, int count, int type, int op, int comm) {
  for (int i = 0; i < count; i++)
    out[i] = in[i];
  return 0;
}
#endif

#ifdef SOLVER
/* A tail call leaves no trace of who made it. */
__attribute__((noinline)) static int synchronise(void) { return PMPI_Barrier(0); }

int solve(void) {
  int part = 42, sum = 0;
  MPI_Init(0, 0);
  MPI_Allreduce(&part, &sum, 1, 1, 1, 0);
  return sum + synchronise();
}
#endif

#ifdef MAIN
#include <stdio.h>

int main(void) { return printf("%d\n", solve()) < 0; }
#endif
