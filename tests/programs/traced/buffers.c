/* One rank uses pairs of buffers with random datatypes. MPI_Unpack shows which bytes each has, so for
   each trial it prints whether two receives overlap, and whether a write changes a send. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BITS = 10, ROOM = 1 << 16, MANY = 2000 };

struct buffer {
  MPI_Datatype type;
  int count, offset, size;
  char has[ROOM];
};

static char memory[ROOM], ones[ROOM], sink[ROOM];

static int below(int limit) { return rand() % limit; }

static MPI_Datatype random_type(int depth) {
  MPI_Datatype basic[] = {MPI_CHAR, MPI_INT, MPI_DOUBLE, MPI_SHORT_INT}, made;
  if (depth == 0)
    return basic[below(4)];
  MPI_Datatype part = random_type(depth - 1);
  MPI_Aint low, extent;
  MPI_Type_get_extent(part, &low, &extent);
  int length = 1 + below(2), lengths[] = {length, below(2), 1}, order = below(2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
  int places[] = {7 + below(3), below(2), 3 + below(3)};
  MPI_Aint offsets[] = {places[0] * extent + 1, places[1] * extent, places[2] * extent};
  int ways[] = {MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_BLOCK}, blocks[] = {length, MPI_DISTRIBUTE_DFLT_DARG};
#ifdef I_MPI_VERSION
  blocks[0] = 1; /* With longer cyclic blocks, its MPI_Unpack does not follow the standard. */
#endif
  switch (below(12)) {
  case 0: MPI_Type_contiguous(1 + below(3), part, &made); break;
  case 1: MPI_Type_vector(1 + below(40), length, length + below(3), part, &made); break;
  case 2: MPI_Type_create_hvector(3, length, -(length * extent + 2 + below(5)), part, &made); break;
  case 3: MPI_Type_indexed(3, lengths, places, part, &made); break;
  case 4: MPI_Type_create_hindexed(3, lengths, offsets, part, &made); break;
  case 5: MPI_Type_create_indexed_block(3, length, places, part, &made); break;
  case 6: MPI_Type_create_hindexed_block(3, length, offsets, part, &made); break;
  case 7: MPI_Type_create_struct(3, lengths, offsets, (MPI_Datatype[]){part, MPI_CHAR, part}, &made); break;
  case 8: MPI_Type_create_subarray(2, (int[]){4, 5}, (int[]){length, 3}, (int[]){below(3), below(3)}, order, part, &made); break;
  case 9: MPI_Type_create_darray(6, below(6), 2, (int[]){7, 5}, ways, blocks, (int[]){2, 3}, order, part, &made); break;
  case 10: MPI_Type_create_resized(part, low, extent + 8 * below(3), &made); break;
#if MPI_VERSION >= 4 && !defined(OPEN_MPI)
  default: MPI_Type_indexed_c(2, (MPI_Count[]){1, length}, (MPI_Count[]){5, below(3)}, part, &made);
#else
  default: MPI_Type_dup(part, &made);
#endif
  }
  return made;
}

static void choose(struct buffer *buffer) {
  MPI_Aint low, reach, extent;
  do {
    buffer->type = random_type(1 + below(3));
    MPI_Type_get_extent(buffer->type, &low, &extent);
    MPI_Type_get_true_extent(buffer->type, &low, &reach);
  } while (labs(low) + reach + 3 * labs(extent) > ROOM / 4);
  MPI_Type_commit(&buffer->type);
  buffer->count = 1 + below(3);
  buffer->offset = ROOM / 2 + below(64);
  MPI_Type_size(buffer->type, &buffer->size);
  memset(buffer->has, 0, ROOM);
  int position = 0;
  MPI_Unpack(ones, ROOM, &position, buffer->has + buffer->offset, buffer->count, buffer->type, MPI_COMM_SELF);
}

