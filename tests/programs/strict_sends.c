/* Without an argument, 2 ranks send in all the correct ways that a synchronous send could upset.
   With one, they rely on buffering in that way. */
#include <assert.h>
#include <malloc.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD

static int rank, other;

static void expect(int value, int source, int tag, MPI_Comm comm) {
  int got[2] = {-1, -1}, count;
  MPI_Status status;
  MPI_Recv(got, 2, MPI_INT, source, tag, comm, &status);
  MPI_Get_count(&status, MPI_INT, &count);
  assert(got[0] == value && count == 1);
}

enum { WAYS = 8 };

/* The request lies behind a null one, to show that it is given back in its own place. */
static int was_cancelled(MPI_Request *request, int way) {
  MPI_Request all[2] = {MPI_REQUEST_NULL, *request};
  MPI_Status statuses[2];
  int done = 0, index[2] = {1};
  while (!done)
    switch (way) {
    case 0: MPI_Wait(&all[1], statuses), done = 1; break;
    case 1: MPI_Test(&all[1], &done, statuses); break;
    case 2: MPI_Waitall(2, all, statuses), statuses[0] = statuses[1], done = 1; break;
    case 3: MPI_Testall(2, all, &done, statuses), statuses[0] = statuses[1]; break;
    case 4: MPI_Waitany(2, all, index, statuses), done = 1; break;
    case 5: MPI_Testany(2, all, index, &done, statuses); break;
    case 6: MPI_Testsome(2, all, &done, index, statuses); break;
    default:
      MPI_Request_get_status(all[1], &done, statuses);
      if (done)
        MPI_Waitsome(2, all, &done, index, statuses);
    }
  assert(index[0] == 1);
  *request = all[1];
  MPI_Test_cancelled(statuses, &done);
  return done;
}

/* The receiver takes a message only once it has heard that it was not cancelled. */
static void settle(int cancelled, int value) {
  int theirs;
  MPI_Sendrecv(&cancelled, 1, MPI_INT, other, 2, &theirs, 1, MPI_INT, other, 2, WORLD,
               MPI_STATUS_IGNORE);
  if (!theirs)
    expect(value, other, 1, WORLD);
  MPI_Barrier(WORLD);
}

static void cancel(void) {
  int value;
  MPI_Request request, persistent;
  MPI_Send_init(&value, 1, MPI_INT, other, 1, WORLD, &persistent);
  for (int way = 0; way < WAYS; way++) {
    value = way;
    MPI_Isend(&value, 1, MPI_INT, other, 1, WORLD, &request);
    MPI_Cancel(&request);
    int cancelled = was_cancelled(&request, way);
    assert(request == MPI_REQUEST_NULL);
    value = -1;
    settle(cancelled, way);

    value = way;
    MPI_Start(&persistent);
    MPI_Cancel(&persistent);
    cancelled = was_cancelled(&persistent, way);
    assert(persistent != MPI_REQUEST_NULL);
    value = -1;
    settle(cancelled, way);
  }
  MPI_Request_free(&persistent);
}

static void to_self(MPI_Comm comm, int self) {
  MPI_Request request;
  MPI_Isend(&rank, 1, MPI_INT, self, 1, comm, &request);
  expect(rank, self, 1, comm);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Isend(&rank, 1, MPI_INT, self, 1, comm, &request);
  MPI_Cancel(&request);
  if (!was_cancelled(&request, 0))
    expect(rank, self, 1, comm);
}

static void buffered(void) {
  static char room[MPI_BSEND_OVERHEAD + 64];
  void *given;
  int size;
  MPI_Buffer_attach(room, sizeof room);
  MPI_Bsend(&rank, 1, MPI_INT, other, 1, WORLD);
  expect(other, other, 1, WORLD);
  MPI_Buffer_detach(&given, &size);
}

