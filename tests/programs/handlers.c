/* handlers MODE: rank 1 takes a fatal signal, with a handler that was installed after MPI_Init. */
#include "ready.h"
#include <assert.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static const char *mode;
static int *volatile nowhere = (int *)0x20;
static sigjmp_buf recovery;
static sem_t never;

static int is(const char *name) { return strcmp(mode, name) == 0; }

static void on_fatal(int number) {
  if (is("recovers"))
    usleep(700000), siglongjmp(recovery, 1);
  if (is("aborts"))
    MPI_Abort(MPI_COMM_WORLD, 5);
  if (is("raises"))
    signal(number, SIG_DFL), raise(number);
  else if (is("raises_once"))
    raise(number);
  else if (is("exits"))
    _exit(6);
  else
    sem_wait(&never);
  STAY;
}

KEEP static void update(int cells) {
  if (is("asserts"))
    assert(cells > 10); /* @assert */
  *nowhere = cells;     /* @fault */
}

int main(int argc, char **argv) {
  mode = argv[1];
  start(&argc, &argv);
  sem_init(&never, 0, 0);
  struct sigaction action = {.sa_handler = on_fatal}, earlier;
  action.sa_flags = is("raises_once") ? SA_RESETHAND : 0;
  signal(SIGSEGV, SIG_DFL);
  sigaction(SIGSEGV, &action, &earlier);
  if (earlier.sa_handler != SIG_DFL)
    return 99;
  signal(SIGABRT, on_fatal);
  ready();
  if (rank == 1 && sigsetjmp(recovery, 1) == 0)
    update(size);
  MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Finalize();
}
