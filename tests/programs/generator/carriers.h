/* The ways in which a rank comes to make a call late. */
#include <mpi.h>

typedef int Action(void);

struct Carrier {
  const char *name;
  /* Has `action` run once, after `linger` has returned. */
  void (*start)(Action *action);
  /* It runs on another thread, so MPI_THREAD_MULTIPLE is needed. */
  int is_threaded;
};

extern const struct Carrier CARRIERS[];
extern const int CARRIER_COUNT;
/* While this is set, `linger` returns only once the file "go" is there. */
extern volatile int is_slow;

void linger(void);
void at_finalize(Action *action, MPI_Comm comm);
void slow_sum(void *from, void *to, int *count, MPI_Datatype *type);
/* A delete callback that frees the communicator that `value` points to, by a tail call. */
int free_inner(MPI_Comm comm, int key, void *value, void *extra);
