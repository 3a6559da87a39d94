/* mpich_objects MODE: states of MPICH's communicators and requests that are easily misread. */
#define _GNU_SOURCE
#include "ready.h"
#include <dlfcn.h>

#define WORLD MPI_COMM_WORLD
enum { LONG = 1 << 20 };
static char buffer[LONG];
static MPI_Request requests[64];
static int pending;

static void post(int peer, int tag, MPI_Comm comm) {
  MPI_Irecv(buffer, 1, MPI_INT, peer, tag, comm, &requests[pending++]);
}

static void wait_all(void) {
  ready();
  MPI_Waitall(pending, requests, MPI_STATUSES_IGNORE);
}

static MPI_Comm split(int is_member, int key, const char *name) {
  MPI_Comm comm;
  MPI_Comm_split(WORLD, is_member ? 0 : MPI_UNDEFINED, key, &comm);
  if (is_member)
    MPI_Comm_set_name(comm, name);
  return comm;
}

/* 5 ranks. Rank 1 receives from the last member of a communicator of each shape. */
void shapes(void) {
  MPI_Comm alone[1100], later;
  /* More than a block of the pool holds. */
  for (int i = 0; rank == 1 && i < 1100; i++)
    MPI_Comm_dup(MPI_COMM_SELF, &alone[i]);
  MPI_Comm comms[] = {split(rank > 0, 0, "offset"), split(rank % 2, 0, "stride"),
                      split(rank != 2, 0, "blocks"), split(1, rank * 2 % 5, "table")};
  MPI_Comm freed = split(rank < 3, 0, "freed");
  MPI_Barrier(WORLD);
  if (rank == 1) {
    for (int i = 0; i < 1100; i++)
      MPI_Comm_free(&alone[i]);
    for (int i = 0; i < 4; i++) {
      MPI_Comm_size(comms[i], &size);
      post(size - 1, i, comms[i]);
    }
    /* It stays half made, in an object that an earlier communicator has had. */
    MPI_Comm_idup(WORLD, &later, &requests[pending++]);
    post(2, 4, freed);
    MPI_Comm_free(&freed);
    wait_all();
  }
  ready();
  pause();
}

/* 2 ranks. Rank 1 has claimed one message, and has begun to receive one that was unexpected. */
void claimed(void) {
  MPI_Message message;
  if (rank == 0) {
    MPI_Datatype strided;
    MPI_Type_vector(LONG / 2, 1, 2, MPI_CHAR, &strided);
    MPI_Type_commit(&strided);
    MPI_Recv(buffer, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Issend(buffer, 1, MPI_INT, 1, 1, WORLD, &requests[0]);
    MPI_Isend(buffer, 1, strided, 1, 2, WORLD, &requests[1]);
    ready();
    pause();
  }
  MPI_Ssend(buffer, 1, MPI_INT, 0, 0, WORLD);
  MPI_Mprobe(0, 1, WORLD, &message, MPI_STATUS_IGNORE);
  MPI_Probe(0, 2, WORLD, MPI_STATUS_IGNORE);
  MPI_Irecv(buffer, LONG, MPI_CHAR, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[pending++]);
  post(MPI_ANY_SOURCE, 3, WORLD);
  wait_all();
}

/* 3 ranks. Only rank 2's partitioned receive is not started. */
void other_requests(void) {
  MPI_Request inactive;
  post((rank + 1) % 3, 1, WORLD);
  if (rank == 1)
    MPI_Grequest_start((void *)getpid, (void *)getpid, (void *)getpid, 0, &requests[pending++]);
  else
    MPI_Precv_init(buffer, 2, 1, MPI_INT, 1, 2, WORLD, MPI_INFO_NULL, &inactive);
  if (rank == 0)
    MPI_Start(&inactive);
  wait_all();
}

/* 3 ranks. Each duplicate of the world takes the next VCI. */
void duplicates(void) {
  MPI_Comm copies[3];
  for (int i = 0; i < 3; i++) {
    MPI_Comm_dup(WORLD, &copies[i]);
    MPI_Comm_set_name(copies[i], (char[]){'a' + i, 0});
  }
  if (rank == 0) {
    MPI_Probe(1, 2, copies[1], MPI_STATUS_IGNORE);
    MPI_Probe(2, 2, copies[2], MPI_STATUS_IGNORE);
    post(1, 1, copies[0]);
    post(2, 1, copies[1]);
    post(MPI_ANY_SOURCE, 1, copies[2]);
    wait_all();
  }
  MPI_Send(buffer, 1, MPI_INT, 0, 2, copies[rank]);
  ready();
  MPI_Recv(buffer, 1, MPI_INT, 0, 3, WORLD, MPI_STATUS_IGNORE);
}

/* 4 ranks. Rank 3 stays away from collectives that go through hidden communicators. */
void collectives(void) {
  MPI_Comm reversed = split(1, -rank, "reversed"), half, bridge;
  MPI_Comm_split(WORLD, rank / 2, 0, &half);
  MPI_Intercomm_create(half, 0, WORLD, rank < 2 ? 2 : 0, 1, &bridge);
  MPI_Comm_set_name(bridge, "bridge");
  ready();
  if (rank == 3)
    pause();
  MPI_Ibcast(buffer, 1, MPI_INT, 0, reversed, requests);
  MPI_Barrier(bridge);
}

/* 2 ranks. */
void leaving(void) {
  ready();
  if (rank == 0)
    MPI_Recv(buffer, 1, MPI_INT, 1, 1, WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
  start(&argc, &argv);
  ((void (*)(void))dlsym(RTLD_DEFAULT, argv[1]))();
  MPI_Finalize();
  return 0;
}
