/* The simulated devices of one process: the memory that its runtime, the driver and the hardware
 * share. All map it at BASE. It is laid out as hardware saves it, since that is what amd-dbgapi reads. */
#define _GNU_SOURCE
#include <link.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include <hsa/amd_hsa_queue.h>
#include <hsa/hsa.h>
#include <linux/kfd_ioctl.h>

#define BASE 0x500000000000ul
#define MEMORY_BYTES (4ul << 30)
#define MEMORY_NAME "simulated-gpu"

enum { MAX_DEVICES = 10, MAX_WAVES = 3520, MAX_DISPATCHES = 256, MAX_VGPRS = 64, LANES = 64 };
enum { ENGINES = 8, SCRATCH_BYTES = 4096, FIRST_GPU_ID = 7000 };
enum { GFX908 = 90008, GFX90A = 90010 };
enum { STATUS_SCC = 1, STATUS_HALT = 1 << 13, STATUS_SKIP_EXPORT = 1 << 18, MODE_STEP = 1 << 11 };
enum { TTMP6_STOPPED = 1 << 30, TTMP6_PACKET = (1 << 25) - 1 };
enum { TRAPSTS_MEMORY_VIOLATION = 1 << 8 | 1 << 28 };

/* What the driver does besides its duty. */
enum quirk { NONE, LATE_RUNTIME, LATE_FAULT, HELD, BUSY, CRASH, HANG };

/* In the save area, this follows a wave's vector registers. */
struct __attribute__((packed)) scalars {
  uint32_t s[112], m0;
  uint64_t pc, exec;
  uint32_t status, trapsts, xnack[2], mode, unused[6], ttmp[16], padding[16];
};

/* All waves of a dispatch are copies of one, two to a workgroup. */
struct dispatch {
  struct scalars scalars;
  uint32_t v[MAX_VGPRS][LANES], vgprs;
  char scratch[SCRATCH_BYTES];
  /* The lanes of the first wave. */
  uint64_t first_exec;
  /* What the queue's next resumption does. */
  int groups_to_exit, groups_to_launch;
  /* In waves. The hardware launches the missing ones when it has room. */
  int launched, wanted, ended;
};

struct save_header {
  uint32_t control_offset, control_size, waves_end, waves_size, debugger_offset, debugger_size;
};

/* A device with its one queue. */
struct device {
  struct kfd_dbg_device_info_entry info;
  struct kfd_queue_snapshot_entry queue;
  amd_queue_t *aql;
  struct save_header *save;
  struct dispatch *dispatches;
  bool is_suspended;
  int suspensions, wave_count, launches;
  struct wave {
    struct scalars *scalars;
    struct dispatch *dispatch;
    uint64_t exec;
    int group, scratch_slot, barriers_reached, barriers_passed;
    bool is_faulted;
  } waves[MAX_WAVES];
};

struct gpus {
  struct kfd_runtime_info runtime;
  struct r_debug debug;
  /* Where the trap handler leaves a wave's program counter. */
  char parking[16];
  enum quirk quirk;
  /* The tracing thread, while debugging is on. */
  int debugger;
  /* Its descriptor that the driver writes to, and the events that it wants. */
  int notifier;
  uint64_t subscribed, process_events;
  bool halts_launches;
  /* Waves run only if hardware.c does. It and the driver take turns by this lock. */
  bool has_hardware;
  pthread_mutex_t lock;
  _Atomic enum { STARTED, UNSTARTED, ASKED, AWAITING_DEBUGGER } start;
  /* For the tests to check. */
  int sessions, refused_calls, host_stops, halted_launches, waves_halted_at_launch, stray_traps;
  uint64_t told_runtime;
  int device_count;
  struct device devices[MAX_DEVICES];
};

static struct gpus *const gpus = (struct gpus *)BASE;

static inline uint32_t (*vector_registers(const struct wave *wave))[LANES] {
  return (uint32_t(*)[LANES])wave->scalars - wave->dispatch->vgprs;
}

