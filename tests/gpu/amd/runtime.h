/* The stand-in for libamdhip64. */
#include "gpu.h"

struct module {
  struct link_map entry;
  const char *image;
};

/* Gives the descriptor of their memory. */
int simInit(int devices, int waves_per_device);
void *simAllocate(size_t size);
/* `image` is the code object that `uri` names. */
struct module *simLoad(const char *uri, const char *image);
struct dispatch *simLaunch(int device, struct module *module, const char *kernel, int groups, uint64_t first_exec);
void simWriteCore(const char *path, int machine);
/* Returns when a file `release` exists, and prints how debuggers have treated the GPUs. */
int hipStreamSynchronize(void *stream);

/* The rest is for devices whose waves run. SIMULATED_HARDWARE=gfx90a or gfx908 plugs in two. */

/* Returns once a debugger, if there is one, has taken note of the runtime. */
void simStart(void);
/* Gives the memory that held the code. */
void *simUnloadLast(void);
/* The kernel takes one pointer, which is from simAllocate. */
void simDispatch(int device, struct module *module, const char *kernel, int groups, void *argument);
/* Waits for the first device, and aborts on hearing of a fault. Meanwhile it sets `gate` once a file
 * `release` exists, and removes a file `disturbed.PID` once no trace of a debugger is left. */
void hipDeviceSynchronize(volatile uint32_t *gate);
bool simIsIntact(const struct module *module);
