/* Invalid floating-point operations: a library's, the program's, the mathematical library's and a
 * thread's. With the argument `own`, the program traps them itself. With `endless`, it makes them
 * until the file `stop` exists. -DLIBRARY builds the library. */
#ifdef LIBRARY
int probe(volatile double zero) {
  volatile double quotient = zero / zero;
  return quotient != quotient && !(quotient > 0);
}
#else
#define _GNU_SOURCE
#include "ready.h"
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>

int probe(double zero);
static volatile double zero, results[3];

KEEP static double ratio(double top, double bottom) {
  return top / bottom; /* @divides */
}

static void *work(void *unused) {
  results[2] = zero * INFINITY; /* @thread */
  return unused;
}

static void on_signal(int number) {
  printf("own handler %d\n", number);
  fflush(stdout);
  _exit(9);
}

int main(int argc, char **argv) {
  const char *mode = argc > 1 ? argv[1] : "";
  start(&argc, &argv);
  signal(SIGFPE, on_signal);
  if (!strcmp(mode, "own")) feenableexcept(FE_INVALID);
  int probed = !strcmp(mode, "own") || probe(zero);
  ready();
  while (!strcmp(mode, "endless") && access("stop", F_OK)) probed &= probe(zero);
  fenv_t saved;
  fegetenv(&saved);
  results[0] = ratio(zero, 1 - rank);
  MPI_Barrier(MPI_COMM_WORLD);
  results[1] = log(zero - 1); /* @logarithm */
  pthread_t thread;
  pthread_create(&thread, NULL, work, NULL);
  pthread_join(thread, NULL);
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, NULL);
  fesetenv(&saved);
  int nans = !!isnan(results[0]) + !!isnan(results[1]) + !!isnan(results[2]) + !!isnan(ratio(zero, zero));
  printf("result %d: probed %d, %d NaNs\n", rank, probed, nans);
  MPI_Finalize();
}
#endif
