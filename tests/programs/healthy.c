/* Exchanges and checks sums until the file "stop" appears, then says what each rank was sent.
   It aborts on a wrong sum, a signal that it does not expect, or an interrupted call. */
#define _GNU_SOURCE
#include "ready.h"
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/epoll.h>

static atomic_long queued, checkpoints;

static void count(int number) {
  if (number == SIGRTMIN)
    queued++;
  else if (number == SIGUSR1)
    checkpoints++, (void)!write(1, "checkpoint\n", 11);
  else
    abort();
}

static void *listen(void *timeout) {
  struct epoll_event event;
  int poller = epoll_create1(0);
  while (epoll_wait(poller, &event, 1, atoi(timeout)) == 0)
    ;
  abort();
}

int main(int argc, char **argv) {
  /* Only the main thread takes signals, so the listener has no reason to be interrupted. */
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  start(&argc, &argv);
  pthread_t listener;
  pthread_create(&listener, NULL, listen, argc > 1 ? argv[1] : "-1");
  signal(SIGRTMIN, count), signal(SIGUSR1, count), signal(SIGCONT, count), signal(SIGTRAP, count);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  ready();

  for (long step = 0, stop = 0; !stop; step++) {
    long own[2] = {step + rank, access("stop", F_OK) == 0}, sum[2];
    MPI_Allreduce(own, sum, 2, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (sum[0] != step * size + size * (size - 1) / 2)
      abort();
    stop = sum[1];
  }
  printf("rank %d: %ld queued, %ld checkpoints\n", rank, (long)queued, (long)checkpoints);
  MPI_Finalize();
  return 0;
}
