/* The ways in which programs in C and C++ make a call. This is included once for each call, with:
     PATTERN; NAME, and OWN(x) for further names;
     CALL(peer, source, tag, count, comm), which makes the call;
     PEER, SOURCE, TAG, COUNT and COMM, which are constants as far as they can be;
     PEER_STEP and SOURCE_STEP, which are their distances from the caller's rank. */
#ifndef APART
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include "given.h"
#define APART static __attribute__((noinline))
#define LOCALS MPI_Status status; MPI_Comm made; MPI_Message message
#define FROM_GIVEN given.peer, given.source, given.tag, given.count, given.comm
#define APPLY(macro, ...) macro(__VA_ARGS__)
#ifdef __cplusplus
#define ENTRY extern "C" void
#else
#define ENTRY void
#endif
#endif

#if PATTERN == 0 /* Constants */
ENTRY NAME(void) { LOCALS; CALL(PEER, SOURCE, TAG, COUNT, COMM); use(0); }

#elif PATTERN == 1 /* Globals */
ENTRY NAME(void) { LOCALS; APPLY(CALL, FROM_GIVEN); use(0); }

#elif PATTERN == 2 /* Members of a structure on the heap */
APART int OWN(exchange)(struct given *it) { LOCALS; return 1 + CALL(it->peer, it->source, it->tag, it->count, it->comm); }
ENTRY NAME(void) { use(OWN(exchange)((struct given *)same_pointer(on_heap))); }

#elif PATTERN == 3 /* Elements of arrays */
ENTRY NAME(void) {
  LOCALS;
  int peers[4][2] = {{9, 9}, {9, 9}, {given.peer, given.source}, {9, 9}}, tags[4] = {1, 2, given.tag, 3};
  int side = same(2);
  CALL(peers[side][0], peers[side][1], tags[side], COUNT, COMM);
  use(side);
}

#elif PATTERN == 4 /* Neighbours in a ring */
ENTRY NAME(void) {
  LOCALS;
  int rank = same(given.rank), size = same(given.size);
  CALL((rank + PEER_STEP) % size, (rank + SOURCE_STEP) % size, TAG - given.rank + rank, COUNT, COMM);
  use(rank + size);
}

#elif PATTERN == 5 /* Neighbours by a condition */
ENTRY NAME(void) {
  LOCALS;
  int peer = given.rank + PEER_STEP, source = given.rank + SOURCE_STEP, size = given.size;
  CALL(peer >= size ? peer - size : peer, source < size ? source : source - size, given.rank ? TAG : 7, COUNT, COMM);
  use(0);
}

#elif PATTERN == 6 /* Counters of nested loops */
ENTRY NAME(void) {
  LOCALS;
  int steps = same(3), size = given.size;
  for (int step = 0; step < steps; step++)
    for (int peer = 0; peer < size; peer++)
      if (same(step == 1 && peer == PEER)) CALL(peer, given.source, TAG - 2 + 2 * step, COUNT * step, COMM);
}

#elif PATTERN == 7 /* A wrapper that checks the result */
APART void OWN(checked)(MPI_Comm comm, int tag, int count, int source, int peer) {
  LOCALS;
  if (CALL(peer, source, tag, count, comm) != MPI_SUCCESS) abort();
}
ENTRY NAME(void) { OWN(checked)(given.comm, given.tag, given.count, given.source, given.peer); use(0); }

#elif PATTERN == 8 /* A wrapper that ends in the call, and has its parameters in another order */
APART int OWN(wrapper)(int tag, int source, MPI_Comm comm, int count, int peer, long a, long b, long c, long d, long e,
                       long f, long g) {
  static LOCALS;
  return CALL(peer, source, tag + (int)(a + b + c + d + e + f + g), count, comm);
}
ENTRY NAME(void) {
  int zero = same(0), tag = same(given.tag), peer = same(given.peer);
  OWN(wrapper)(tag, given.source, given.comm, given.count, peer, zero, zero, zero, zero, zero, zero, zero);
  use(tag + peer + zero);
}

#elif PATTERN == 9 /* Results of functions, which are dead after the call */
ENTRY NAME(void) {
  LOCALS;
  CALL(same(given.peer), same(given.source), same(given.tag), same(given.count), same_comm(given.comm));
  use(0);
}

#elif PATTERN == 10 /* Variables that change between the load and the call */
ENTRY NAME(void) {
  LOCALS;
  CALL(given.peer++, given.source--, given.tag++, given.count, given.comm);
  use(0);
}

#elif PATTERN == 11 /* The same, through a pointer that may alias them */
APART void OWN(exchange)(struct given *it, struct given *alias) {
  LOCALS;
  int peer = it->peer, source = it->source, tag = it->tag;
  alias->peer = alias->source = 0, alias->tag = 5;
  CALL(peer, source, tag, it->count, it->comm);
  use(0);
}
ENTRY NAME(void) { OWN(exchange)(on_heap, (struct given *)same_pointer(on_heap)); }

#elif PATTERN == 12 /* More live values than there are registers */
ENTRY NAME(void) {
  LOCALS;
  int a = same(1), peer = same(given.peer), b = same(2), source = same(given.source), c = same(3), d = same(4);
  int tag = same(given.tag), e = same(5), count = same(given.count), f = same(6), g = same(7);
  MPI_Comm comm = same_comm(given.comm);
  CALL(peer, source, tag, count, comm);
  use(a), use(b), use(c), use(d), use(e), use(f), use(g), use(peer), use(source), use(tag), use(count);
  same_comm(comm);
}

