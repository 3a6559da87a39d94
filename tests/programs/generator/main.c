/* main SEED CAN_SPAWN [CARRIER]: a correct program, drawn from SEED, that looks hung until the file
   "go" appears.

   It is a sequence of steps. In each, all ranks make an exchange on some communicator, and one of
   them takes part by way of a carrier. In one step that rank is late. */
#include "carriers.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define COUNT(array) ((int)(sizeof array / sizeof *array))
enum { LONG = 1 << 20, RELEASE = 99 };

static char out[LONG], in[8 * LONG], *program;
static unsigned long long seed;
static int rank, size, late, tag, bytes;
/* All have every rank. `me` and `late` are ranks in `comm`. */
static MPI_Comm comm, side;
static int me;
static MPI_Win window;
static MPI_Op sum;

/* All ranks draw the same numbers. */
static int draw(int choices) {
  seed = seed * 6364136223846793005u + 1442695040888963407u;
  return (seed >> 33) % choices;
}

#define EACH_OTHER(peer) for (int peer = 0; peer < size; peer++) if (peer != late)

static int receive(void) {
  if (me != late)
    return MPI_Recv(in, LONG, MPI_CHAR, tag % 2 ? late : MPI_ANY_SOURCE, tag, comm, IGNORE);
  EACH_OTHER(peer) MPI_Send(out, bytes, MPI_CHAR, peer, tag, comm);
  return 0;
}

static int send(void) {
  if (me != late)
    return (tag % 2 ? MPI_Ssend : MPI_Send)(out, bytes, MPI_CHAR, late, tag, comm);
  EACH_OTHER(peer) MPI_Recv(in, LONG, MPI_CHAR, peer, MPI_ANY_TAG, comm, IGNORE);
  return 0;
}

static int probe(void) {
  MPI_Message message;
  if (me == late)
    return receive();
  MPI_Mprobe(late, tag, comm, &message, IGNORE);
  return MPI_Mrecv(in, LONG, MPI_CHAR, &message, IGNORE);
}

static int ring(void) {
  MPI_Request requests[2];
  MPI_Status statuses[2];
  int first;
  MPI_Recv_init(in, LONG, MPI_CHAR, (me + size - 1) % size, tag, comm, &requests[0]);
  MPI_Send_init(out, bytes, MPI_CHAR, (me + 1) % size, tag, comm, &requests[1]);
  MPI_Startall(2, requests);
  if (tag % 2)
    MPI_Waitany(2, requests, &first, IGNORE);
  MPI_Waitall(2, requests, statuses);
  MPI_Request_free(&requests[0]);
  return MPI_Request_free(&requests[1]);
}

static int barrier(void) { return MPI_Barrier(comm); }
static int broadcast(void) { return MPI_Bcast(in, bytes, MPI_CHAR, late, comm); }
static int gather(void) { return MPI_Gather(out, bytes, MPI_CHAR, in, bytes, MPI_CHAR, tag % size, comm); }
static int reduce(void) { return MPI_Allreduce(out, in, 4, MPI_INT, MPI_MAX, comm); }

static int reduce_later(void) {
  MPI_Request request;
  MPI_Ireduce(out, in, 4, MPI_INT, MPI_MAX, tag % size, comm, &request);
  return MPI_Wait(&request, IGNORE);
}

static int split(void) {
  MPI_Comm part;
  MPI_Comm_split(comm, me % 2, 0, &part);
  MPI_Barrier(part);
  return MPI_Comm_free(&part);
}

static int fence(void) {
  MPI_Win_fence(0, window);
  MPI_Put(out, 4, MPI_CHAR, (rank + 1) % size, 0, 4, MPI_CHAR, window);
  return MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
}

static int post_and_start(void) {
  MPI_Group all;
  MPI_Win_get_group(window, &all);
  MPI_Win_post(all, 0, window), MPI_Win_start(all, 0, window);
  MPI_Get(in, 4, MPI_CHAR, (rank + 1) % size, 0, 4, MPI_CHAR, window);
  MPI_Win_complete(window), MPI_Group_free(&all);
  return MPI_Win_wait(window);
}

/* The late rank has taken the lock before the step. */
static int lock(void) {
  if (me != late) {
    MPI_Win_lock(tag % 2 ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 0, 0, window);
    MPI_Get(in, 4, MPI_CHAR, 0, 0, 4, MPI_CHAR, window);
  }
  return MPI_Win_unlock(0, window);
}

static const struct {
  const char *name;
  Action *run;
} EXCHANGES[] = {
    {"receive", receive}, {"send", send},     {"probe", probe},   {"ring", ring},
    {"barrier", barrier}, {"broadcast", broadcast}, {"gather", gather}, {"reduce", reduce},
    {"reduce_later", reduce_later}, {"split", split},
    {"fence", fence},     {"post_and_start", post_and_start}, {"lock", lock},
};
/* The last ones need the window, which is gone by MPI_Finalize. */
enum { ONE_SIDED = 3 };
static Action *exchange;

