/* Each rank launches what RANK.nvcudmp holds. Those among the arguments wait for it for ever, and
   the others wait for them. */
#include <stdlib.h>

#include "ready.h"

void cudaLaunchKernel(const char *core);
void cudaStreamSynchronize(void);

int main(int argc, char **argv) {
  char core[32];
  start(&argc, &argv);
  sprintf(core, "%d.nvcudmp", rank);
  cudaLaunchKernel(core);
  ready();
  for (int i = 1; i < argc; i++)
    if (atoi(argv[i]) == rank)
      cudaStreamSynchronize(); /* waits for its GPU */
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
}
