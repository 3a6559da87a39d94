/* 4 ranks number themselves 2, 0, 3, 1 in a new communicator, and pass an epoch on a window of it.
   Then world ranks 0 and 3 each wait for an epoch that the other never begins. With COUNTER, it is a
   library that says when Open MPI is made to search a group. */
#define _GNU_SOURCE
#include <mpi.h>
#include <stdio.h>

#ifdef COUNTER
#include <dlfcn.h>

int ompi_group_translate_ranks(MPI_Group group, int count, int *ranks, MPI_Group in, int *found) {
  Dl_info caller;
  dladdr(__builtin_return_address(0), &caller);
  if (caller.dli_saddr == dlsym(RTLD_DEFAULT, "PMPI_Group_translate_ranks"))
    puts("searched"), fflush(stdout);
  int (*real)() = dlsym(RTLD_NEXT, "ompi_group_translate_ranks");
  return real(group, count, ranks, in, found);
}
#else
static MPI_Group only(int rank) {
  MPI_Group world, group;
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  MPI_Group_incl(world, 1, &rank, &group);
  return group;
}

int main(void) {
  int rank, zero = 0, found, *cell;
  MPI_Comm shuffled;
  MPI_Win window;
  MPI_Init(0, 0);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_split(MPI_COMM_WORLD, 0, (int[]){2, 0, 3, 1}[rank], &shuffled);
  MPI_Win_allocate(sizeof *cell, sizeof *cell, MPI_INFO_NULL, shuffled, &cell, &window);
  /* The program's own search shows that the counter works. */
  if (rank == 0)
    MPI_Group_translate_ranks(only(1), 1, &zero, only(1), &found);

  MPI_Win_post(only((rank + 3) % 4), 0, window);
  MPI_Win_start(only((rank + 1) % 4), 0, window);
  MPI_Win_complete(window);
  MPI_Win_wait(window);
  MPI_Barrier(shuffled);
  if (rank % 3 == 0) {
    MPI_Win_post(only(3 - rank), 0, window);
    MPI_Win_wait(window);
  } else
    MPI_Recv(&zero, 1, MPI_INT, 2, 0, shuffled, MPI_STATUS_IGNORE);
  return MPI_Finalize();
}
#endif
