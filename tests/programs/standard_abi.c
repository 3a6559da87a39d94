/* With LIBRARY, a library that has only a few functions of MPI 5's standard ABI. The other calls reach
   the file behind it, which has Open MPI's own ABI. Otherwise a program for it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

enum { SUM = 0x21, WORLD = 0x101, INT = 0x209 };

#ifdef LIBRARY
#define BEHIND(name) ((int (*)())dlsym(RTLD_NEXT, "PMPI_" #name))

static void *own(long handle) {
  return dlsym(RTLD_DEFAULT, handle == SUM     ? "ompi_mpi_op_sum"
                             : handle == WORLD ? "ompi_mpi_comm_world"
                                               : "ompi_mpi_int");
}

int PMPI_Init(int *argc, char ***argv) { return BEHIND(Init)(argc, argv); }
int PMPI_Comm_get_parent(long *parent) { return *parent = 0x100, 0; }

int PMPI_Allreduce(void *in, void *out, int count, long type, long op, long comm) {
  return BEHIND(Allreduce)(in, out, count, own(type), own(op), own(comm));
}

int MPI_Init(int *, char ***) __attribute__((alias("PMPI_Init")));
int MPI_Allreduce(void *, void *, int, long, long, long) __attribute__((alias("PMPI_Allreduce")));
#else
int MPI_Init(int *, char ***), MPI_Allreduce(void *, void *, int, long, long, long), MPI_Finalize(void);

int main(void) {
  int part = 21, sum = 0;
  MPI_Init(0, 0);
  MPI_Allreduce(&part, &sum, 1, INT, SUM, WORLD);
  const unsigned long *record = dlsym(RTLD_DEFAULT, "WHYHANG_RECORD");
  printf("%d, %s\n", sum, record && *record ? "recorded" : "not recorded");
  return MPI_Finalize();
}
#endif
