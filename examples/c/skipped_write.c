/* Rank 2 has no particles, so it leaves out the collective write. */
#include <mpi.h>

static void write_particles(int rank, int size) {
  static double positions[1000];
  int count = rank == 2 ? 0 : 1000, mode = MPI_MODE_CREATE | MPI_MODE_WRONLY;
  MPI_File file;
  MPI_File_open(MPI_COMM_WORLD, "particles.dat", mode, MPI_INFO_NULL, &file);
  if (count > 0)
    MPI_File_write_at_all(file, rank * 8000, positions, count, MPI_DOUBLE, MPI_STATUS_IGNORE);
  MPI_File_close(&file); /* hangs here */
}

int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  write_particles(rank, size);
  MPI_Finalize();
  return 0;
}
