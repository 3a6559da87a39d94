/* Two ranks make each kind of call. calls.txt is rank 0's trace, on every library. */
#include <assert.h>
#include <mpi.h>
#include <stddef.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int rank, other, a[64], b[64];

static void messages(void) {
  MPI_Request requests[3];
  MPI_Status status;
  MPI_Message message;
  int flag, index;
  if (rank == 1) {
    for (int tag = 1; tag <= 3; tag++)
      MPI_Recv(a, 1, MPI_INT, 0, tag, WORLD, IGNORE);
    for (int tag = 4; tag <= 8; tag++)
      MPI_Send(a, 1, MPI_INT, 0, tag, WORLD);
    MPI_Sendrecv_replace(a, 2, MPI_INT, 0, 9, 0, 9, WORLD, IGNORE);
    return;
  }
  /* The library gives these one handle. They are waited for through copies, in another order. */
  MPI_Isend(a, 1, MPI_INT, 1, 1, WORLD, &requests[0]);
  MPI_Isend(a, 1, MPI_INT, 1, 2, WORLD, &requests[1]);
  MPI_Irecv(b, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[2]);
  MPI_Request first = requests[1], second = requests[0];
  MPI_Wait(&first, IGNORE);
  MPI_Wait(&second, IGNORE);
  MPI_Wait(&requests[2], &status);
  assert(first == MPI_REQUEST_NULL && status.MPI_SOURCE != 1);

  MPI_Irecv(b, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[1]);
  for (int turn = 0; turn < 100; turn++) {
    MPI_Test(&requests[1], &flag, IGNORE);
    MPI_Iprobe(MPI_ANY_SOURCE, 5, WORLD, &flag, IGNORE);
  }
  MPI_Ssend(a, 1, MPI_INT, 1, 3, WORLD);
  MPI_Irecv(b + 1, 1, MPI_INT, 1, 99, WORLD, &requests[0]);
  MPI_Waitany(3, requests, &index, IGNORE);
  MPI_Cancel(&requests[0]);
  for (flag = 0; !flag;)
    MPI_Request_get_status(requests[0], &flag, IGNORE);
  MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);

  MPI_Probe(MPI_ANY_SOURCE, 5, WORLD, IGNORE);
  MPI_Recv(b, 2, MPI_INT, 1, MPI_ANY_TAG, WORLD, IGNORE);
  MPI_Mprobe(1, 6, WORLD, &message, IGNORE);
  MPI_Mrecv(b, 1, MPI_INT, &message, IGNORE);

  MPI_Recv_init(b, 1, MPI_INT, 1, MPI_ANY_TAG, WORLD, &requests[0]);
  MPI_Wait(&requests[0], IGNORE);
  for (int turn = 0; turn < 2; turn++) {
    MPI_Start(&requests[0]);
    MPI_Wait(&requests[0], IGNORE);
  }
  MPI_Request_free(&requests[0]);
  MPI_Sendrecv(a, 2, MPI_INT, 1, 9, b, 3, MPI_INT, MPI_ANY_SOURCE, 9, WORLD, IGNORE);
}

static void add(void *in, void *out, int *count, MPI_Datatype *type) {}

static void collectives(void) {
  struct item { int keys[2]; double value; };
  MPI_Datatype fields[] = {MPI_2INT, MPI_DOUBLE}, item, items;
  MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, offsetof(struct item, value)}, fields, &item);
  MPI_Type_vector(3, 1, 2, item, &items);
  MPI_Type_free(&item);
  MPI_Type_commit(&items);
  MPI_Bcast(a, 1, items, 1, WORLD);
  MPI_Type_free(&items);

  /* What is not significant is garbage. */
  int counts[] = {1, 2}, places[] = {0, 1}, *garbage = (int *)8;
  MPI_Gatherv(rank ? a : MPI_IN_PLACE, 2, rank ? MPI_INT : MPI_DATATYPE_NULL, b,
              rank ? garbage : counts, rank ? garbage : places, MPI_INT, 0, WORLD);
  MPI_Scatterv(a, rank ? counts : garbage, rank ? places : garbage, MPI_INT, b, rank + 1, MPI_INT, 1, WORLD);
  MPI_Reduce_scatter(a, b, counts, MPI_INT, MPI_MAX, WORLD);
  MPI_Op operation;
  MPI_Request request;
  MPI_Op_create(add, 1, &operation);
  MPI_Iallreduce(MPI_IN_PLACE, a, 1, MPI_FLOAT, operation, WORLD, &request);
  MPI_Wait(&request, IGNORE);
  MPI_Op_free(&operation);

  MPI_Comm line, alone, inter;
  MPI_Cart_create(WORLD, 1, (int[]){2}, (int[]){0}, 0, &line);
  MPI_Comm_set_name(line, "line");
  MPI_Neighbor_alltoall(a, 1, MPI_INT, b, 1, MPI_INT, line);
  MPI_Comm_free(&line);
  MPI_Comm_dup(MPI_COMM_SELF, &alone);
  MPI_Comm_dup(MPI_COMM_SELF, &alone);
  MPI_Intercomm_create(alone, 0, WORLD, other, 0, &inter);
  MPI_Bcast(a, 1, MPI_CHAR, rank ? 0 : MPI_ROOT, inter);
}

static void windows_and_files(void) {
  MPI_Win window;
  MPI_Group all, peer;
  int *base;
  MPI_Win_allocate(64, 4, MPI_INFO_NULL, WORLD, &base, &window);
  MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
  MPI_Put(a, 2, MPI_INT, other, 0, 2, MPI_INT, window);
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, other, 0, window);
  MPI_Win_unlock(other, window);
  MPI_Barrier(WORLD);
  MPI_Comm_group(WORLD, &all);
  MPI_Group_incl(all, 1, &other, &peer);
  MPI_Win_post(peer, 0, window);
  MPI_Win_start(peer, 0, window);
  MPI_Win_complete(window);
  MPI_Win_wait(window);
  MPI_Group_free(&peer);
  MPI_Win_free(&window);

  /* The library makes communicators and datatypes of its own for these. */
  MPI_File file;
  MPI_File_open(WORLD, "written", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
  MPI_File_write_at_all(file, 4 * rank, a, 1, MPI_INT, IGNORE);
  MPI_Request request;
  MPI_File_iwrite_at(file, 8 + 4 * rank, a, 1, MPI_INT, &request);
  MPI_Wait(&request, IGNORE);
  MPI_File_close(&file);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  other = 1 - rank;
  messages();
  collectives();
  windows_and_files();
  MPI_Finalize();
}
