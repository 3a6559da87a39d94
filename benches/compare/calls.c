/* Times five patterns on 2 ranks, in short turns with and without the recorder. For each it
   prints the nanoseconds without, and the median of what the recorder adds in a turn. A sixth line
   shows the method's own error: it is the solver once more, without the recorder on either side.

   With the argument `regular` or `random`, it prints by how many MiB ten million collectives make
   a rank grow. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { TURNS = 201, SIDE = 128 };

struct library {
  __typeof__(MPI_Send) *send;
  __typeof__(MPI_Recv) *recv;
  __typeof__(MPI_Isend) *isend;
  __typeof__(MPI_Irecv) *irecv;
  __typeof__(MPI_Waitall) *waitall;
  __typeof__(MPI_Allreduce) *allreduce;
};

static int rank;
static double cells[2][SIDE + 2][SIDE];

/* Each gives the number of calls, or steps, that lie one after the other. */
static int ping_pong(const struct library *mpi) {
  double value = 0;
  for (int i = 0; i < 2000; i++)
    if (i % 2 == rank)
      mpi->send(&value, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD);
    else
      mpi->recv(&value, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return 4000;
}

static void swap(const struct library *mpi, double *out, double *in, int count) {
  MPI_Request requests[2];
  mpi->irecv(in, count, MPI_DOUBLE, 1 - rank, 1, MPI_COMM_WORLD, &requests[0]);
  mpi->isend(out, count, MPI_DOUBLE, 1 - rank, 1, MPI_COMM_WORLD, &requests[1]);
  mpi->waitall(2, requests, MPI_STATUSES_IGNORE);
}

static int exchange(const struct library *mpi) {
  double out = 0, in;
  for (int i = 0; i < 1000; i++)
    swap(mpi, &out, &in, 1);
  return 3000;
}

static int jacobi(const struct library *mpi) {
  for (int step = 0; step < 50; step++) {
    double(*old)[SIDE] = cells[step % 2], (*new)[SIDE] = cells[1 - step % 2], change = 0;
    swap(mpi, old[1], old[SIDE + 1], SIDE);
    swap(mpi, old[SIDE], old[0], SIDE);
    for (int y = 1; y <= SIDE; y++)
      for (int x = 1; x < SIDE - 1; x++) {
        new[y][x] = (old[y - 1][x] + old[y + 1][x] + old[y][x - 1] + old[y][x + 1] + 1) / 4;
        change += new[y][x] - old[y][x];
      }
    mpi->allreduce(MPI_IN_PLACE, &change, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  }
  return 50;
}

/* A call that lies `depth` frames below its caller. */
__attribute__((noinline)) static void wrapped(const struct library *mpi, int depth, MPI_Op operation,
                                              MPI_Comm comm) {
  double value = 0;
  if (depth > 1)
    wrapped(mpi, depth - 1, operation, comm);
  else
    mpi->allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, operation, comm);
  __asm__ volatile("");
}

static int reductions(const struct library *mpi) {
  for (int i = 0; i < 1000; i++) {
    wrapped(mpi, 6, MPI_SUM, MPI_COMM_WORLD);
    wrapped(mpi, 6, MPI_MAX, MPI_COMM_WORLD);
  }
  return 2000;
}

/* A solver within a time loop, whose trip count varies. */
static int irregular_reductions(const struct library *mpi) {
  static unsigned seed;
  int calls = 0;
  for (; calls < 2000; calls++) {
    wrapped(mpi, 6, MPI_MIN, MPI_COMM_WORLD);
    for (int left = 10 + rand_r(&seed) % 40; left > 0; left--, calls += 2) {
      wrapped(mpi, 6, MPI_SUM, MPI_COMM_WORLD);
      wrapped(mpi, 6, MPI_MAX, MPI_COMM_WORLD);
    }
  }
  return calls;
}

static double resident_mib(void) {
  FILE *file = fopen("/proc/self/statm", "r");
  long pages;
  if (fscanf(file, "%*d %ld", &pages) != 1)
    exit(1);
  fclose(file);
  return pages * sysconf(_SC_PAGESIZE) / 1048576.0;
}

/* On eight communicators, of which one is made anew for every thousand calls. */
static double growth(const struct library *mpi, int is_random) {
  MPI_Op operations[] = {MPI_SUM, MPI_MAX, MPI_MIN};
  MPI_Comm comms[8];
  for (int i = 0; i < 8; i++)
    MPI_Comm_dup(MPI_COMM_SELF, &comms[i]);
  double before = resident_mib();
  for (int i = 0; i < 10000000; i++) {
    int choice = is_random ? rand() : i;
    wrapped(mpi, 1 + choice / 8 % 20, operations[choice % 3], comms[choice % 8]);
    if (i % 1000 == 0)
      MPI_Comm_free(&comms[0]), MPI_Comm_dup(MPI_COMM_SELF, &comms[0]);
  }
  return resident_mib() - before;
}

static int ascending(const void *a, const void *b) { return *(double *)a < *(double *)b ? -1 : 1; }

static double median(double *values) {
  qsort(values, TURNS, sizeof *values, ascending);
  return values[TURNS / 2];
}

/* In memory, the library's symbols lead to the recorder. Its file still has their own values. */
static void *in_library(const char *name) {
  Dl_info library;
  dladdr(dlsym(RTLD_DEFAULT, "MPI_Wtime"), &library);
  char command[4096];
  snprintf(command, sizeof command, "nm -D '%s' | grep -w %s", library.dli_fname, name);
  FILE *listing = popen(command, "r");
  unsigned long value;
  if (fscanf(listing, "%lx", &value) != 1)
    exit(1);
  pclose(listing);
  return (char *)library.dli_fbase + value;
}

static void *in_program(const char *name) { return dlsym(RTLD_DEFAULT, name); }

static struct library found(void *(*find)(const char *)) {
  return (struct library){find("MPI_Send"),  find("MPI_Recv"),    find("MPI_Isend"),
                          find("MPI_Irecv"), find("MPI_Waitall"), find("MPI_Allreduce")};
}

/* A turn has the order ABBA or BAAB, which cancels both a drift and the cost of coming first. */
static void compare(int (*pattern)(const struct library *), const struct library ways[2]) {
  double plain[TURNS], added[TURNS];
  for (int turn = 0; turn < TURNS; turn++) {
    double took[2] = {0, 0};
    for (int i = 0; i < 4; i++) {
      int way = (turn + (i == 1 || i == 2)) % 2;
      double start = MPI_Wtime();
      int units = pattern(&ways[way]);
      took[way] += (MPI_Wtime() - start) * 1e9 / units / 2;
    }
    plain[turn] = took[0], added[turn] = took[1] - took[0];
  }
  if (rank == 0)
    printf("%f %f\n", median(plain), median(added));
}

int main(int argc, char **argv) {
  struct library ways[] = {found(in_library), found(in_program)};
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (ways[0].send == ways[1].send)
    MPI_Abort(MPI_COMM_WORLD, 1);

  if (argc > 1) {
    printf("%f\n", growth(&ways[1], !strcmp(argv[1], "random")));
    return MPI_Finalize();
  }
  int (*patterns[])(const struct library *) = {ping_pong, exchange, jacobi, reductions,
                                               irregular_reductions};
  for (int pattern = 0; pattern < 5; pattern++)
    compare(patterns[pattern], ways);
  compare(jacobi, (struct library[]){ways[0], ways[0]});
  MPI_Finalize();
  return 0;
}
