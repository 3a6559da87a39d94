/* odd_rank MODE: rank 1 gets stuck in the way that MODE names; the others wait in a barrier. */
#define _GNU_SOURCE
#include "ready.h"
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>

static volatile int forever = 1;

KEEP void block(void) {
  ready();
  while (forever)
    pause(); /* @block */
}

static inline __attribute__((always_inline)) void inner_inlined(void) {
  int value;
  ready();
  MPI_Recv(&value, 1, MPI_INT, 0, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* @inner */
}
static inline __attribute__((always_inline)) void outer_inlined(void) {
  inner_inlined(); /* @outer */
}
KEEP void inlined(void) {
  outer_inlined(); /* @inlined */
  STAY;
}

KEEP void handler(int number) {
  block();
  STAY;
}
/* The fault is in the function's first instruction, so one byte earlier is another function. */
KEEP int faulting(volatile int *pointer) { return *pointer; } /* @faulting */
KEEP void catch_fault(int flags) {
  struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
  sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL);
  sigaction(SIGSEGV, &action, NULL);
  forever = faulting((int *)(long)forever);
}
KEEP void in_handler(void) { catch_fault(0), forever++; }
KEEP void on_other_stack(void) { catch_fault(SA_ONSTACK), forever++; }

KEEP void in_vdso(void) {
  struct timespec now;
  ready();
  while (forever)
    clock_gettime(CLOCK_MONOTONIC, &now); /* @vdso */
}

KEEP void in_library(void) {
  void (*relay)(void (*)(void)) = dlsym(dlopen("./librelay.so", RTLD_NOW), "relay");
  relay(block); /* @library */
  STAY;
}

KEEP void ends_in_call(void) {
  ready();
  MPI_Finalize(); /* @tail */
}
KEEP void tail_call(void) { ends_in_call(), forever++; }

KEEP void huge_frame(void) {
  volatile char field[3 << 20];
  field[0] = 1;
  block();
  forever = field[0];
}

KEEP void overwrite_return(void) {
  memset((char *)__builtin_frame_address(0) + 8, 0x41, 64);
  block();
  STAY;
}
KEEP void corrupt(void) { overwrite_return(), forever++; }

KEEP void descend(int depth) {
  depth ? descend(depth - 1) : block();
  STAY;
}
KEEP void deep(void) { descend(1000), forever++; }
KEEP void endless(void) { descend(100000), forever++; }

/* The parent of vfork sleeps uninterruptibly until its child exits. */
KEEP void uninterruptible(void) {
  ready();
  if (vfork() == 0) { /* @vfork */
    pause();
    _exit(0);
  }
}

/* A stop would end each of these calls early. */
KEEP void in_epoll(void) {
  struct epoll_event event;
  int poller = epoll_create1(0);
  ready();
  epoll_wait(poller, &event, 1, -1); /* @epoll */
  abort();
}
KEEP void in_long_write(void) {
  char text[1 << 18] = "";
  int ends[2];
  forever = pipe(ends);
  ready();
  forever = write(ends[1], text, sizeof text); /* @write */
  abort();
}
KEEP void in_socket(void) {
  char text[forever * 100];
  int ends[2];
  socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
  setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 999}, 16);
  ready();
  forever = read(ends[0], text, sizeof text); /* @socket */
  abort();
}

KEEP void slow(void) {
  ready();
  for (volatile long sum = 0; forever;) sum++; /* @slow */
}

KEEP void napping(void) {
  struct timespec left = {.tv_sec = 999};
  ready();
  while (forever)
    nanosleep(&left, &left);
}

KEEP void polling(void) {
  int found = 0;
  ready();
  for (volatile long tries = 0; !found; tries++)
    MPI_Iprobe(0, 7, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

KEEP void *worker(void *unused) {
  block();
  return NULL;
}
KEEP void main_exits(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, worker, NULL);
  pthread_exit(NULL);
}

/* One helper is a copy of the rank, one is another program, and one is orphaned. */
KEEP void forks(void) {
  if (fork() == 0)
    pause();
  if (fork() == 0)
    execlp("sleep", "sleep", "999", NULL);
  if (fork() == 0) {
    if (fork() == 0)
      pause();
    _exit(0);
  }
  block();
  STAY;
}

int main(int argc, char **argv) {
  start(&argc, &argv);
  if (rank == 1) {
    void (*mode)(void) = dlsym(RTLD_DEFAULT, argv[1]);
    mode(); /* @mode */
  }
  ready();
  MPI_Barrier(MPI_COMM_WORLD); /* @barrier */
  MPI_Finalize();
  return 0;
}
