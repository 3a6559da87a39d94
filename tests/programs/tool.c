/* A profiling tool that counts sends. Built with SLOW_SEND or SLOW_DISK, it spins there until the
   file "go" appears. */
#define _GNU_SOURCE
#include <mpi.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

static int sends;

static void spin(void) {
  while (access("go", F_OK) != 0)
    ;
}

int MPI_Send(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
#ifdef SLOW_SEND
  spin();
#endif
  sends++;
  return PMPI_Send(data, count, type, to, tag, comm);
}

int MPI_Finalize(void) {
  PMPI_Allreduce(MPI_IN_PLACE, &sends, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  printf("the tool saw %d sends\n", sends);
  return PMPI_Finalize();
}

#ifdef SLOW_DISK
ssize_t pwrite(int file, const void *data, size_t length, off_t offset) {
  spin();
  return syscall(SYS_pwrite64, file, data, length, offset);
}
#endif
