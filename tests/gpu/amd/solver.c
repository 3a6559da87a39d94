/* Each rank starts its runtime, loads solver.hip, runs `iterate` in 16 waves and checks the sum.
 * The waves end only once a file `release` exists. With the argument `fault`, rank 1 gives them a bad pointer. */
#include "runtime.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "ready.h"

int count_groups(void);

static size_t image_size;

static struct module *load(void) {
  char name[32], uri[4200];
  sprintf(name, "%s.co", getenv("SIMULATED_HARDWARE"));
  int file = open(name, O_RDONLY);
  char *image = malloc(image_size = lseek(file, 0, SEEK_END));
  if (pread(file, image, image_size, 0) < 0) abort();
  sprintf(uri, "file://%s", realpath(name, NULL));
  return simLoad(uri, image);
}

int main(int argc, char **argv) {
  start(&argc, &argv);
  int groups = count_groups();
  simStart();
  /* The memory of code that is unloaded goes to other uses. */
  load();
  char *reused = memset(simUnloadLast(), 0, 8192);
  /* No two ranks have their code at the same address. */
  simAllocate(rank << 16);
  struct module *module = load();
  volatile uint32_t *gate_and_sum = simAllocate(8);
  simDispatch(0, module, "iterate", groups, argc > 1 && rank == 1 ? NULL : (void *)gate_and_sum); // @launches
  ready();
  hipDeviceSynchronize(gate_and_sum); // @waits

  uint32_t expected = 0;
  for (int number = 1; number <= 8; number++) expected = expected * 31 + number;
  bool is_right = gate_and_sum[1] == 2 * groups * expected && simIsIntact(module) && !reused[0] &&
                  !memcmp(reused, reused + 1, 8191);
  printf("rank %d is %s; %d waves were halted at launch\n", rank, is_right ? "right" : "wrong", // @checked
         gpus->waves_halted_at_launch);
  fflush(stdout);
  MPI_Finalize();
  return !is_right || gpus->refused_calls;
}