static inline char *control_stack(const struct device *device) {
  return (char *)device->save + device->save->control_offset;
}

static inline bool starts_group(const struct device *device, int i) {
  const struct wave *wave = &device->waves[i];
  return i == 0 || i == device->wave_count || wave->dispatch != wave[-1].dispatch || wave->group != wave[-1].group;
}

/* The waves lie from the end downwards, and the control stack that lists them just below. */
static inline void write_control_stack(struct device *device) {
  struct save_header *save = device->save;
  char *end = (char *)save + save->waves_end;
  int count = device->wave_count;
  save->waves_size = count ? end - (char *)vector_registers(&device->waves[count - 1]) : 0;
  save->control_size = 4 * (2 + count);
  for (int i = 0; i < count; i++) save->control_size += 4 * starts_group(device, i);
  save->control_offset = save->waves_end - save->waves_size - save->control_size;
  uint32_t *word = (uint32_t *)control_stack(device) + 2;
  for (int i = 0; i < count; i++) {
    uint32_t vgprs = device->waves[i].dispatch->vgprs, slot = device->waves[i].scratch_slot;
    if (starts_group(device, i)) *word++ = 1u << 31 | (vgprs / 4 - 1) << 24 | 7 << 6 | (vgprs / 8 - 1);
    *word++ = starts_group(device, i) << 17 | starts_group(device, i + 1) << 16 | 1 << 15 |
              slot % ENGINES << (device->info.gfx_target_version == GFX908 ? 11 : 9) | slot / ENGINES;
  }
}

static inline void launch_groups(struct device *device, struct dispatch *dispatch, int groups) {
  for (int n = 0; n < 2 * groups; n++) {
    int i = device->wave_count++, number = dispatch->launched++;
    struct wave *wave = &device->waves[i];
    char *end = i ? (char *)vector_registers(wave - 1) : (char *)device->save + device->save->waves_end;
    int own = device->launches++ % MAX_WAVES;
    *wave = (struct wave){(struct scalars *)end - 1, dispatch, number ? ~0ul : dispatch->first_exec, number / 2, own};
    *wave->scalars = dispatch->scalars;
    wave->scalars->exec = wave->exec;
    wave->scalars->ttmp[6] = dispatch - device->dispatches;
    wave->scalars->ttmp[8] = number / 2;
    wave->scalars->ttmp[11] = number % 2;
    memcpy(vector_registers(wave), dispatch->v, dispatch->vgprs * sizeof dispatch->v[0]);
    size_t slot = MAX_WAVES / ENGINES * (own % ENGINES) + own / ENGINES;
    memcpy((char *)device->aql->scratch_backing_memory_location + slot * SCRATCH_BYTES, dispatch->scratch,
           SCRATCH_BYTES);
  }
  write_control_stack(device);
}

/* What the trap handler leaves behind. */
static inline void trap(struct scalars *scalars, uint32_t id) {
  scalars->status |= STATUS_HALT | STATUS_SKIP_EXPORT;
  scalars->ttmp[6] = (scalars->ttmp[6] & (1u << 31 | TTMP6_PACKET)) | TTMP6_STOPPED | id << 25;
  scalars->ttmp[7] = scalars->pc;
  scalars->ttmp[11] = (scalars->ttmp[11] & ~(0xffff << 7)) | scalars->pc >> 32 << 7;
  scalars->pc = (uint64_t)gpus->parking;
}

static inline void fault(struct wave *wave) {
  wave->is_faulted = true;
  wave->scalars->trapsts |= TRAPSTS_MEMORY_VIOLATION;
  trap(wave->scalars, 0);
}

static inline void lock(void) {
  if (gpus->has_hardware && pthread_mutex_lock(&gpus->lock)) pthread_mutex_consistent(&gpus->lock);
}

static inline void unlock(void) {
  if (gpus->has_hardware) pthread_mutex_unlock(&gpus->lock);
}
