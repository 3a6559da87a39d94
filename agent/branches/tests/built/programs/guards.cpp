// Branches that lie on neither rank's path, and loops that read a clock.
#include <memory>
#include <vector>

extern "C" {
int MPI_Allreduce(void *, void *), MPI_Bcast(void *), MPI_Barrier(void *), opaque(int);
int MPI_Send(void *), MPI_Recv(void *), printf(const char *, ...);
double MPI_Wtime();
}

#define APART __attribute__((noinline))

APART static void report(int found) {
  if (found == 0) return; // the send's guard
  MPI_Send(&found);
}

APART static void skipped_send(int rank) {
  if (rank == 0)
    MPI_Recv(&rank);
  else
    report(opaque(0));
  MPI_Barrier(&rank);
}

struct Timer {
  ~Timer() {
    MPI_Bcast(this);
    opaque(0);
  }
};

APART static void owned_by_some(int cells) {
  std::unique_ptr<Timer> timer;
  if (cells > 0) // the owner's guard
    timer = std::make_unique<Timer>();
  opaque(cells);
}

APART static void shared_by_some(int cells) {
  auto timer = std::make_shared<Timer>();
  std::vector<std::shared_ptr<Timer>> kept;
  if (cells > 0) // the second owner's guard
    kept.push_back(timer);
  timer.reset();
  MPI_Barrier(&cells);
}

APART static void profiled(int own) {
  int all = 0;
  double spent = 0;
  do {
    double start = MPI_Wtime();
    MPI_Allreduce(&own, &all);
    spent += MPI_Wtime() - start;
    if (spent > 10) printf("%g %d\n", spent, all);
  } while (all > 0); // the profiled loop's exit
}

APART static void timed(int own) {
  int all = 0;
  do {
    double now = MPI_Wtime();
    if (now > 10) own = 0;
    MPI_Allreduce(&own, &all);
  } while (all > 0);
}

extern "C" int run_shape(int shape, int me) {
  switch (shape) {
  case 0: skipped_send(me); break;
  case 1: owned_by_some(me), MPI_Barrier(&me); break;
  case 2: shared_by_some(me); break;
  case 3: profiled(me); break;
  case 4: timed(me); break;
  default: return 0;
  }
  return 1;
}
