// MPI errors under fatal handlers. Rank 1 makes the one that the argument names, unless it says
// otherwise, while the others wait in a barrier.
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static const char *mode;
static int rank, size, data[64], other[64];

static int is(const char *name) { return strcmp(mode, name) == 0; }

static void wrong_arguments(void) {
  MPI_Datatype type;
  MPI_Request request;
  MPI_Group group;
  if (is("dest")) MPI_Send(data, 1, MPI_INT, size, 0, WORLD); // @dest.
  if (is("source")) MPI_Irecv(data, 1, MPI_INT, -5, 0, WORLD, &request); // @source.
  if (is("tag")) MPI_Send(data, 1, MPI_INT, 0, -7, WORLD); // @tag.
  if (is("count")) MPI_Recv(data, -1, MPI_INT, 0, 0, WORLD, IGNORE); // @count.
  if (is("datatype")) MPI_Bcast(data, 1, MPI_DATATYPE_NULL, 0, WORLD); // @datatype.
  if (is("communicator")) MPI_Barrier(MPI_COMM_NULL); // @communicator.
  if (is("operation")) MPI_Allreduce(data, other, 1, MPI_INT, MPI_OP_NULL, WORLD); // @operation.
  if (is("bitwise")) MPI_Allreduce(data, other, 1, MPI_DOUBLE, MPI_BAND, WORLD); // @bitwise.
  if (is("root")) MPI_Reduce(data, other, 1, MPI_INT, MPI_SUM, 9, WORLD); // @root.
  if (is("buffer")) MPI_Send(NULL, 4, MPI_INT, 0, 0, WORLD); // @buffer.
  if (is("request")) MPI_Isend(data, 1, MPI_INT, 0, 0, WORLD, NULL); // @request.
  if (is("uncommitted")) {
    MPI_Type_contiguous(2, MPI_INT, &type);
    MPI_Send(data, 1, type, 0, 0, WORLD); // @uncommitted.
  }
  // The recorder does not intercept these calls.
  if (is("contiguous")) MPI_Type_contiguous(-1, MPI_INT, &type); // @contiguous.
  if (is("rank_of_null")) MPI_Comm_rank(MPI_COMM_NULL, data); // @rank_of_null.
  if (is("shift")) MPI_Cart_shift(WORLD, 0, 1, data, other); // @shift.
  if (is("group")) {
    MPI_Comm_group(WORLD, &group);
    MPI_Group_incl(group, 1, &size, &group); // @group.
  }
}

static void windows_and_files(void) {
  MPI_Win window;
  if (is("epoch") || is("target") || is("window")) {
    MPI_Win_create(other, sizeof other, sizeof(int), MPI_INFO_NULL, WORLD, &window);
    if (!is("epoch")) MPI_Win_fence(0, window);
    if (rank != 1) return;
    if (is("epoch")) MPI_Put(data, 1, MPI_INT, 0, 0, 1, MPI_INT, window); // @epoch.
    if (is("target")) MPI_Get(data, 1, MPI_INT, 7, 0, 1, MPI_INT, window); // @target.
    if (is("window")) MPI_Win_fence(0, MPI_WIN_NULL); // @window.
  }
#ifdef MPI_MODE_RDONLY
  if (is("file") && rank == 1) {
    MPI_File file;
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(MPI_COMM_SELF, "missing", MPI_MODE_RDONLY, MPI_INFO_NULL, &file); // @file.
  }
#endif
}

// The ranks have other numbers in this communicator than in the world.
static void truncations(void) {
  MPI_Comm reversed;
  MPI_Request requests[2];
  MPI_Status statuses[2], *wanted = is("waitall") ? statuses : MPI_STATUSES_IGNORE;
  MPI_Comm_split(WORLD, 0, -rank, &reversed);
  int sender = size - 1, receiver = size - 2;
  if (rank == 0) {
    MPI_Send(data, 32, MPI_INT, receiver, 7, reversed); // @sender.
    MPI_Send(data, 1, MPI_INT, receiver, 8, reversed);
  } else if (rank == 1 && is("receive")) {
    MPI_Recv(data, 2, MPI_INT, sender, 7, reversed, IGNORE); // @receive.
  } else if (rank == 1 && is("wildcard")) {
    MPI_Recv(data, 2, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, reversed, IGNORE); // @wildcard.
  } else if (rank == 1) {
    MPI_Irecv(other, 1, MPI_INT, sender, 8, reversed, &requests[0]);
    MPI_Irecv(data, 2, MPI_INT, sender, 7, reversed, &requests[1]); // @posted.
    if (is("wait")) MPI_Wait(&requests[1], IGNORE); // @wait.
    MPI_Waitall(2, requests, wanted); // @waitall. @without_statuses.
  }
}

