/* The stand-in for libamdhip64. */
#include "gpu.h"

struct module {
  struct link_map entry;
  const char *image;
};

void simInit(int devices, int waves_per_device);
void *simAllocate(size_t size);
/* `image` is the code object that `uri` names. */
struct module *simLoad(const char *uri, const char *image);
struct dispatch *simLaunch(int device, struct module *module, const char *kernel, int groups, uint64_t first_exec);
void simWriteCore(const char *path, int machine);
/* Returns when a file `release` exists, and prints how debuggers have treated the GPUs. */
int hipStreamSynchronize(void *stream);
