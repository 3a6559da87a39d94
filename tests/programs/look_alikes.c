/* look_alikes MODE: correct programs of 3 ranks that look hung until the file "go" appears. */
#define _GNU_SOURCE
#include "ready.h"
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
enum { LONG = 1 << 22 };
static char out[LONG], in[LONG], *program;

static void (*after_finalize)(void);

static void linger(void) {
  while (access("go", F_OK) != 0)
    usleep(1000);
}
static void send(int to) { MPI_Send(out, 1, MPI_INT, to, 0, WORLD); }
static void receive(int from) { MPI_Recv(in, 1, MPI_INT, from, 0, WORLD, IGNORE); }

/* In these, ranks 0 and 1 wait for each other, but rank 2 can free rank 0. */
static void rescue(void) {
  if (rank == 0)
    send(1);
  else if (rank == 1)
    receive(0);
  else
    linger(), send(0);
}

void wildcard(void) {
  if (rank == 0)
    receive(MPI_ANY_SOURCE);
  rescue();
}

void wait_any(void) {
  MPI_Request requests[3] = {MPI_REQUEST_NULL};
  if (rank == 0) {
    MPI_Recv_init(in, 1, MPI_INT, 1, 5, WORLD, &requests[0]);
    MPI_Irecv(in, 1, MPI_INT, 1, 0, WORLD, &requests[1]);
    MPI_Irecv(in + 8, 1, MPI_INT, 2, 0, WORLD, &requests[2]);
    MPI_Waitany(3, requests, &size, IGNORE);
    MPI_Cancel(&requests[1]);
    MPI_Wait(&requests[1], IGNORE);
  }
  rescue();
}

/* All but the last of these requests are over, though none has met a receive or a send. */
void harmless_requests(void) {
  static char space[2 * LONG];
  MPI_Request requests[6];
  if (rank == 0) {
    MPI_Buffer_attach(space, sizeof space);
    MPI_Ibsend(out, LONG, MPI_CHAR, 1, 1, WORLD, &requests[0]);
    MPI_Isend(out, 2000, MPI_CHAR, 1, 2, WORLD, &requests[1]);
    MPI_Irecv(in, 1, MPI_INT, MPI_PROC_NULL, 3, WORLD, &requests[2]);
    MPI_Recv_init(in, 1, MPI_INT, 1, 4, WORLD, &requests[3]);
    MPI_Irecv(in, 1, MPI_INT, 1, 5, WORLD, &requests[4]);
    MPI_Cancel(&requests[4]);
    MPI_Irecv(in, 1, MPI_INT, 2, 0, WORLD, &requests[5]);
    MPI_Waitall(6, requests, MPI_STATUSES_IGNORE);
  }
  rescue();
  for (int tag = 1; rank == 1 && tag <= 2; tag++)
    MPI_Recv(in, LONG, MPI_CHAR, 0, tag, WORLD, IGNORE);
  MPI_Barrier(WORLD);
}

/* Rank 0 is stopped while its small sends are buffered or held up. The test resumes it. */
void small_sends(void) {
  for (int go = 0; !go; MPI_Allreduce(MPI_IN_PLACE, &go, 1, MPI_INT, MPI_MAX, WORLD)) {
    for (int i = 0; i < 50; i++)
      MPI_Send(out, 2000, MPI_CHAR, (rank + 1) % 3, 0, WORLD);
    for (int i = 0; i < 50; i++)
      MPI_Recv(in, 2000, MPI_CHAR, (rank + 2) % 3, 0, WORLD, IGNORE);
    go = access("go", F_OK) == 0;
  }
}

/* Rank 0's long message was sent, and its rest goes only when rank 0 enters MPI again. */
void transfer(void) {
  MPI_Request request;
  MPI_Datatype strided;
  MPI_Type_vector(LONG / 2, 1, 2, MPI_CHAR, &strided);
  MPI_Type_commit(&strided);
  if (rank == 0) {
    MPI_Isend(out, 1, strided, 1, 1, WORLD, &request);
    linger();
    MPI_Wait(&request, IGNORE);
  } else if (rank == 1) {
    MPI_Recv(in, LONG, MPI_CHAR, 0, 1, WORLD, IGNORE);
  }
  MPI_Barrier(WORLD);
}

static void slow_sum(void *from, void *to, int *count, MPI_Datatype *type) { linger(); }

void slow_callback(void) {
  MPI_Op sum;
  MPI_Op_create(slow_sum, 1, &sum);
  MPI_Allreduce(out, in, 1, MPI_INT, sum, WORLD);
}

/* The others leave the reduction, and wait in a barrier for its root. */
void run_ahead(void) {
  MPI_Op sum;
  MPI_Op_create(slow_sum, 1, &sum);
  MPI_Reduce(out, in, 1, MPI_INT, sum, 0, WORLD);
  MPI_Bcast(out, 1, MPI_INT, 1, WORLD);
  MPI_Barrier(WORLD);
}

static int send_on_delete(MPI_Comm comm, int key, void *value, void *extra) {
  linger(), send(1), send(2);
  return MPI_SUCCESS;
}

void finalize_callback(void) {
  int key;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, send_on_delete, &key, NULL);
  rank == 0 ? (void)MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL) : receive(0);
}

#if MPI_VERSION >= 4
static MPI_Session session;
static void close_session(void) { linger(), MPI_Session_finalize(&session); }

/* MPICH runs the callback only when the session ends, after MPI_Finalize has returned. */
void open_session(void) {
  if (rank == 0)
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session), after_finalize = close_session;
  finalize_callback();
}
#endif

static void *send_later(void *unused) {
  linger(), send(1);
  return NULL;
}

void other_thread(void) {
  pthread_t thread;
  if (rank == 0)
    pthread_create(&thread, NULL, send_later, NULL);
  receive((rank + 2) % 3);
  rank == 0 ? (void)pthread_join(thread, NULL) : send((rank + 1) % 3);
}

void spawned_peer(void) {
  MPI_Comm other;
  MPI_Comm_get_parent(&other);
  if (other != MPI_COMM_NULL) {
    linger();
    MPI_Send(out, 1, MPI_INT, 0, 0, other);
  } else {
    MPI_Comm_spawn(program, (char *[]){"spawned_peer", NULL}, 1, MPI_INFO_NULL, 0, WORLD, &other, MPI_ERRCODES_IGNORE);
    if (rank == 0)
      MPI_Recv(in, 1, MPI_INT, MPI_ANY_SOURCE, 0, other, IGNORE);
    MPI_Barrier(WORLD);
  }
  MPI_Comm_disconnect(&other);
}

/* For a tool or a library that is slow inside a call: a ring of short sends, then a collective. */
void plain(void) {
  send((rank + 1) % 3), receive((rank + 2) % 3);
#ifdef MPI_MODE_CREATE
  MPI_File file;
  MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
  MPI_File_write_at_all(file, rank * 4, "slow", 4, MPI_CHAR, IGNORE);
  MPI_File_close(&file);
#endif
}

int main(int argc, char **argv) {
  program = argv[0];
  MPI_Init_thread(&argc, &argv, strcmp(argv[1], "other_thread") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &size);
  MPI_Comm_rank(WORLD, &rank);
  ready();
  ((void (*)(void))dlsym(RTLD_DEFAULT, argv[1]))();
  MPI_Finalize();
  if (after_finalize)
    after_finalize();
  return 0;
}
