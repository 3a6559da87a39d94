/* queues MODE [N|multiple]: leaves known messages pending. Each mode says how many ranks it needs. */
#define _GNU_SOURCE
#include "ready.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#define WORLD MPI_COMM_WORLD
enum { LONG = 1 << 20, NEVER = 99 };
static char buffer[LONG];
static MPI_Request requests[1 << 17];
static int pending, number;

static void post(int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm) {
  MPI_Irecv(buffer, count, type, peer, tag, comm, &requests[pending++]);
}

static void wait_all(void) {
  ready();
  MPI_Waitall(pending, requests, MPI_STATUSES_IGNORE);
}

static MPI_Comm named(MPI_Comm comm, const char *name) {
  MPI_Comm_set_name(comm, name);
  return comm;
}

/* 3 ranks. */
void basic(void) {
  if (rank == 0) {
    MPI_Datatype triple;
    MPI_Type_contiguous(3, MPI_DOUBLE, &triple);
    MPI_Type_commit(&triple);
    post(10, MPI_INT, 1, 5, WORLD);
    post(2, triple, MPI_ANY_SOURCE, 6, WORLD);
    post(0, MPI_INT, 2, MPI_ANY_TAG, WORLD);
    MPI_Isend(buffer, LONG / 8, MPI_DOUBLE, 2, 11, WORLD, &requests[pending++]);
    wait_all();
  } else if (rank == 1) {
    MPI_Send(buffer, 3, MPI_INT, 0, 8, WORLD);
    ready();
    MPI_Ssend(buffer, 1, MPI_INT, 2, 12, WORLD);
  } else {
    ready();
    MPI_Recv(buffer, 1, MPI_DOUBLE, 0, 13, WORLD, MPI_STATUS_IGNORE);
  }
}

/* 4 ranks. Every communicator numbers them in another order than the world. */
void communicators(void) {
  MPI_Comm half, copy, bridge;
  MPI_Comm_split(WORLD, rank % 2, -rank, &half);
  MPI_Comm_dup(WORLD, &copy);
  MPI_Intercomm_create(half, 0, WORLD, rank % 2 ? 2 : 3, 1, &bridge);
  named(half, "half"), named(copy, "copy"), named(bridge, "bridge");
  MPI_Barrier(WORLD);
  post(1, MPI_INT, rank / 2, 20, half);
  if (rank == 0) {
    post(1, MPI_INT, 0, 21, bridge);
    post(1, MPI_INT, 1, 22, copy);
    post(1, MPI_INT, 0, 23, MPI_COMM_SELF);
  } else if (rank == 1) {
    MPI_Send(buffer, 1, MPI_INT, 0, 22, WORLD);
    MPI_Issend(buffer, 1, MPI_INT, 0, 24, bridge, &requests[pending++]);
  }
  wait_all();
}

/* 2 ranks. Only the started receive and the last one are pending. */
void finished_requests(void) {
  MPI_Request idle[2], used, done, cancelled;
  int other = 1 - rank, flag = 0;
  MPI_Recv_init(buffer, 1, MPI_INT, other, 30, WORLD, &idle[0]);
  MPI_Send_init(buffer, LONG, MPI_CHAR, other, 31, WORLD, &idle[1]);
  MPI_Recv_init(buffer, 1, MPI_INT, other, 32, WORLD, &used);
  MPI_Irecv(buffer, 1, MPI_INT, other, 33, WORLD, &done);
  MPI_Irecv(buffer, 1, MPI_INT, other, 34, WORLD, &cancelled);
  MPI_Cancel(&cancelled);
  MPI_Start(&used);
  MPI_Isend(buffer, 1, MPI_INT, other, 33, WORLD, &requests[pending++]);
  MPI_Send(buffer, 1, MPI_INT, other, 32, WORLD);
  MPI_Wait(&used, MPI_STATUS_IGNORE);
  while (!flag)
    MPI_Request_get_status(done, &flag, MPI_STATUS_IGNORE);
  post(1, MPI_INT, MPI_PROC_NULL, 35, WORLD);
  MPI_Recv_init(buffer, 1, MPI_INT, other, 36, WORLD, &requests[pending]);
  MPI_Start(&requests[pending++]);
  post(1, MPI_INT, other, 37, WORLD);
  wait_all();
}

