// MPI through sessions. The argument names a fault, or a correct way to use them.
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char *mode;
static int rank, size;

static int is(const char *name) { return strcmp(mode, name) == 0; }

static MPI_Session open_session(MPI_Group *all) {
  MPI_Session session;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Group_from_session_pset(session, "mpi://WORLD", all);
  MPI_Group_rank(*all, &rank);
  MPI_Group_size(*all, &size);
  return session;
}

static MPI_Comm create(MPI_Group group, const char *tag) {
  MPI_Comm comm;
  MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm); // @create.
  return comm;
}

// Between the even and the odd ranks.
static MPI_Comm create_inter(MPI_Group all) {
  int ranges[2][3] = {{0, size - 1, 2}, {1, size - 1, 2}};
  MPI_Group own, other;
  MPI_Comm inter;
  MPI_Group_range_incl(all, 1, &ranges[rank % 2], &own);
  MPI_Group_range_incl(all, 1, &ranges[1 - rank % 2], &other);
  MPI_Intercomm_create_from_groups(own, 0, other, 0, "sides", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &inter);
  MPI_Group_free(&own);
  MPI_Group_free(&other);
  return inter;
}

static int sum(MPI_Comm comm) {
  int total = 1;
  MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT, MPI_SUM, comm); // @sum.
  return total;
}

// Longer than a proof takes.
static void be_late(void) {
  if (rank == 1) sleep(3);
}

int main(int argc, char **argv) {
  mode = argv[1];
  int has_world = is("world_first") || is("outlives"), data = 0;
  if (has_world) MPI_Init(&argc, &argv);
  MPI_Group all, second_all;
  MPI_Session session = open_session(&all);
  if (is("world_later")) MPI_Init(&argc, &argv), has_world = 1;
  MPI_Comm comm = create(all, "first");

  if (is("cycle")) MPI_Recv(&data, 1, MPI_INT, (rank + 1) % size, 7, comm, MPI_STATUS_IGNORE); // @cycle.
  if (is("error") && rank == 1) MPI_Send(&data, 1, MPI_INT, size, 0, comm); // @error.
  if (is("absent") && rank != 1) create(all, "second");
  if (is("world_first") || is("world_later")) {
    if (rank == 1) MPI_Barrier(MPI_COMM_WORLD);
  }
  if (is("inter")) {
    MPI_Recv(&data, 1, MPI_INT, rank / 2, 7, create_inter(all), MPI_STATUS_IGNORE); // @inter.
  }
  if (is("several")) {
    // The end of one session is not the end of the rank.
    MPI_Session second = open_session(&second_all);
    MPI_Comm own = create(second_all, "second");
    sum(own);
    MPI_Comm_free(&own);
    MPI_Group_free(&second_all);
    MPI_Session_finalize(&second);
    be_late();
  }
  if (is("outlives")) {
    MPI_Finalize(), has_world = 0;
    be_late();
  }
  if (!(is("leaver") && rank == 1)) data = sum(comm);

  if (rank == 0) printf("%d\n", data);
  MPI_Comm_free(&comm);
  MPI_Group_free(&all);
  if (has_world) MPI_Finalize();
  return MPI_Session_finalize(&session); // @leaver.
}