/* A persistent send outlives its datatype and its communicator. */
static void persistent(void) {
  int out[3] = {0, -1, 0}, in[2];
  MPI_Comm comm;
  MPI_Datatype ends;
  MPI_Request requests[2];
  MPI_Comm_dup(WORLD, &comm);
  MPI_Type_vector(2, 1, 2, MPI_INT, &ends);
  MPI_Type_commit(&ends);
  MPI_Recv_init(in, 2, MPI_INT, other, 1, comm, &requests[0]);
  MPI_Send_init(out, 1, ends, other, 1, comm, &requests[1]);
  MPI_Type_free(&ends);
  for (int step = 0; step < 4; step++) {
    if (step == 2)
      MPI_Comm_free(&comm);
    out[0] = step, out[2] = rank;
    MPI_Startall(2, requests);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    assert(in[0] == step && in[1] == other);
  }
  MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
}

static void absolute_address(void) {
  MPI_Aint address;
  MPI_Datatype there;
  MPI_Request request;
  MPI_Get_address(&rank, &address);
  MPI_Type_create_hindexed_block(1, 1, &address, MPI_INT, &there);
  MPI_Type_commit(&there);
  MPI_Isend(MPI_BOTTOM, 1, there, other, 1, WORLD, &request);
  expect(other, other, 1, WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Type_free(&there);
}

/* Only the answers show that these sends are over. Their memory must not pile up. */
static void freed(void) {
  static char out[64 << 10], in[sizeof out];
  size_t before = mallinfo2().uordblks;
  for (int i = 0; i < 200; i++) {
    MPI_Request request;
    MPI_Isend(out, sizeof out, MPI_CHAR, other, 1, WORLD, &request);
    MPI_Request_free(&request);
    assert(request == MPI_REQUEST_NULL);
    MPI_Recv(in, sizeof in, MPI_CHAR, other, 1, WORLD, MPI_STATUS_IGNORE);
  }
  MPI_Barrier(WORLD);
  assert(mallinfo2().uordblks < before + 100 * sizeof out);
}

static MPI_Comm bridge(void) {
  MPI_Comm inter;
  MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, other, 9, &inter);
  return inter;
}

static void between_groups(void) {
  MPI_Comm inter = bridge();
  MPI_Request request;
  int value = rank;
  MPI_Bcast(&value, 1, MPI_INT, rank == 0 ? MPI_ROOT : 0, inter);
  assert(value == 0);
  MPI_Isend(&rank, 1, MPI_INT, 0, 1, inter, &request);
  MPI_Request_free(&request);
  expect(other, 0, 1, inter);
  MPI_Comm_disconnect(&inter);
}

static void *exchange(void *tag) {
  for (int i = 0; i < 50; i++) {
    MPI_Request request;
    MPI_Isend(&i, 1, MPI_INT, other, (long)tag, WORLD, &request);
    expect(i, other, (long)tag, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  return NULL;
}

static void threads(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, exchange, (void *)3);
  exchange((void *)4);
  pthread_join(thread, NULL);
}

/* Its sender may be in MPI_Finalize before the receive begins. */
static void last_words(void) {
  MPI_Request request;
  if (rank == 0) {
    MPI_Isend(&rank, 1, MPI_INT, 1, 1, WORLD, &request);
    MPI_Request_free(&request);
  }
  MPI_Barrier(WORLD);
  if (rank == 1)
    expect(0, 0, 1, WORLD);
}

static void rely_on_buffering(const char *way) {
  MPI_Request request;
  if (strcmp(way, "persistent") == 0) {
    MPI_Send_init(&rank, 1, MPI_INT, other, 1, WORLD, &request);
    MPI_Start(&request);
  } else
    MPI_Isend(&rank, 1, MPI_INT, other, 1, WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE); /* @wait */
  expect(other, other, 1, WORLD);
}

int main(int argc, char **argv) {
  int level;
  MPI_Init_thread(&argc, &argv, argc > 1 ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &level);
  MPI_Comm_rank(WORLD, &rank);
  other = 1 - rank;
  if (argc > 1)
    rely_on_buffering(argv[1]);
  else {
    cancel(), to_self(WORLD, rank), to_self(MPI_COMM_SELF, 0);
    buffered(), persistent(), absolute_address();
    freed(), between_groups(), threads(), last_words();
  }
  MPI_Finalize();
  return fputs("done\n", stdout) < 0;
}
