/* outside_help MODE [STATUS]: two ranks that wait for each other in MPI_Recv, after MODE has set up
   something that may, or may not, end the wait. */
#define _GNU_SOURCE
#include "ready.h"
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>

static void leave(int signal) { _exit(0); }

static void linger(void) {
  while (access("go", F_OK) != 0)
    usleep(1000);
}

void nothing(void) {}
void armed_alarm(void) { signal(SIGALRM, leave), alarm(1000); }
void cancelled_alarm(void) { armed_alarm(), alarm(0); }
void alarm_without_handler(void) { alarm(1000); }

void raw_alarm(void) { signal(SIGALRM, leave), syscall(SYS_alarm, 1000); }

void processor_timer(void) {
  signal(SIGVTALRM, leave);
  setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_sec = 1000}, NULL);
}

void posix_timer(void) {
  timer_t timer;
  signal(SIGRTMIN + 2, leave);
  timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGRTMIN + 2}, &timer);
  timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = 1000}, NULL);
}

void child_and_handler(void) { signal(SIGCHLD, leave), popen("sleep 1000", "r"); }

/* No frame of the program's is left below the call. */
void running_handler(void) {
  signal(SIGALRM, (void (*)(int))pause);
  ualarm(200000, 0);
}

void openmp(void) {
#pragma omp parallel num_threads(3)
  usleep(1000);
}

/* The master waits in MPI, and the others for it. */
void openmp_barrier(void) {
#pragma omp parallel num_threads(3)
  {
#pragma omp master
    MPI_Recv(&size, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
#pragma omp barrier
    usleep(1000);
  }
}

static void back_off(MPI_Comm *comm, int *code, ...) {
  for (double start = MPI_Wtime(); MPI_Wtime() - start < 1000;) {}
}

/* The send is invalid, so the receive beside it is never posted. */
void error_handler(void) {
  MPI_Errhandler handler;
  MPI_Comm_create_errhandler(back_off, &handler);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
  if (rank == 0)
    MPI_Sendrecv(&rank, 1, MPI_INT, 7, 0, &size, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void *watch(void *unused) {
  linger();
  _exit(0);
}

void watchdog(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, watch, NULL);
}

/* MPICH has a handler for it too. */
void watchdog_and_handler(void) { signal(SIGUSR1, leave), watchdog(); }

static void *send(void *unused) {
  MPI_Send(&rank, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
  return NULL;
}

static void start_sender(int signal) {
  pthread_t thread;
  pthread_create(&thread, NULL, send, NULL);
}

/* The proof does not foresee a signal from the user. */
void hangup(void) { signal(SIGHUP, start_sender); }

int main(int argc, char **argv) {
  int value, is_funneled = !strncmp(argv[1], "watchdog", 8);
  /* A timer may be older than MPI_Init. */
  if (!strcmp(argv[1], "early_alarm"))
    armed_alarm(), argv[1] = "nothing";
  MPI_Init_thread(NULL, NULL, is_funneled ? MPI_THREAD_FUNNELED : MPI_THREAD_MULTIPLE, &value);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  ((void (*)(void))dlsym(RTLD_DEFAULT, argv[1]))();
  ready();
  MPI_Recv(&value, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (rank == 1)
    MPI_Send(&rank, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
  while (access("end", F_OK) != 0)
    usleep(1000);
  MPI_Finalize();
  return argc > 2 ? atoi(argv[2]) : 0;
}
