/* checkpoint [write|create|close]: writes a file with parallel HDF5. Rank 1 skips the named
   collective call, as codes do on ranks that have no data. */
#include <hdf5.h>
#include <string.h>

#include "ready.h"

#define ROWS 1000

static const char *skipped = "";

static int takes_part(const char *call) { return rank != 1 || strcmp(call, skipped); }

KEEP static void write_field(hid_t file) {
  static double field[ROWS];
  for (int row = 0; row < ROWS; row++)
    field[row] = rank + row / 7.0;
  hsize_t all = (hsize_t)size * ROWS, own = ROWS, first = (hsize_t)rank * ROWS;
  hid_t in_file = H5Screate_simple(1, &all, NULL), in_memory = H5Screate_simple(1, &own, NULL);
  hid_t creation = H5Pcreate(H5P_DATASET_CREATE), transfer = H5Pcreate(H5P_DATASET_XFER);
  /* So that equal runs write equal bytes. */
  H5Pset_obj_track_times(creation, 0);
  H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE);
  H5Sselect_hyperslab(in_file, H5S_SELECT_SET, &first, NULL, &own, NULL);
  if (!takes_part("create"))
    return;
  hid_t set = H5Dcreate(file, "field", H5T_NATIVE_DOUBLE, in_file, 0, creation, 0);
  if (takes_part("write"))
    H5Dwrite(set, H5T_NATIVE_DOUBLE, in_memory, in_file, transfer, field); /* the others wait */
  H5Dclose(set);
}

int main(int argc, char **argv) {
  start(&argc, &argv);
  if (argc > 1)
    skipped = argv[1];
  hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
  hid_t file = H5Fcreate("checkpoint.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access);
  ready();
  write_field(file);
  if (takes_part("close"))
    H5Fclose(file); /* rank 1 goes ahead */
  MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Finalize();
}