static void leaks(void) {
  MPI_Comm kept, first, second;
  MPI_Request request;
  while (is("requests") && rank == 1)
    MPI_Recv_init(data, 1, MPI_INT, 0, 0, WORLD, &request); // @requests.
  // The calls that fail are the splits, which free what they make.
  while (is("communicators")) {
    MPI_Comm_dup(MPI_COMM_SELF, &kept); // @communicators.
    MPI_Comm_split(MPI_COMM_SELF, 0, 0, &first);
    MPI_Comm_split(MPI_COMM_SELF, 0, 0, &second);
    MPI_Comm_free(&first);
    MPI_Comm_free(&second);
  }
  // Rank 1 ignores its own error, and then all ranks fail.
  if (is("one_leaker")) {
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    while (rank == 1 && MPI_Comm_dup(MPI_COMM_SELF, &kept) == MPI_SUCCESS) {} // @one_leaker.
    MPI_Comm_split(WORLD, 0, rank, &first);
  }
}

static void count_error(MPI_Comm *communicator, int *code, ...) {
  int class;
  (void)communicator;
  MPI_Error_class(*code, &class);
  printf("handled %d\n", class == MPI_ERR_RANK);
}

// None of this is fatal.
static void own_handlers(void) {
  MPI_Errhandler first, own, inherited;
  MPI_Comm copy;
  MPI_Comm_get_errhandler(MPI_COMM_SELF, &first);
  printf("fatal %d\n", first == MPI_ERRORS_ARE_FATAL);
  MPI_Comm_create_errhandler(count_error, &own);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, own);
  MPI_Comm_dup(MPI_COMM_SELF, &copy);
  MPI_Comm_get_errhandler(copy, &inherited);
  printf("inherited %d\n", inherited == own);
  MPI_Send(data, 1, MPI_INT, 5, 0, copy);
  MPI_Comm_call_errhandler(copy, MPI_ERR_RANK);
  MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN);
  printf("returned %d\n", MPI_Send(data, 1, MPI_INT, 5, 0, copy) != MPI_SUCCESS);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, first);
  MPI_Errhandler_free(&first);
  MPI_Errhandler_free(&own);
  MPI_Errhandler_free(&inherited);
  MPI_Comm_free(&copy);
}

// A barrier for two ranks that needs no MPI. They may have started far apart.
static void meet(void) {
  if (mkdir("one_is_here", 0700) != 0) mkdir("both_are_here", 0700);
  while (access("both_are_here", F_OK) != 0) usleep(1000);
}

int main(int argc, char **argv) {
  int provided;
  mode = argv[1];
  if (is("early")) meet();
  if (is("early")) MPI_Comm_rank(WORLD, &rank); // @early.
  MPI_Init_thread(&argc, &argv, argc > 2 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &size);
  MPI_Barrier(WORLD);
  if (is("everyone")) MPI_Bcast(data, 1, MPI_INT, size + rank, WORLD); // @everyone.
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
  if (is("errors_abort") && rank == 1) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ABORT);
    MPI_Send(data, -1, MPI_INT, 0, 0, WORLD); // @errors_abort.
  }
#endif
  if (rank == 1) wrong_arguments();
  if (rank == 1 && is("handlers")) own_handlers();
  if (is("receive") || is("wildcard") || is("wait") || is("waitall") || is("without_statuses"))
    truncations();
  windows_and_files();
  leaks();
  MPI_Barrier(WORLD);
  MPI_Finalize();
  if (is("late") && rank == 1) MPI_Barrier(WORLD); // @late.
  return 0;
}
