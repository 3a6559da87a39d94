/* Collective calls whose counts or neighbours disagree, and correct ones that only look so. For 4 ranks. */
#include "ready.h"
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define GARBAGE ((void *)8)

static int out[4096], in[4096];
static const int places[4] = {0, 256, 512, 768};

/* Its ranks are in the opposite order of the world's. */
static MPI_Comm reversed(void) {
  MPI_Comm comm;
  MPI_Comm_split(WORLD, 0, -rank, &comm); /* reversed */
  return comm;
}

/* Rank 0 faces all others. */
static MPI_Comm lopsided(void) {
  MPI_Comm side, both;
  MPI_Comm_split(WORLD, rank > 0, rank, &side);
  MPI_Intercomm_create(side, 0, WORLD, !rank, 9, &both);
  return both;
}

static MPI_Comm ring(int sources, int destinations) {
  MPI_Comm comm;
  int from[2] = {(rank + 3) % 4, (rank + 3) % 4}, to[2] = {(rank + 1) % 4, (rank + 1) % 4}, weights[2] = {1, 1};
  MPI_Dist_graph_create_adjacent(WORLD, sources, from, weights, destinations, to, weights, MPI_INFO_NULL, 0, &comm); /* declared */
  return comm;
}

static void unsent(void) {
  int sends[4] = {5, 5, 5, 5}, takes[4] = {5, 5, 5, 5};
  MPI_Comm comm = reversed();
  if (rank == 2)
    sends[3] = 0;
  MPI_Alltoallv(out, sends, places, MPI_INT, in, takes, places, MPI_INT, comm); /* exchanged */
}