#elif PATTERN == 13 /* A jump table, with a case that falls through to the call */
ENTRY NAME(void) {
  LOCALS;
  int tag = TAG;
  switch (same(3)) {
  case 0: use(10); break;
  case 1: use(11); same(1); break;
  case 2: tag = 4; use(12); /* fall through */
  case 3: CALL(given.peer, given.source, tag, COUNT, COMM); break;
  case 4: same(14); break;
  case 5: same_pointer(0); break;
  case 6: use(16); use(17); break;
  }
  use(0);
}

#elif PATTERN == 14 /* A wrapper that is called through a pointer */
APART void OWN(wrapper)(int source, int peer, int tag) { static LOCALS; CALL(peer, source, tag, given.count, given.comm); }
static void (*volatile OWN(hook))(int, int, int) = OWN(wrapper);
ENTRY NAME(void) { OWN(hook)(given.source, given.peer, TAG); use(0); }

#elif PATTERN == 15 /* A frame of variable size, and an aligned one */
ENTRY NAME(void) {
  LOCALS;
  __attribute__((aligned(64))) char aligned[64];
  int peer = same(given.peer), tag = same(given.tag);
  same_pointer(__builtin_alloca(same(100))), same_pointer(aligned);
  CALL(peer, given.source, tag, COUNT, COMM);
  use(tag);
}

#elif PATTERN == 16 /* Two wrappers, each of which computes */
APART void OWN(inner)(int tag, int peer, int source, MPI_Comm comm) { LOCALS; CALL(peer, source, tag + 3, COUNT, comm); use(0); }
APART void OWN(outer)(int peer, int source, int half) { use(1); OWN(inner)(half * 2 + TAG % 2 - 3, peer - 1, source, given.comm); use(peer); }
ENTRY NAME(void) { OWN(outer)(same(PEER + 1), same(SOURCE), same(TAG / 2)); use(0); }

#elif PATTERN == 17 /* Constants that depend on the path */
ENTRY NAME(void) {
  LOCALS;
  int peer = 0, tag = 3;
  if (same(1)) { use(1); peer = PEER, tag = TAG; } else if (same(2)) { same(2); tag = 4; }
  CALL(peer, SOURCE, tag, COUNT, COMM);
  use(0);
}

#elif PATTERN == 18 /* The cold part of a function */
APART __attribute__((cold)) void OWN(complain)(void) { use(1); }
ENTRY NAME(void) {
  LOCALS;
  int peer = same(given.peer), tag = same(given.tag);
  if (same(1)) { OWN(complain)(); CALL(peer, given.source, tag, given.count, given.comm); }
  use(peer + tag);
}

#elif PATTERN == 19 /* A variable that has changed before a longjmp */
ENTRY NAME(void) {
  LOCALS;
  static jmp_buf point;
  volatile int tag = 3;
  if (!setjmp(point)) { tag = TAG; longjmp(point, 1); }
  CALL(PEER, SOURCE, tag, COUNT, COMM);
  use(0);
}

#elif PATTERN == 20 /* Locals that another function fills in */
ENTRY NAME(void) {
  LOCALS;
  int peer = 0, source = 0, tag = 0, count = 0;
  MPI_Comm comm = MPI_COMM_NULL;
  fill(&peer, &source, &tag, &count, &comm);
  CALL(peer, source, tag, count, comm);
}

#elif PATTERN == 21 /* A member that is changed through a pointer to the next one */
ENTRY NAME(void) {
  LOCALS;
  struct { int tag, link; } node = {3, 0};
  set_tag_before(&node.link);
  CALL(PEER, SOURCE, node.tag, COUNT, COMM);
}

#elif PATTERN == 22 /* A wrapper that ends in one of two calls */
APART int OWN(wrapper)(int first, int one, int other) {
  static LOCALS;
  if (first) { use(1); return CALL(0, 0, one, 1, MPI_COMM_SELF); }
  return CALL(given.peer, given.source, other, COUNT, COMM);
}
ENTRY NAME(void) { OWN(wrapper)(same(0), same(3), same(TAG)); use(0); }

#elif PATTERN == 23 /* Thread-local variables */
static __thread struct given OWN(local);
ENTRY NAME(void) {
  LOCALS;
  memcpy(same_pointer(&OWN(local)), &given, sizeof given);
  CALL(OWN(local).peer, OWN(local).source, OWN(local).tag, OWN(local).count, OWN(local).comm);
  use(0);
}

#elif PATTERN == 24 && defined __cplusplus /* A virtual method, with a value from a handler */
struct OWN(Halo) {
  int peer, source;
  MPI_Comm comm;
  virtual void fail() { throw 1; }
  virtual void exchange() {
    LOCALS;
    int tag = 3;
    try { fail(); } catch (int) { tag = TAG; }
    CALL(peer, source, tag, COUNT, comm);
    use(0);
  }
};
ENTRY NAME(void) {
  OWN(Halo) *halo = new OWN(Halo);
  halo->peer = given.peer, halo->source = given.source, halo->comm = given.comm;
  ((OWN(Halo) *)same_pointer(halo))->exchange();
}

#elif PATTERN == 24 /* A computed goto */
ENTRY NAME(void) {
  LOCALS;
  int tag = TAG;
  void *labels[] = {&&other, &&call};
  goto *labels[same(1)];
other:
  use(1), tag = 3;
call:
  CALL(PEER, SOURCE, tag, COUNT, COMM);
  use(0);
}
#endif
