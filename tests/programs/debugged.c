/* A job for the debugger. Its sums show whether every instruction has run just once.
 * Arguments: `hold` waits for the file `go`; `threads`, `forks`, `plugin`, `signals`, `faults`,
 * `kernel`, `crash`, `abort` and `deadlock` add those. */
#include "ready.h"
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>

#define ROUNDS 20
#define THREADS 3

long total;
volatile int ticks;
static double field[2000000];
static char **words;

static int wants(const char *word) {
  for (char **each = words; *each; each++)
    if (!strcmp(*each, word)) return 1;
  return 0;
}

static inline __attribute__((always_inline)) int twice(int value) {
  STAY;
  return 2 * value; /* in twice */
}

KEEP int square(int value) {
  int product = value * value; /* in square */
  STAY;
  return product;
}

KEEP int factorial(int n) {
  if (n < 2) return 1;
  int rest = factorial(n - 1); /* recursion */
  STAY;
  return n * rest;
}

KEEP long step(int round) {
  long own = square(round + rank); /* step begins */
  own += twice(round);
  own += twice(rank) + factorial(4);
  long sum;
  MPI_Allreduce(&own, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD); /* reduction */
  total += sum; /* after the reduction */
  return sum;
}

KEEP void *worker(void *result) {
  for (int round = 0; round < ROUNDS; round++) *(long *)result += square(round); /* in worker */
  return NULL;
}

static long with_threads(void) {
  pthread_t threads[THREADS];
  long results[THREADS] = {0}, sum = 0;
  for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, worker, &results[i]);
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL), sum += results[i];
  return sum;
}

static long with_children(void) {
  int first, second;
  if (fork() == 0) _exit(square(3));
  wait(&first);
  if (vfork() == 0) _exit(square(4));
  wait(&second);
  return WEXITSTATUS(first) + WEXITSTATUS(second) + WEXITSTATUS(system("exit 7")) + square(5);
}

static long with_plugin(void) {
  long sum = 0;
  for (int time = 0; time < 2; time++) {
    void *plugin = dlopen("./plugin.so", RTLD_NOW);
    sum += ((int (*)(int))dlsym(plugin, "plugged"))(time);
    dlclose(plugin);
  }
  return sum;
}

/* Both handlers need what comes with the signal. */
static void tick(int signal, siginfo_t *info, void *context) { ++*(volatile int *)info->si_value.sival_ptr; }

static char *page;
static void unprotect(int signal, siginfo_t *info, void *context) {
  if (info->si_addr != page) _exit(9);
  mprotect(page, 1, PROT_WRITE);
}

static void with_signals(void) {
  timer_t timer;
  sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = tick, .sa_flags = SA_SIGINFO | SA_RESTART}, NULL);
  struct sigevent event = {.sigev_signo = SIGRTMIN, .sigev_value.sival_ptr = (void *)&ticks};
  timer_create(CLOCK_MONOTONIC, &event, &timer);
  timer_settime(timer, 0, &(struct itimerspec){{0, 2000000}, {0, 2000000}}, NULL);
}

static void with_faults(void) {
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = unprotect, .sa_flags = SA_SIGINFO}, NULL);
  for (int time = 0; time < 2; time++) {
    page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *(volatile char *)page = 1;
  }
}

/* A parent waits for its child of vfork in uninterruptible sleep. */
static void with_sleep_in_kernel(void) {
  if (vfork() == 0) {
    while (access("wake", F_OK)) usleep(1000);
    _exit(0);
  }
}

int main(int argc, char **argv) {
  words = argv; /* main begins */
  start(&argc, &argv);
  ready();
  while (wants("hold") && access("go", F_OK)) usleep(1000);
  if (wants("signals")) with_signals();
  if (wants("faults")) with_faults();
  if (wants("kernel")) with_sleep_in_kernel();
  for (int i = 0; i < 2000000; i++) field[i] = i; /* long line */
  if (wants("threads")) total += with_threads();  /* after the long line */
  if (wants("forks")) total += with_children();
  if (wants("plugin")) total += with_plugin();
  for (int round = 0; round < ROUNDS; round++)
    step(round); /* calls step */
  if (wants("crash") && rank == 1) *(volatile int *)NULL = 1; /* crash */
  if (wants("abort") && rank == 1) MPI_Abort(MPI_COMM_WORLD, 6); /* aborts */
  if (wants("deadlock")) MPI_Recv(&total, 1, MPI_LONG, (rank + 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  printf("result %d %ld\n", rank, total + (long)field[1]); /* prints */
  fflush(stdout);
  MPI_Finalize();
  return wants("fails") ? 3 : 0;
}
