/* workout [ROUNDS [END]]: makes nearly every kind of call and checks the results, on 4 ranks.
   With END, rank 0 then waits for a tag that rank 1 has not sent. That can be proven only if the
   recorder's counts came through all of this in balance. */
#include "ready.h"
#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
static int left, right;

static void point_to_point(MPI_Comm comm, int tag) {
  int got[6], flag = 0, index, count, indexes[12];
  MPI_Request r[12];
  MPI_Message message;
  MPI_Status status;
  for (int i = 0; i < 4; i++)
    MPI_Irecv(&got[i], 1, MPI_INT, i % 2 ? left : MPI_ANY_SOURCE, tag, comm, &r[i]);
  MPI_Barrier(comm);
  MPI_Rsend(&rank, 1, MPI_INT, right, tag, comm);
  MPI_Ssend(&rank, 1, MPI_INT, right, tag, comm);
  MPI_Bsend(&rank, 1, MPI_INT, right, tag, comm);
  MPI_Issend(&rank, 1, MPI_INT, right, tag, comm, &r[4]);
  MPI_Waitany(5, r, &index, IGNORE);
  do
    MPI_Testany(5, r, &index, &flag, IGNORE);
  while (!flag);
  MPI_Waitsome(5, r, &count, indexes, MPI_STATUSES_IGNORE);
  while (count != MPI_UNDEFINED)
    MPI_Testsome(5, r, &count, indexes, MPI_STATUSES_IGNORE);
  assert(got[0] + got[1] + got[2] + got[3] == 4 * left);

  MPI_Sendrecv(&rank, 1, MPI_INT, right, tag, got, 1, MPI_INT, left, MPI_ANY_TAG, comm, &status);
  assert(status.MPI_TAG == tag && status.MPI_SOURCE == left);
  MPI_Sendrecv_replace(got, 1, MPI_INT, left, tag, right, tag, comm, IGNORE);
  assert(got[0] == rank);

  MPI_Isend(&rank, 1, MPI_INT, right, tag, comm, &r[0]);
  MPI_Ibsend(&rank, 1, MPI_INT, right, tag, comm, &r[1]);
  MPI_Isend(&rank, 1, MPI_INT, MPI_PROC_NULL, tag, comm, &r[2]);
  MPI_Probe(left, tag, comm, IGNORE);
  MPI_Mprobe(left, MPI_ANY_TAG, comm, &message, IGNORE);
  MPI_Mrecv(got, 1, MPI_INT, &message, IGNORE);
  do
    MPI_Improbe(left, tag, comm, &flag, &message, IGNORE);
  while (!flag);
  MPI_Imrecv(got, 1, MPI_INT, &message, &r[3]);
  MPI_Irecv(got + 1, 1, MPI_INT, left, tag + 1, comm, &r[4]);
  MPI_Cancel(&r[4]);
  MPI_Irecv(got + 2, 1, MPI_INT, MPI_PROC_NULL, tag, comm, &r[5]);
  do
    MPI_Testall(6, r, &flag, MPI_STATUSES_IGNORE);
  while (!flag);

  MPI_Send_init(&rank, 1, MPI_INT, right, tag, comm, &r[0]);
  MPI_Recv_init(got, 1, MPI_INT, MPI_ANY_SOURCE, tag, comm, &r[1]);
  MPI_Status both[2];
  MPI_Startall(2, r), MPI_Waitall(2, r, both);
  for (int i = 0; i < 2; i++)
    MPI_Startall(2, r), MPI_Wait(r, MPI_STATUS_IGNORE), MPI_Wait(r + 1, MPI_STATUS_IGNORE);
  MPI_Request_free(&r[0]), MPI_Request_free(&r[1]);
  MPI_Barrier(comm);
}

