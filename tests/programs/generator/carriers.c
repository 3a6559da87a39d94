/* A user's library. The tests name it like one of the libraries that MPI is built on. */
#define _GNU_SOURCE
#include "carriers.h"
#include <aio.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

volatile int is_slow;
static Action *volatile pending;

static int is_due(void) { return !is_slow || access("go", F_OK) == 0; }

void linger(void) {
  while (!is_due())
    usleep(2000);
}

static void asleep(Action *action) { linger(), action(); }

static void computing(Action *action) {
  while (!is_due())
    for (volatile int i = 0; i < 100000; i++) {}
  action();
}

static void *work(void *action) {
  asleep(action);
  return NULL;
}

static void thread(Action *action) {
  pthread_t worker;
  pthread_create(&worker, NULL, work, action);
  pthread_detach(worker);
}

/* Each thread lives for a moment, and starts the next. */
static void *hand_on(void *action) {
  pthread_t next;
  if (is_due()) {
    ((Action *)action)();
  } else {
    pthread_create(&next, NULL, hand_on, action);
    pthread_detach(next);
  }
  return NULL;
}

static void relay_of_threads(Action *action) {
  pthread_t first;
  pthread_create(&first, NULL, hand_on, action);
  pthread_detach(first);
}

static timer_t timer;
static const struct itimerspec SOON = {.it_value.tv_nsec = 200000000};

static void ring(union sigval unused) {
  if (!is_due()) {
    timer_settime(timer, 0, &SOON, NULL);
  } else {
    timer_delete(timer);
    pending();
  }
}

static void posix_timer(Action *action) {
  struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = ring};
  pending = action;
  timer_create(CLOCK_MONOTONIC, &event, &timer);
  timer_settime(timer, 0, &SOON, NULL);
}

static void has_read(union sigval unused) { pending(); }

/* The writer is a grandchild, so that only the C library's thread tells of it. */
static void asynchronous_read(Action *action) {
  static char byte;
  static struct aiocb request;
  FILE *writer = popen(is_slow ? "(until [ -e go ]; do sleep 0.05; done; echo) &" : "echo", "r");
  request = (struct aiocb){.aio_fildes = dup(fileno(writer)), .aio_buf = &byte, .aio_nbytes = 1};
  request.aio_sigevent = (struct sigevent){.sigev_notify = SIGEV_THREAD, .sigev_notify_function = has_read};
  pclose(writer);
  pending = action;
  aio_read(&request);
}

static void *team(void *action) {
#pragma omp parallel num_threads(2)
#pragma omp single
#pragma omp task
  asleep(action);
  return NULL;
}

static void openmp_task(Action *action) {
  pthread_t master;
  pthread_create(&master, NULL, team, action);
  pthread_detach(master);
}

static int on_delete(MPI_Comm comm, int key, void *action, void *extra) {
  linger();
  /* The action's last MPI call is reached by jumps, and returns straight into MPI. */
  return ((Action *)action)();
}

static int on_copy(MPI_Comm comm, int key, void *extra, void *action, void *copy, int *keep) {
  *keep = 0;
  return on_delete(comm, key, action, extra);
}

static void delete_callback(Action *action) {
  int key;
  MPI_Comm own;
  MPI_Comm_dup(MPI_COMM_SELF, &own);
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, NULL);
  MPI_Comm_set_attr(own, key, action);
  MPI_Comm_free(&own);
}

static void copy_callback(Action *action) {
  int key;
  MPI_Comm own, copy;
  MPI_Comm_dup(MPI_COMM_SELF, &own);
  MPI_Comm_create_keyval(on_copy, MPI_COMM_NULL_DELETE_FN, &key, NULL);
  MPI_Comm_set_attr(own, key, action);
  MPI_Comm_dup(own, &copy);
  MPI_Comm_free(&copy), MPI_Comm_free(&own);
}

static void on_error(MPI_Comm *comm, int *code, ...) { asleep(pending); }

static void error_handler(Action *action) {
  MPI_Comm own;
  MPI_Errhandler handler;
  pending = action;
  MPI_Comm_dup(MPI_COMM_SELF, &own);
  MPI_Comm_create_errhandler(on_error, &handler);
  MPI_Comm_set_errhandler(own, handler);
  MPI_Comm_call_errhandler(own, MPI_ERR_OTHER);
  MPI_Comm_free(&own);
}

const struct Carrier CARRIERS[] = {
    {"asleep", asleep},
    {"computing", computing},
    {"delete_callback", delete_callback},
    {"copy_callback", copy_callback},
    {"error_handler", error_handler},
    {"thread", thread, 1},
    {"relay_of_threads", relay_of_threads, 1},
    {"posix_timer", posix_timer, 1},
    {"asynchronous_read", asynchronous_read, 1},
    {"openmp_task", openmp_task, 1},
};
const int CARRIER_COUNT = sizeof CARRIERS / sizeof *CARRIERS;

void at_finalize(Action *action, MPI_Comm comm) {
  int key;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, NULL);
  MPI_Comm_set_attr(comm, key, action);
}

void slow_sum(void *from, void *to, int *count, MPI_Datatype *type) {
  while (!is_due()) {}
}

int free_inner(MPI_Comm comm, int key, void *value, void *extra) { return MPI_Comm_free(value); }