static void ungathered(void) {
  int takes[4] = {2, 2, 2, 2};
  MPI_Request request;
  MPI_Igatherv(out, rank == 3 ? 0 : 2, MPI_INT, in, takes, places, MPI_INT, 1, WORLD, &request); /* gathered */
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void undeclared(void) {
  MPI_Neighbor_alltoall(out, 3, MPI_INT, in, 3, MPI_INT, ring(1, rank != 1));
}

static void truncated(void) {
  int takes[4] = {2, 2, 2, 2};
  MPI_Gatherv(out, rank == 2 ? 9 : 2, MPI_INT, in, takes, places, MPI_INT, 0, WORLD);
}

static void rooted(MPI_Comm comm, MPI_Datatype pair) {
  int own, counts[4] = {2, 0, 6, 4};
  MPI_Comm_rank(comm, &own);
  if (own == 2) {
    MPI_Gatherv(MPI_IN_PLACE, 77, MPI_DATATYPE_NULL, in, counts, places, MPI_INT, 2, comm);
    MPI_Scatterv(out, counts, places, MPI_INT, MPI_IN_PLACE, 77, MPI_DATATYPE_NULL, 2, comm);
    MPI_Gather(MPI_IN_PLACE, 77, MPI_DATATYPE_NULL, in, 2, MPI_INT, 2, comm);
    MPI_Scatter(out, 2, MPI_INT, in, 1, pair, 2, comm);
    MPI_Bcast(out, 2, MPI_INT, 2, comm);
  } else {
    MPI_Gatherv(out, counts[own] / 2, pair, NULL, GARBAGE, GARBAGE, MPI_DATATYPE_NULL, 2, comm);
    MPI_Scatterv(NULL, GARBAGE, GARBAGE, MPI_DATATYPE_NULL, in, counts[own], MPI_INT, 2, comm);
    MPI_Gather(out, 1, pair, NULL, 77, MPI_DATATYPE_NULL, 2, comm);
    MPI_Scatter(NULL, 77, MPI_DATATYPE_NULL, in, 2, MPI_INT, 2, comm);
    MPI_Bcast(out, 1, pair, 2, comm);
  }
}

static void among_all(MPI_Comm comm, MPI_Datatype pair) {
  int own, counts[4] = {2, 0, 6, 4}, sends[4], takes[4], both[4], bytes[4];
  MPI_Datatype pairs[4], ints[4];
  MPI_Comm_rank(comm, &own);
  for (int peer = 0; peer < 4; peer++) {
    sends[peer] = own + 3 * peer, takes[peer] = 2 * (peer + 3 * own), both[peer] = own * peer;
    bytes[peer] = 4 * places[peer], pairs[peer] = pair, ints[peer] = MPI_INT;
  }
  MPI_Allgatherv(MPI_IN_PLACE, 77, MPI_DATATYPE_NULL, in, counts, places, MPI_INT, comm);
  MPI_Allgather(MPI_IN_PLACE, 77, MPI_DATATYPE_NULL, in, 3, MPI_INT, comm);
  MPI_Alltoall(out, 1, pair, in, 2, MPI_INT, comm);
  MPI_Alltoallv(out, sends, places, pair, in, takes, places, MPI_INT, comm);
  MPI_Alltoallv(MPI_IN_PLACE, NULL, NULL, MPI_DATATYPE_NULL, in, both, places, MPI_INT, comm);
  MPI_Alltoallw(out, sends, bytes, pairs, in, takes, bytes, ints, comm);
  MPI_Reduce_scatter(out, in, counts, MPI_INT, MPI_SUM, comm);
#if MPI_VERSION >= 4 && defined MPICH
  MPI_Count wide[4] = {2, 0, 6, 4};
  MPI_Aint offsets[4] = {0, 256, 512, 768};
  MPI_Allgatherv_c(out, wide[own], MPI_INT, in, wide, offsets, MPI_INT, comm);
#else
  MPI_Allgatherv(out, counts[own], MPI_INT, in, counts, places, MPI_INT, comm);
#endif
}

static void between_groups(MPI_Comm comm) {
  int counts[3] = {1, 2, 3}, root = rank == 0 ? 1 : rank == 2 ? MPI_ROOT : MPI_PROC_NULL;
  MPI_Gatherv(out, rank, MPI_INT, in, counts, places, MPI_INT, rank ? 0 : MPI_ROOT, comm);
  MPI_Scatter(out, root == MPI_ROOT ? 4 : 77, MPI_INT, in, rank ? 77 : 4, MPI_INT, root, comm);
  MPI_Allgather(out, rank ? 2 : 5, MPI_INT, in, rank ? 5 : 2, MPI_INT, comm);
}

static void among_neighbours(void) {
  MPI_Comm grid, star;
  int sizes[2] = {2, 2}, periodic[2] = {1, 0}, ends[4] = {3, 4, 5, 6}, edges[6] = {1, 2, 3, 0, 0, 0};
  int sends[2] = {rank, rank}, takes[3] = {(rank + 3) % 4, (rank + 3) % 4};
  MPI_Neighbor_alltoallv(out, sends, places, MPI_INT, in, takes, places, MPI_INT, ring(2, 2));
  MPI_Cart_create(WORLD, 2, sizes, periodic, 0, &grid);
  MPI_Neighbor_alltoall(out, 2, MPI_INT, in, 2, MPI_INT, grid);
  MPI_Graph_create(WORLD, 4, ends, edges, 0, &star);
  takes[0] = rank ? 7 : 1, takes[1] = 2, takes[2] = 3;
  MPI_Neighbor_allgatherv(out, rank ? rank : 7, MPI_INT, in, takes, places, MPI_INT, star);
}

/* Makes 19 calls that have counts. */
static void correct(void) {
  MPI_Datatype pair;
  MPI_Comm comm = reversed();
  MPI_Type_vector(2, 1, 2, MPI_INT, &pair);
  MPI_Type_commit(&pair);
  rooted(comm, pair);
  among_all(comm, pair);
  between_groups(lopsided());
  among_neighbours();
}

int main(int argc, char **argv) {
  start(&argc, &argv);
  if (!strcmp(argv[1], "correct")) {
    correct();
    ready();
    for (;;)
      pause();
  }
  ready();
  if (!strcmp(argv[1], "unsent"))
    unsent();
  else if (!strcmp(argv[1], "ungathered"))
    ungathered();
  else if (!strcmp(argv[1], "undeclared"))
    undeclared();
  else if (!strcmp(argv[1], "truncated"))
    truncated();
  MPI_Barrier(WORLD);
  return MPI_Finalize();
}
