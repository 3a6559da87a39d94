// Each shape is there for one way in which aarch64 code compares. Its variables outlive the last call.
int MPI_Allreduce(void *), MPI_Barrier(void *), opaque(int);

#define SHAPE(name, variables, condition, kept)                                                    \
  __attribute__((noinline)) static void name(int me) {                                             \
    variables;                                                                                     \
    if (condition) MPI_Allreduce(0);                                                               \
    MPI_Barrier(0);                                                                                \
    kept;                                                                                          \
  }
#define BOTH(first, second) first; second

int limit = 7;

SHAPE(with_cbz, int count = opaque(5 * me), count == 0, opaque(count))
SHAPE(with_tbz, int mode = opaque(4 * me), !(mode & 4), opaque(mode))
SHAPE(with_cmn, int count = opaque(me - 3), count == -3, opaque(count))
SHAPE(with_ccmp, BOTH(int low = opaque(3 + me), int high = opaque(9)), (low == 3) & (high == 9),
      BOTH(opaque(low), opaque(high)))
SHAPE(with_a_global, int count = opaque(8 * me), count < limit, opaque(count))
SHAPE(with_fcmp, BOTH(double residual = 0.3 * opaque(2 - me), double tolerance = 0.4 * opaque(1)),
      residual > tolerance, BOTH(opaque(residual * 1.5), opaque(tolerance * 1.5)))

int run_shape(int shape, int me) {
  void (*shapes[])(int) = {with_cbz, with_tbz, with_cmn, with_ccmp, with_a_global, with_fcmp};
  if (shape >= 6) return 0;
  shapes[shape](me);
  return 1;
}
