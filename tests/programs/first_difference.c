/* A time loop in which rank 1 goes wrong in step 5. The argument says how. */
#include <mpi.h>
#include <string.h>

#define NOINLINE __attribute__((noinline))

static const char *mode;
static int rank, size;
static MPI_Comm comm;
static double field[64];

static int is(const char *name) { return strcmp(mode, name) == 0; }
static int strays(const char *name, int step) { return is(name) && rank == 1 && step == 5; }

static NOINLINE double global_max(double own) {
  double all;
  MPI_Allreduce(&own, &all, 1, MPI_DOUBLE, MPI_MAX, comm); /* in the wrapper */
  return all;
}

/* One collective from two lines, which is legal. */
static NOINLINE void share_settings(void) {
  static int settings, received;
  if (rank == 0)
    MPI_Bcast(&settings, 1, MPI_INT, 0, MPI_COMM_WORLD);
  else {
    MPI_Bcast(&received, 1, MPI_INT, 0, MPI_COMM_WORLD);
    field[9] += received;
  }
}

static NOINLINE void limit_step(int step) {
  if (strays("skip", step) || strays("row", step) || strays("halo", step) || strays("sizes", step))
    return;
  field[0] += global_max(step); /* the skipped call */
}

static NOINLINE void measure(int step) {
  if (is("sizes"))
    MPI_Allreduce(MPI_IN_PLACE, field, 64, MPI_DOUBLE, MPI_MAX, comm);
  else
    field[1] += global_max(step);
  if (strays("add", step))
    field[2] += global_max(field[1]); /* the added call */
}

static NOINLINE void solve(int step) {
  for (int sweep = 0; sweep < 9; sweep++) {
    field[3] += global_max(sweep); /* the loop's call */
    if (strays("leave", step) && sweep == 2)
      break;
  }
}

static NOINLINE void exchange(void) {
  MPI_Sendrecv_replace(field + 4, 1, MPI_DOUBLE, (rank + 1) % size, 0, (rank + size - 1) % size, 0,
                       MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  field[5] += field[4];
}

static NOINLINE void save(void) {
  MPI_Barrier(MPI_COMM_WORLD);
  field[6]++;
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  mode = argv[1];
  comm = MPI_COMM_WORLD;
  for (int round = 0; round < 100; round++)
    share_settings();
  if (is("row"))
    MPI_Comm_split(MPI_COMM_WORLD, rank / 2, rank, &comm);
  for (int step = 0; step < 12; step++) {
    limit_step(step);
    if (is("leave"))
      solve(step);
    measure(step);
    if (is("halo"))
      exchange();
  }
  if (is("cycle"))
    MPI_Recv(field, 1, MPI_DOUBLE, (rank + 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  save();
  return MPI_Finalize();
}
