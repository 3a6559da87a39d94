/* Every rank receives first. With arguments, it loads those libraries before. */
#include "ready.h"
#include <dlfcn.h>

static inline void exchange(void) {
  int value;
  ready();
  MPI_Recv(&value, 1, MPI_INT, (rank + 1) % size, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* @ring */
}

int main(int argc, char **argv) {
  for (int i = 1; i < argc; i++)
    if (!dlopen(argv[i], RTLD_NOW))
      return 1;
  start(&argc, &argv);
  exchange();
  MPI_Finalize();
  return 0;
}
