/* One rank sends itself ROUNDS messages, and meets the mishap that its argument names halfway. */
#include <assert.h>
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* Half of the rounds must not fit into the 1 MiB of the trace that may be mapped already. */
enum { ROUNDS = 200000, THREADS = 4 };

static jmp_buf before_error;

static void *talk(void *tag) {
  for (int sent = 0, got; sent < ROUNDS / 2; sent++) {
    MPI_Request requests[2];
    MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, (long)tag, MPI_COMM_SELF, &requests[0]);
    MPI_Isend(&sent, 1, MPI_INT, 0, (long)tag, MPI_COMM_SELF, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    assert(got == sent);
  }
  return NULL;
}

static void jump(MPI_Comm *comm, int *code, ...) { longjmp(before_error, 1); }

/* Every descriptor of a trace now leads to a file of the program's. */
static void take_descriptors(void) {
  int own = open("own", O_CREAT | O_WRONLY, 0600);
  for (int other = 0; other < 1024; other++) {
    char link[64], target[4096] = "";
    sprintf(link, "/proc/self/fd/%d", other);
    if (readlink(link, target, sizeof target - 1) > 0 && strstr(target, ".trace"))
      dup2(own, other);
  }
}

int main(int argc, char **argv) {
  const char *mishap = argv[1];
  int level;
  MPI_Init_thread(&argc, &argv, strcmp(mishap, "threads") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &level);
  MPI_Request held;
  MPI_Isend(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_SELF, &held);
  talk(0);
  if (!strcmp(mishap, "kill"))
    raise(SIGKILL);
  if (!strcmp(mishap, "rlimit"))
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, 4096});
  if (!strcmp(mishap, "descriptors"))
    take_descriptors();
  if (!strcmp(mishap, "fork") && fork() == 0) {
    MPI_Send(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_SELF);
    _exit(0);
  }
  wait(NULL);
  if (!strcmp(mishap, "jump") && !setjmp(before_error)) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(jump, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    MPI_Send(&level, 1, MPI_INT, 5, 0, MPI_COMM_SELF);
  }
  pthread_t threads[THREADS];
  for (long index = 0; index < THREADS && !strcmp(mishap, "threads"); index++)
    pthread_create(&threads[index], NULL, talk, (void *)(index + 1));
  talk(0);
  for (int index = 0; index < THREADS && !strcmp(mishap, "threads"); index++)
    pthread_join(threads[index], NULL);
  MPI_Wait(&held, MPI_STATUS_IGNORE);
  assert(held == MPI_REQUEST_NULL);
  struct stat own = {0};
  stat("own", &own);
  assert(own.st_size == 0);
  MPI_Finalize();
  puts("done");
}
