/* Steps until the file "stop" appears, and then says whether it is whole: its sums, its queued
   signals, its signal mask and its own use of SIGTRAP. With the argument "unhandled" it has no
   handler for that, and so dies of its own trap at the end. */
#define _GNU_SOURCE
#include "ready.h"
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

#define WARM_UP 10

volatile long received, own_traps;
static atomic_long sent, rounds_done, is_over;

static void require(int holds, const char *what) {
  if (!holds) fprintf(stderr, "rank %d: wrong %s\n", rank, what), exit(1);
}

KEEP long step(long round) {
  STAY;
  return 3 * round + rank;
}

static void receive(int number, siginfo_t *info, void *context) {
  require(step(7) == 21 + rank, "step in a handler");
  received += info->si_value.sival_int;
}

static void count_trap(int number) { own_traps++; }

/* It leaves all signals to the main thread, as the workers of many libraries do. It sends
   a few for each round, or a slowed main thread would never leave its handler. */
static void *send_signals(void *unused) {
  for (long round = 0, count = 0; !is_over; round++) {
    require(step(round) == 3 * round + rank, "step in a thread");
    int value = 1 + round % 5;
    if (count < 3 * rounds_done && !sigqueue(getpid(), SIGRTMIN, (union sigval){value})) sent += value, count++;
    usleep(2000);
  }
  return NULL;
}

int main(int argc, char **argv) {
  struct sigaction action = {.sa_sigaction = receive, .sa_flags = SA_SIGINFO | SA_RESTART};
  sigset_t all, own;
  sigfillset(&action.sa_mask), sigfillset(&all);
  sigaction(SIGRTMIN, &action, NULL);
  pthread_sigmask(SIG_BLOCK, &all, &own);
  start(&argc, &argv);
  signal(SIGTRAP, SIG_DFL);
  if (argc == 1) require(signal(SIGTRAP, count_trap) == SIG_DFL, "earlier handler");
  pthread_t sender;
  pthread_create(&sender, NULL, send_signals, NULL);
  pthread_sigmask(SIG_SETMASK, &own, NULL);

  for (long round = 0, stop = 0; !stop; round++) {
    long part[2] = {step(round), access("stop", F_OK) == 0}, sum[2];
    MPI_Allreduce(part, sum, 2, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    require(sum[0] == 3 * round * size + size * (size - 1) / 2, "sum");
    if (round == WARM_UP) ready();
    stop = sum[1], rounds_done++;
  }

  is_over = 1;
  pthread_join(sender, NULL);
  pthread_sigmask(SIG_SETMASK, &own, &all);
  require(!sigismember(&all, SIGRTMIN) && !sigismember(&all, SIGTERM), "signal mask");
  require(received == sent, "count of signals");
  sigaction(SIGTRAP, NULL, &action);
  require(action.sa_handler == (argc == 1 ? count_trap : SIG_DFL) && !own_traps, "handler");
  MPI_Finalize();
  printf("rank %d has its results\n", rank);
  fflush(stdout);
  raise(SIGTRAP);
#ifdef __x86_64__
  __asm__ volatile("int3");
#else /* A handler would return to a `brk`. */
  raise(SIGTRAP);
#endif
  require(own_traps == 2, "count of its own traps");
  printf("rank %d is whole\n", rank);
  return 0;
}
