/* Rank 1 of 4 makes each generated call, and blocks in it. The others do their part of a call when
   they get a byte from their pipe. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>

#include "given.h"
#include "ready.h"

#define SUBJECT 1
#define ELEMENTS 1001000

enum kind {
  Recv, Ssend, Send, Sendrecv, Sendrecv_replace, Probe, Mprobe, Barrier, Bcast, Reduce, Allreduce,
  Gather, Scatter, Allgather, Alltoall, Comm_split, Comm_dup
};

struct call {
  void (*make)(void);
  enum kind kind;
  int comm, peer, source, is_wild, tag, count;
  MPI_Datatype type;
};

struct given given, *on_heap;
double input[ELEMENTS], output[ELEMENTS];

int same(int value) { return value; }
MPI_Comm same_comm(MPI_Comm comm) { return comm; }
void *same_pointer(void *pointer) { return pointer; }
void use(int value) { (void)value; }
void set_tag_before(int *member) { member[-1] = given.tag; }

void fill(int *peer, int *source, int *tag, int *count, MPI_Comm *comm) {
  *peer = given.peer, *source = given.source, *tag = given.tag, *count = given.count;
  *comm = given.comm;
}

static void take_part(const struct call *call, MPI_Comm comm, int own, int subject) {
  int n = call->count, root = call->peer, exchanges = call->kind == Sendrecv || call->kind == Sendrecv_replace;
  MPI_Datatype type = call->type;
  MPI_Comm made;
  switch (call->kind) {
  case Barrier: MPI_Barrier(comm); return;
  case Bcast: MPI_Bcast(output, n, type, root, comm); return;
  case Reduce: MPI_Reduce(input, output, n, type, MPI_SUM, root, comm); return;
  case Allreduce: MPI_Allreduce(input, output, n, type, MPI_SUM, comm); return;
  case Gather: MPI_Gather(input, n, type, output, n, type, root, comm); return;
  case Scatter: MPI_Scatter(input, n, type, output, n, type, root, comm); return;
  case Allgather: MPI_Allgather(input, n, type, output, n, type, comm); return;
  case Alltoall: MPI_Alltoall(input, n, type, output, n, type, comm); return;
  case Comm_split: MPI_Comm_split(comm, 0, 0, &made); return;
  case Comm_dup: MPI_Comm_dup(comm, &made); return;
  default: break;
  }
  int sends = call->kind == Ssend || call->kind == Send;
  if (own == call->peer && (sends || exchanges))
    MPI_Recv(output, n, type, subject, call->tag, comm, MPI_STATUS_IGNORE);
  if (own == call->source && !sends) MPI_Send(input, n, type, subject, call->tag + exchanges, comm);
}

#include "declarations.h"

#ifdef EMULATED
#include "show_registers.h"

static int own_pipe;

static void await_byte(void) {
  char byte;
  read(own_pipe, &byte, 1);
}
#endif

int main(int argc, char **argv) {
  start(&argc, &argv);
  const struct call calls[] = {
#include "table.h"
  };
  MPI_Comm comms[3] = {MPI_COMM_WORLD};
  MPI_Comm_dup(MPI_COMM_WORLD, &comms[1]);
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &comms[2]);
  MPI_Comm_set_name(comms[1], "copy");
  MPI_Comm_set_name(comms[2], "reversed");
  on_heap = malloc(sizeof given);
  char name[] = {'g', 'o', '0' + rank, 0}, byte;
  int pipe = open(name, O_RDWR);
#ifdef EMULATED
  own_pipe = pipe;
  on_signal_show_registers_and(await_byte);
#endif
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == SUBJECT) {
    printf("subject %d", getpid());
    for (int i = 0; i < 3; i++)
      printf(" %llu %u", (unsigned long long)(uintptr_t)comms[i] & (sizeof comms[i] == 4 ? UINT32_MAX : UINT64_MAX),
             (unsigned)MPI_Comm_c2f(comms[i]));
    printf("\n");
  }
  for (unsigned i = 0; i < sizeof calls / sizeof *calls; i++) {
    const struct call *call = &calls[i];
    MPI_Comm comm = comms[call->comm];
    int reverses = call->comm == 2, own = reverses ? size - 1 - rank : rank;
    if (rank != SUBJECT) {
      if (read(pipe, &byte, 1) != 1) return 1;
      take_part(call, comm, own, reverses ? size - 1 - SUBJECT : SUBJECT);
      continue;
    }
    int source = call->is_wild ? MPI_ANY_SOURCE : call->source;
    *on_heap = given = (struct given){call->peer, source, call->tag, call->count, own, size, MPI_Comm_c2f(comm), comm};
    printf("call %u\n", i);
    fflush(stdout);
    call->make();
    if (call->kind == Probe) MPI_Recv(output, call->count, call->type, source, call->tag, comm, MPI_STATUS_IGNORE);
  }
  if (rank == SUBJECT) printf("done\n");
  fflush(stdout);
  pause();
}