static int exchange_and_tell(void) {
  exchange();
  return MPI_Send(out, 0, MPI_CHAR, rank, RELEASE, side);
}

/* Its inner communicator is freed by a tail call, and the next one made may get that handle. */
static void drop_cached_communicator(void) {
  static MPI_Comm outer, inner;
  int key;
  MPI_Comm_dup(WORLD, &outer), MPI_Comm_dup(outer, &inner);
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, free_inner, &key, NULL);
  MPI_Comm_set_attr(outer, key, &inner);
  MPI_Comm_free(&outer);
  MPI_Comm_dup(WORLD, &outer);
}

static void draw_step(int exchanges, const char *carrier) {
  static const int BYTES[] = {4, 2048, 70000, LONG};
  int kind = draw(3), chosen = draw(exchanges);
  comm = WORLD;
  if (kind == 1)
    MPI_Comm_dup(WORLD, &comm);
  else if (kind == 2)
    MPI_Comm_split(WORLD, 0, -rank, &comm);
  MPI_Comm_rank(comm, &me);
  late = draw(size), tag = draw(40), bytes = BYTES[draw(COUNT(BYTES))];
  exchange = EXCHANGES[chosen].run;
  if (rank == 0)
    printf("%s%s by %s\n", is_slow ? "late " : "", EXCHANGES[chosen].name, carrier), fflush(stdout);
}

static void step(const struct Carrier *carrier) {
  draw_step(COUNT(EXCHANGES), carrier->name);
  if (exchange == lock && me == late) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    MPI_Put(out, 4, MPI_CHAR, 0, 0, 4, MPI_CHAR, window);
    MPI_Win_flush(0, window);
  }
  MPI_Barrier(side);
  if (me != late) {
    exchange();
  } else if (carrier->is_threaded) {
    carrier->start(exchange_and_tell);
    MPI_Recv(NULL, 0, MPI_CHAR, rank, RELEASE, side, IGNORE);
  } else {
    carrier->start(exchange);
  }
  MPI_Barrier(side);
}

/* The late one is a process of another job. */
static void spawn(void) {
  MPI_Comm child;
  drop_cached_communicator();
  MPI_Comm_spawn(program, (char *[]){"0", "0", NULL}, 1, MPI_INFO_NULL, 0, WORLD, &child, MPI_ERRCODES_IGNORE);
  if (rank == 0)
    MPI_Recv(in, 1, MPI_INT, 0, 0, child, IGNORE);
  MPI_Barrier(WORLD);
  MPI_Comm_disconnect(&child);
}

/* The root is slow in its operator. Others may leave the reduction, or not have reached it. */
static void slow_operator(void) {
  MPI_Op_create(slow_sum, 1, &sum);
  MPI_Reduce(out, in, 1, MPI_INT, sum, draw(size), WORLD);
  MPI_Barrier(WORLD);
}

static const char *const SPECIAL[] = {"finalize", "finalize", "operator", "spawn"};

int main(int argc, char **argv) {
  MPI_Comm parent;
  int provided, *memory;
  program = argv[0], seed = atoll(argv[1]) * 0x9e3779b97f4a7c15u;
  int way = draw(CARRIER_COUNT + COUNT(SPECIAL) - !atoi(argv[2]));
  const char *name = argc > 3 ? argv[3] : way < CARRIER_COUNT ? CARRIERS[way].name : SPECIAL[way - CARRIER_COUNT];
  const struct Carrier *slow = NULL;
  for (int i = 0; i < CARRIER_COUNT; i++)
    slow = strcmp(CARRIERS[i].name, name) ? slow : &CARRIERS[i];
  int has_threads = draw(2) || (slow && slow->is_threaded);

  MPI_Init_thread(&argc, &argv, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
  MPI_Comm_get_parent(&parent);
  if (parent != MPI_COMM_NULL) {
    is_slow = 1, linger();
    MPI_Send(out, 1, MPI_INT, 0, 0, parent);
    MPI_Comm_disconnect(&parent);
    return MPI_Finalize();
  }
  MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
  MPI_Comm_dup(WORLD, &side);
  MPI_Win_allocate(64, 1, MPI_INFO_NULL, WORLD, &memory, &window);

  /* Threads that earlier steps left behind would hide the slow one. */
  for (int steps = draw(6); steps > 0; steps--) {
    const struct Carrier *carrier = &CARRIERS[draw(CARRIER_COUNT)];
    if (draw(4) == 0)
      drop_cached_communicator();
    step(carrier->is_threaded ? CARRIERS : carrier);
  }
  is_slow = 1;
  if (slow)
    step(slow);
  else if (!strcmp(name, "spawn"))
    spawn();
  else if (!strcmp(name, "operator"))
    slow_operator();
  MPI_Win_free(&window);
  if (!strcmp(name, "finalize")) {
    draw_step(COUNT(EXCHANGES) - ONE_SIDED, name);
    if (me == late)
      at_finalize(exchange, MPI_COMM_SELF);
    else
      exchange();
  }
  MPI_Finalize();
  puts("done");
  return 0;
}
