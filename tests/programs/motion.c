/* motion MODE: jobs that are easily taken for running when they hang, and the other way round. */
#define _GNU_SOURCE
#include "ready.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static int value;

KEEP void receive(int tag) {
  MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  STAY;
}

static void *beat(void *counter) {
  for (long own = 0;; own++, usleep(5000))
    *(volatile long *)counter = own;
}

static void start_heartbeat(volatile long *beats) {
  pthread_create(&(pthread_t){0}, NULL, beat, (void *)beats);
  while (*beats == 0)
    usleep(1000);
}

void heartbeat_beside_receive(void) {
  long beats = 0;
  start_heartbeat(&beats);
  ready();
  receive(1);
  STAY;
}

void heartbeat_beside_pause(void) {
  long beats = 0;
  start_heartbeat(&beats);
  ready();
  pause();
  STAY;
}

KEEP int arrived(void) {
  int found;
  MPI_Iprobe(MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
  return found;
}

void poll_and_nap(void) {
  MPI_Barrier(MPI_COMM_WORLD);
  ready();
  for (volatile long tries = 0; !arrived(); tries++)
    usleep(2000);
  MPI_Barrier(MPI_COMM_WORLD);
}

static void *listen(void *unused) {
  receive(1);
  return NULL;
}

void listener_beside_pause(void) {
  pthread_create(&(pthread_t){0}, NULL, listen, NULL);
  if (rank == 1)
    pause(); /* @pause */
  MPI_Barrier(MPI_COMM_WORLD);
}

void listener_beside_work(void) {
  pthread_create(&(pthread_t){0}, NULL, listen, NULL);
  for (volatile long step = 0;; step++)
    ;
}

void counter_in_global(void) {
  static volatile long step;
  for (;; step++)
    MPI_Barrier(MPI_COMM_WORLD);
}

void barriers_without_a_counter(void) {
  for (;;)
    MPI_Barrier(MPI_COMM_WORLD);
}

void sends_without_a_counter(void) {
  for (;;)
    rank ? receive(1) : (void)MPI_Ssend(&rank, 1, MPI_INT, 1, 1, MPI_COMM_WORLD);
}

void nothing_but_tests(void) {
  for (int *done = malloc(sizeof *done);;) {
    MPI_Request *request = malloc(sizeof *request);
    MPI_Ibarrier(MPI_COMM_WORLD, request);
    for (*done = 0; !*done;)
      MPI_Test(request, done, MPI_STATUS_IGNORE);
    free(request);
  }
}

void nap_between_steps(void) {
  for (volatile long step = 0;; step++) {
    usleep(20000);
    arrived();
    MPI_Barrier(MPI_COMM_WORLD);
  }
}

int main(int argc, char **argv) {
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &value);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  /* These say so themselves, once nothing is left that would count as progress. */
  if (!strstr(argv[1], "heartbeat") && strcmp(argv[1], "poll_and_nap") != 0)
    ready();
  ((void (*)(void))dlsym(RTLD_DEFAULT, argv[1]))();
  return 0;
}
