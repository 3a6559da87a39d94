/* racing MODE [wait]: correct programs, mostly of two ranks, that strain the recorder's tables. With `wait`,
   the ranks then stay until the file "go" appears. */
#define _GNU_SOURCE
#include "ready.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
enum { MANY = 100, BRIDGES = 6 };
static MPI_Comm comm = WORLD, local[BRIDGES], peer[BRIDGES], bridge[BRIDGES];
static int other, tokens[MANY];
static volatile int is_done;

static void *send_persistently(void *unused) {
  MPI_Request request;
  usleep(200000);
  MPI_Send_init(&rank, 1, MPI_INT, 0, 2, WORLD, &request);
  MPI_Start(&request), MPI_Wait(&request, IGNORE), MPI_Request_free(&request);
  return NULL;
}

/* MPICH gives out again the handles that a long MPI_Waitall has finished so far. */
void reused_request(void) {
  MPI_Request requests[MANY];
  MPI_Status statuses[MANY];
  pthread_t thread;
  for (int i = 0; rank == 1 && i < MANY; i++)
    MPI_Irecv(&tokens[i], 1, MPI_INT, 0, 1, WORLD, &requests[i]);
  MPI_Barrier(WORLD);
  if (rank == 1) {
    pthread_create(&thread, NULL, send_persistently, NULL);
    MPI_Waitall(MANY, requests, statuses);
    pthread_join(thread, NULL);
  }
  for (int i = 0; rank == 0 && i < MANY; i++) {
    if (i == MANY - 1)
      MPI_Recv(tokens, 1, MPI_INT, 1, 2, WORLD, IGNORE), usleep(100000);
    MPI_Send(&rank, 1, MPI_INT, 1, 1, WORLD);
  }
}

static void *make_bridge(void *index) {
  long at = (long)index;
  MPI_Intercomm_create(local[at], 0, peer[at], other, 0, &bridge[at]);
  return NULL;
}

void bridges(void) {
  pthread_t threads[BRIDGES];
  for (int i = 0; i < BRIDGES; i++)
    MPI_Comm_split(WORLD, rank, 0, &local[i]), MPI_Comm_dup(WORLD, &peer[i]);
  for (long i = 0; i < BRIDGES; i++)
    pthread_create(&threads[i], NULL, make_bridge, (void *)(rank ? BRIDGES - 1 - i : i));
  for (int i = 0; i < BRIDGES; i++)
    pthread_join(threads[i], NULL);
  for (int i = 0; i < BRIDGES; i++)
    for (int j = 0; j <= i; j++)
      MPI_Sendrecv_replace(tokens, 1, MPI_INT, 0, i, 0, i, bridge[i], IGNORE);
}

/* For three ranks. Rank 1 is no leader, so the tag that it gives means nothing. */
void dummy_tags(void) {
  MPI_Comm_split(WORLD, rank > 0, -rank, &comm);
  for (int i = 0; i < 2; i++)
    MPI_Intercomm_create(comm, 0, WORLD, 2 - rank, rank == 1 ? 0 : 1 - i, &bridge[i]);
  if (rank == 0)
    MPI_Send(&rank, 1, MPI_INT, 1, 0, bridge[1]);
  else if (rank == 1)
    MPI_Recv(tokens, 1, MPI_INT, 0, 0, bridge[1], IGNORE);
}

/* Rank 0 makes more groups than the recorder numbers, and rank 1 joins only the last. */
void many_groups(void) {
  MPI_Group all, alone;
  MPI_Comm_group(WORLD, &all);
  MPI_Group_incl(all, 1, &rank, &alone);
  for (int tag = 0; rank == 0 && tag < 5000; tag++)
    MPI_Comm_create_group(WORLD, alone, tag, &comm), MPI_Comm_free(&comm);
  MPI_Comm_create_group(WORLD, all, 0, &comm);
  MPI_Allreduce(&rank, tokens, 1, MPI_INT, MPI_SUM, comm);
}

static int send_on_delete(MPI_Comm comm, int key, void *value, void *extra) {
  MPI_Send(&rank, 1, MPI_INT, 1, 3, WORLD);
  STAY;
  return MPI_SUCCESS;
}

void callback(void) {
  int key;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, send_on_delete, &key, NULL);
  if (rank == 0)
    MPI_Comm_set_attr(comm, key, NULL);
  MPI_Comm_free(&comm);
  if (rank == 1)
    MPI_Recv(tokens, 1, MPI_INT, 0, 3, WORLD, IGNORE);
}

static void *fork_children(void *unused) {
  for (int i = 0; i < 200; i++)
    fork() == 0 ? exit(0) : (void)wait(NULL);
  is_done = 1;
  return NULL;
}

void forking(void) {
  MPI_Request requests[MANY];
  MPI_Status statuses[MANY];
  pthread_t thread;
  for (int i = 0; i < MANY; i++)
    MPI_Send_init(&rank, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[i]);
  pthread_create(&thread, NULL, fork_children, NULL);
  while (!is_done)
    MPI_Startall(MANY, requests), MPI_Waitall(MANY, requests, statuses);
  pthread_join(thread, NULL);
}

int main(int argc, char **argv) {
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &size);
  MPI_Comm_rank(WORLD, &rank);
  other = 1 - rank;
  ((void (*)(void))dlsym(RTLD_DEFAULT, argv[1]))();
  MPI_Barrier(WORLD);
  ready();
  while (argc > 2 && access("go", F_OK) != 0)
    usleep(1000);
  return MPI_Finalize();
}