static void communicators(void) {
  MPI_Comm half, bridge, merged, ring, copy, pair;
  MPI_Group all, two;
  MPI_Request request;
  int sum, around[2];
  MPI_Comm_split(WORLD, rank % 2, -rank, &half);
  MPI_Intercomm_create(half, 0, WORLD, rank % 2 ? 2 : 3, 1, &bridge);
  MPI_Intercomm_merge(bridge, rank % 2, &merged);
  MPI_Cart_create(WORLD, 1, &size, (int[]){1}, 0, &ring);
  MPI_Comm_idup(ring, &copy, &request), MPI_Wait(&request, IGNORE);
  MPI_Neighbor_allgather(&rank, 1, MPI_INT, around, 1, MPI_INT, copy);
  MPI_Iallreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, merged, &request), MPI_Wait(&request, IGNORE);
  assert(around[0] == left && around[1] == right && sum == 6);
  MPI_Comm_group(WORLD, &all);
  MPI_Group_incl(all, 2, (int[]){0, 1}, &two);
  if (rank < 2)
    MPI_Comm_create_group(WORLD, two, 3, &pair), MPI_Barrier(pair), MPI_Comm_free(&pair);
  MPI_Group_free(&all), MPI_Group_free(&two);
  point_to_point(copy, 1);
  MPI_Comm *made[] = {&half, &bridge, &merged, &ring, &copy};
  for (int i = 0; i < 5; i++)
    MPI_Comm_free(made[i]);
}

static void windows_and_files(void) {
  int *cell, read;
  MPI_Win window;
  MPI_Group all, origin, target;
  MPI_File file;
  MPI_Win_allocate(64, 1, MPI_INFO_NULL, WORLD, &cell, &window);
  MPI_Win_fence(0, window), MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
  MPI_Comm_group(WORLD, &all);
  MPI_Group_incl(all, 1, &left, &origin), MPI_Group_incl(all, 1, &right, &target);
  MPI_Win_post(origin, 0, window), MPI_Win_start(target, 0, window);
  MPI_Put(&rank, 1, MPI_INT, right, 0, 1, MPI_INT, window);
  MPI_Win_complete(window), MPI_Win_wait(window);
  assert(*cell == left);
  MPI_Win_lock_all(0, window), MPI_Win_flush_all(window), MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
  assert(MPI_File_open(WORLD, "none/data", MPI_MODE_RDONLY, MPI_INFO_NULL, &file) != MPI_SUCCESS);
  MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
  MPI_File_write_at_all(file, 4 * rank, &rank, 1, MPI_INT, IGNORE);
  MPI_File_read_at_all(file, 4 * rank, &read, 1, MPI_INT, IGNORE);
  MPI_File_close(&file);
  assert(read == rank);
}

/* Messages to itself need no other rank, so millions of them are quick on few cores. */
static void *churn(void *rounds) {
  static _Atomic int next_tag;
  for (long i = 0, got; i < (long)rounds; i++) {
    int tag = 100 + next_tag++ % 30000000;
    MPI_Request r[2];
    MPI_Irecv(&got, 1, MPI_LONG, rank, tag, WORLD, &r[0]);
    MPI_Isend(&i, 1, MPI_LONG, rank, tag, WORLD, &r[1]);
    MPI_Waitall(2, r, MPI_STATUSES_IGNORE);
    assert(got == i);
  }
  return NULL;
}

static long peak_kib(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

static void churn_all(long rounds) {
  pthread_t thread;
  pthread_create(&thread, NULL, churn, (void *)(rounds / 10));
  churn((void *)rounds);
  pthread_join(thread, NULL);
  for (MPI_Comm own; (rounds -= 100) > 0; MPI_Comm_free(&own)) {
    MPI_Comm_dup(MPI_COMM_SELF, &own);
    MPI_Sendrecv_replace(&size, 1, MPI_INT, 0, 0, 0, 0, own, IGNORE);
  }
}

int main(int argc, char **argv) {
  static char space[4096];
  long rounds = argc > 1 ? atol(argv[1]) : 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &size);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &size);
  left = (rank + size - 1) % size, right = (rank + 1) % size;
  MPI_Buffer_attach(space, sizeof space);
  point_to_point(WORLD, 5), communicators(), windows_and_files();
  if (rank == 0) {
    churn_all(rounds / 10);
    long before = peak_kib();
    churn_all(rounds);
    printf("grew by %ld KiB\n", peak_kib() - before), fflush(stdout);
  }
  if (argc > 2 && rank == 1)
    MPI_Send(&rank, 1, MPI_INT, 0, 123456, WORLD);
  if (argc > 2 && rank == 0)
    MPI_Recv(&size, 1, MPI_INT, 1, 5, WORLD, IGNORE);
  MPI_Barrier(WORLD);
  MPI_Finalize();
  return 0;
}
