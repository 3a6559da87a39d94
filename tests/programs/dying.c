/* dying MODE...: each rank moves to a folder of its own, for its core's sake, and does what the
   argument with its number says. Those that crash first wait for a file named "now". */
#include "ready.h"
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

static void await_now(void) {
  while (access("../now", F_OK))
    usleep(10000);
}

KEEP void *faults(void *address) {
  await_now();
  *(volatile int *)address = 1; /* @faults */
  return NULL;
}

/* As a language's runtime does that has no use for the signal's details. */
static void raises_again(int number) {
  signal(number, SIG_DFL);
  raise(number);
}

static void aborts(int number, siginfo_t *info, void *context) { abort(); }

int main(int argc, char **argv) {
  start(&argc, &argv);
  const char *mode = argv[1 + rank];
  char folder[32];
  sprintf(folder, "rank%d", rank);
  mkdir(folder, 0755);
  if (chdir(folder) || setrlimit(RLIMIT_CORE, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}))
    return 1;
  if (strstr(mode, "large")) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char *array = mmap(NULL, 4L << 30, PROT_READ | PROT_WRITE, flags, -1, 0);
    for (long at = 0; at < 4L << 30; at += 1L << 28)
      array[at] = 1;
  }
  if (strstr(mode, "plain_handler"))
    signal(SIGSEGV, raises_again), signal(SIGABRT, raises_again);
  if (strstr(mode, "aborting_handler"))
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = aborts, .sa_flags = SA_SIGINFO}, NULL);
  MPI_Barrier(MPI_COMM_WORLD);
  ready();

  int value;
  pthread_t thread;
  if (strstr(mode, "thread"))
    pthread_create(&thread, NULL, faults, (void *)32);
  if (strstr(mode, "segv"))
    faults((void *)16);
  if (strstr(mode, "assert"))
    await_now(), abort(); /* @assert */
  if (strstr(mode, "receive"))
    MPI_Recv(&value, 1, MPI_INT, !rank, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* @receive */
  for (;;)
    pause(); /* @pause */
}
