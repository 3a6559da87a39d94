/* Ranks with simulated GPUs. Rank 1 waits for its own; the others have launched `stencil` and wait
 * for rank 1 in a barrier.
 *
 *   code=FILE       the code object; `FILE fat` holds it after a page of padding
 *   embedded=N      it is loaded from this offset in ./app instead
 *   devices=N       per rank
 *   groups=N        workgroups of two waves on each device
 *   objects=N       every device loads N objects from each of `FILE 0` to `FILE 2`
 *   cycle           each rank receives from the next, and none waits for its GPU
 *   core            each rank writes gpucore.RANK and hostcore.RANK
 *   odd=MODE,...    what sets ranks 1, 2 and so on apart; by default rank 1 runs other kernels
 */
#include "runtime.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "ready.h"

static int argument_count;
static char **arguments;

static const char *option(const char *name, const char *otherwise) {
  for (int i = 1; i < argument_count; i++)
    if (!strncmp(arguments[i], name, strlen(name))) return arguments[i] + strlen(name);
  return otherwise;
}

/* The modes go to ranks 1, 2 and so on. */
static bool is(const char *mode) {
  const char *own = rank ? option("odd=", "kernels") : NULL;
  for (int before = 1; own && before < rank; before++) own = (own = strchr(own, ',')) ? own + 1 : NULL;
  return own && strcspn(own, ",") == strlen(mode) && !strncmp(own, mode, strlen(mode));
}

static const char *code, *image;
static char folder[1024];
static size_t image_size;

/* Each rank names the same code in another way. */
static struct module *load(void) {
  char uri[2048];
  if (rank % 4 == 0) sprintf(uri, "file://%s/%s%%20fat#offset=4096&size=%zu", folder, code, image_size);
  if (rank % 4 == 1) sprintf(uri, "file://%s/%s%%20fat?offset=0x1000&size=%#zx", folder, code, image_size);
  if (rank % 4 == 2) {
    void *copy = memcpy(simAllocate(image_size), image, image_size);
    sprintf(uri, "memory://%d#offset=%p&size=%zu", getpid(), copy, image_size);
  }
  if (rank % 4 == 3) sprintf(uri, "file://%s/%s", folder, code);
  const char *offset = option("embedded=", NULL);
  if (offset) sprintf(uri, "file://%s/app#offset=%s&size=%zu", folder, offset, image_size);
  return simLoad(uri, image);
}

/* Waves run in every twentieth object, and in other ones on each device. */
static void load_many(int device, int count) {
  for (int i = 0; i < 3 * count; i++) {
    char uri[2048];
    size_t offset = i / 3 * image_size;
    sprintf(uri, "file://%s/%s%%20%d#offset=%zu&size=%zu", folder, code, i % 3, offset, image_size);
    struct module *module = simLoad(uri, image);
    if (i % 20 == device) simLaunch(device, module, "stencil", 1, ~0ul);
  }
}

static void launch(int device, int groups) {
  struct module *module = load();
  if (is("kernels")) {
    simLaunch(device, module, device ? "relax" : "reduce", groups, device ? 0xff : ~0ul);
  } else if (is("churn")) {
    simLaunch(device, module, "stencil", groups, ~0ul)->groups_to_exit = 1;
    simLaunch(device, module, "relax", 0, ~0ul)->groups_to_launch = 2;
  } else if (!is("idle")) {
    simLaunch(device, module, "stencil", groups, ~0ul);
  }
}

static KEEP void wait_for_halo(void) {
  hipStreamSynchronize(NULL); // @waits
  STAY;
}

int main(int argc, char **argv) {
  start(&argc, &argv);
  argument_count = argc, arguments = argv;
  int devices = atoi(option("devices=", "2")), groups = atoi(option("groups=", "4"));
  int objects = atoi(option("objects=", "0")), file = open(code = option("code=", "halo.co"), O_RDONLY);
  image_size = lseek(file, 0, SEEK_END);
  char *copy = malloc(image_size);
  if (pread(file, copy, image_size, 0) < 0 || !getcwd(folder, sizeof folder)) abort();
  image = copy;

  simInit(devices, objects ? objects : 2 * (groups + is("churn")));
  /* No two ranks have their code at the same address. */
  simAllocate(rank << 16);
  for (int device = 0; device < devices; device++) objects ? load_many(device, objects) : launch(device, groups);

  if (is("fault") || is("abort")) fault(&gpus->devices[0].waves[3]);
  if (is("corrupt")) gpus->devices[devices - 1].save->control_size += 64;
  if (is("idle")) gpus->runtime = (struct kfd_runtime_info){0};
  const char *quirks[] = {[LATE_RUNTIME] = "late_runtime", [LATE_FAULT] = "late_fault", [HELD] = "held",
                          [BUSY] = "busy", [CRASH] = "crash", [HANG] = "hang"};
  for (enum quirk quirk = LATE_RUNTIME; quirk <= HANG; quirk++)
    if (is(quirks[quirk])) gpus->quirk = quirk;
  for (int is_host = 0; option("core", NULL) && is_host < 2; is_host++) {
    char name[32];
    sprintf(name, "%score.%d", is_host ? "host" : "gpu", rank);
    simWriteCore(name, is_host ? EM_X86_64 : EM_AMDGPU);
  }
  if (getenv("HSA_ENABLE_DEBUG")) printf("debugging was enabled at the start\n");
  MPI_Barrier(MPI_COMM_WORLD);
  ready();

  /* As the runtime does when it hears of a fault. */
  if (is("abort")) abort();
  if (option("cycle", NULL)) MPI_Recv(NULL, 0, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (rank == 1) wait_for_halo();
  if (size > 1) MPI_Barrier(MPI_COMM_WORLD); // @barrier
  if (rank != 1) hipStreamSynchronize(NULL);
  return MPI_Finalize();
}