static void trial(int number) {
  static struct buffer both[2];
  MPI_Request requests[2];
  int overlap = 0;
  for (int side = 0; side < 2; side++) {
    choose(&both[side]);
    MPI_Irecv(memory + both[side].offset, both[side].count, both[side].type, 0, number, MPI_COMM_SELF, &requests[side]);
  }
  for (int side = 0; side < 2; side++)
    MPI_Cancel(&requests[side]);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  for (int at = 0; at < ROOM; at++)
    overlap |= both[0].has[at] & both[1].has[at];

  /* Either one byte of the buffer, or all bytes around it. */
  int changes = below(2), at = below(ROOM);
  MPI_Isend(memory + both[0].offset, both[0].count, both[0].type, 0, number, MPI_COMM_SELF, &requests[0]);
  MPI_Recv(sink, ROOM, MPI_PACKED, 0, number, MPI_COMM_SELF, MPI_STATUS_IGNORE);
  for (int left = below(both[0].size); changes && (!both[0].has[at] || left-- > 0);)
    at = (at + 1) % ROOM;
  if (changes)
    memory[at] ^= 1 << below(8);
  else
    for (at = 0; at < ROOM; at++)
      memory[at] += !both[0].has[at];
  MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
  printf("%d %d %d\n", number, overlap, changes);
}

/* A trace has one event for each pair of call paths, so each trial gets a path of its own. */
__attribute__((noinline)) static void branch(int depth, int number) {
  if (depth == BITS)
    trial(number);
  else {
    branch(depth + 1, 2 * number);
    branch(depth + 1, 2 * number + 1);
  }
  __asm__ volatile("");
}

/* All columns of a matrix at once, and then one element again. */
static void columns(int number) {
  static MPI_Request requests[MANY + 1];
  double *matrix = malloc(sizeof(double) * MANY * MANY);
  MPI_Datatype column;
  MPI_Type_vector(MANY, 1, MANY, MPI_DOUBLE, &column);
  MPI_Type_commit(&column);
  for (int x = 0; x < MANY; x++)
    MPI_Irecv(matrix + x * 7 % MANY, 1, column, 0, number, MPI_COMM_SELF, &requests[x]);
  MPI_Irecv(matrix + MANY * MANY / 3, 1, MPI_DOUBLE, 0, number + 1, MPI_COMM_SELF, &requests[MANY]);
  for (int x = 0; x <= MANY; x++)
    MPI_Cancel(&requests[x]);
  MPI_Waitall(MANY + 1, requests, MPI_STATUSES_IGNORE);
  printf("%d 0 0\n%d 1 0\n", number, number + 1);
}

/* A receive of 8 bytes, which never gets a message, and a send of as many at this distance. */
__attribute__((noinline)) static void send_beside(int number, int distance) {
  MPI_Request requests[2];
  MPI_Irecv(memory + 8, 8, MPI_CHAR, 0, number, MPI_COMM_WORLD, &requests[0]);
  MPI_Isend(memory + 8 + distance, 8, MPI_CHAR, 0, number, MPI_COMM_SELF, &requests[1]);
  MPI_Recv(sink, 8, MPI_CHAR, 0, number, MPI_COMM_SELF, MPI_STATUS_IGNORE);
  MPI_Cancel(&requests[0]);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  printf("%d %d 0\n", number, -8 < distance && distance <= 0);
}

/* The library never looks at it again, so the program survives this. */
static void unmapped(int number) {
  MPI_Request request;
  int page = getpagesize();
  char *pages = mmap(NULL, 6 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  MPI_Isend(pages, 3 * page, MPI_CHAR, 0, number, MPI_COMM_SELF, &request);
  MPI_Recv(pages + 3 * page, 3 * page, MPI_CHAR, 0, number, MPI_COMM_SELF, MPI_STATUS_IGNORE);
  munmap(pages + page, page);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  printf("%d 0 1\n", number);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  memset(ones, 1, ROOM);
  branch(0, 0);
  columns(1 << BITS);
  unmapped((1 << BITS) + 2);
  send_beside((1 << BITS) + 3, -8);
  send_beside((1 << BITS) + 4, -7);
  send_beside((1 << BITS) + 5, 1);
  MPI_Finalize();
}