/* 2 ranks. Rank 0 never comes back to send the rest of its message. */
void half_sent(void) {
  /* Until a pair of ranks has connected, UCX keeps even the start of a long message at its sender. */
  if (rank == 0)
    MPI_Ssend(buffer, 1, MPI_INT, 1, 59, WORLD);
  else
    MPI_Recv(buffer, 1, MPI_INT, 0, 59, WORLD, MPI_STATUS_IGNORE);
  MPI_Barrier(WORLD);
  if (rank == 0) {
    MPI_Datatype strided;
    MPI_Type_vector(LONG / 2, 1, 2, MPI_CHAR, &strided);
    MPI_Type_commit(&strided);
    MPI_Isend(buffer, 1, strided, 1, 60, WORLD, requests);
    ready();
    pause();
  }
  post(LONG, MPI_CHAR, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD);
  post(1, MPI_INT, 0, 61, WORLD);
  wait_all();
}

/* 2 ranks. */
void creating(void) {
  MPI_Comm copy;
  post(1, MPI_INT, 1 - rank, 70, WORLD);
  if (rank == 1)
    wait_all();
  ready();
  MPI_Comm_dup(WORLD, &copy);
}

/* 2 ranks. */
void probes(void) {
  MPI_Message message;
  ready();
  if (rank == 0)
    MPI_Probe(1, 40, WORLD, MPI_STATUS_IGNORE);
  else
    MPI_Mprobe(MPI_ANY_SOURCE, 41, WORLD, &message, MPI_STATUS_IGNORE);
}

/* 2 ranks. */
void collective(void) {
  ready();
  if (rank == 0)
    MPI_Bcast(buffer, LONG, MPI_CHAR, 0, WORLD);
  else
    MPI_Barrier(WORLD);
}

static void *receive(void *tag) {
  MPI_Recv(buffer, 1, MPI_INT, 1 - rank, (long)tag, WORLD, MPI_STATUS_IGNORE);
  return NULL;
}

/* 2 ranks, under MPI_THREAD_MULTIPLE. */
void threads(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, receive, (void *)50);
  ready();
  MPI_Ssend(buffer, 1, MPI_INT, 1 - rank, 51, WORLD);
}

/* Rank 0 posts N receives. */
void many(void) {
  for (int tag = 0; rank == 0 && tag < number; tag++)
    post(1, MPI_INT, size - 1, tag, WORLD);
  ready();
  MPI_Barrier(WORLD);
  MPI_Recv(buffer, 1, MPI_INT, 0, NEVER, WORLD, MPI_STATUS_IGNORE);
}

/* Open MPI: stands for a release in which ob1's fragments have grown. */
void other_layout(void) {
  char name[4096] = "", line[4096];
  for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
    if (strstr(line, "mca_pml_ob1"))
      sscanf(strchr(line, '/'), "%s", name);
  size_t *class = dlsym(dlopen(*name ? name : NULL, RTLD_NOW), "mca_pml_ob1_recv_frag_t_class");
  class[7] += 8;
  basic();
}

/* Only root may read such a process, and not its owner. */
void undumpable(void) {
  prctl(PR_SET_DUMPABLE, 0);
  basic();
}

int main(int argc, char **argv) {
  int is_multiple = !strcmp(argv[1], "threads") || !strcmp(argv[argc - 1], "multiple");
  int provided, level = is_multiple ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  MPI_Init_thread(&argc, &argv, level, &provided);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &size);
  number = argc > 2 ? atoi(argv[2]) : 0;
  ((void (*)(void))dlsym(RTLD_DEFAULT, argv[1]))();
  MPI_Finalize();
  return 0;
}
