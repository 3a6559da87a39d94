/* Prints the error class that each way of completing a truncated wildcard receive gives. */
#include <mpi.h>
#include <stdio.h>

static int complete(int way, MPI_Request *request) {
  int code = 0, done = 0, index;
  while (!code && !done)
    switch (way) {
    case 0: return MPI_Wait(request, MPI_STATUS_IGNORE);
    case 1: return MPI_Waitall(1, request, MPI_STATUSES_IGNORE);
    case 2: return MPI_Waitany(1, request, &index, MPI_STATUS_IGNORE);
    case 3: return MPI_Waitsome(1, request, &done, &index, MPI_STATUSES_IGNORE);
    case 4: code = MPI_Test(request, &done, MPI_STATUS_IGNORE); break;
    case 5: code = MPI_Testall(1, request, &done, MPI_STATUSES_IGNORE); break;
    case 6: code = MPI_Testany(1, request, &index, &done, MPI_STATUS_IGNORE); break;
    case 7: code = MPI_Testsome(1, request, &done, &index, MPI_STATUSES_IGNORE); break;
    }
  return code;
}

int main(int argc, char **argv) {
  int rank, class, data[2] = {0};
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  for (int tag = 0; tag < 16; tag++) {
    MPI_Request request;
    if (rank == 1)
      MPI_Send(data, 2, MPI_INT, 0, tag, MPI_COMM_WORLD);
    else if (tag % 2) {
      MPI_Recv_init(data, 1, MPI_INT, MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &request);
      MPI_Start(&request);
    } else
      MPI_Irecv(data, 1, MPI_INT, MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &request);
    /* By then it has failed; Open MPI takes another path for a request that fails later. */
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
      MPI_Error_class(complete(tag / 2, &request), &class);
      printf("%d\n", class);
    }
  }
  MPI_Finalize();
  return 0;
}
