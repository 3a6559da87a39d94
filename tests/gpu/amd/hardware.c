/* hardware DESCRIPTOR PID: runs the waves of a process, and raises the driver's events.
 *
 * It is a process of its own, since a GPU goes on while the host's threads are stopped. While a file
 * `busy` exists, other work leaves a device room for only four waves. A file `waiting` is made when a
 * wave sleeps or meets a barrier in a single step. */
#include "gpu.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "execute.h"

enum { ROOM = 64, ROOM_WHEN_BUSY = 4, INSTRUCTIONS_IN_A_TURN = 256 };

static void notify(void) {
  char path[64];
  sprintf(path, "/proc/%d/fd/%d", gpus->debugger, gpus->notifier);
  int pipe = open(path, O_WRONLY | O_NONBLOCK);
  if (write(pipe, "+", 1)) close(pipe);
}

/* Without a debugger, the runtime hears of it and ends the program. */
static void raise_event(struct device *device, int code) {
  gpus->stray_traps += !gpus->debugger;
  device->queue.exception_status |= KFD_EC_MASK(code);
  notify();
}

static void start_runtime(void) {
  gpus->runtime = (struct kfd_runtime_info){(uint64_t)&gpus->debug, DEBUG_RUNTIME_STATE_ENABLED, 1};
  gpus->process_events = KFD_EC_MASK(EC_PROCESS_RUNTIME);
  gpus->start = AWAITING_DEBUGGER;
  notify();
}

static void launch(struct device *device) {
  int room = access("busy", F_OK) ? ROOM : ROOM_WHEN_BUSY;
  if (device->aql->read_dispatch_id == device->aql->write_dispatch_id) return;
  struct dispatch *dispatch = &device->dispatches[device->aql->read_dispatch_id];
  while (dispatch->launched < dispatch->wanted && device->wave_count + 2 <= room) {
    launch_groups(device, dispatch, 1);
    for (int back = 1; back <= 2 && gpus->halts_launches; back++) {
      device->waves[device->wave_count - back].scalars->status |= STATUS_HALT;
      gpus->waves_halted_at_launch++;
    }
  }
  device->aql->read_dispatch_id += dispatch->ended == dispatch->wanted;
}

static void remove_wave(struct device *device, int index) {
  struct wave *wave = &device->waves[index], *last = &device->waves[--device->wave_count];
  char *start = (char *)vector_registers(wave), *lowest = (char *)vector_registers(last);
  size_t size = (char *)(wave->scalars + 1) - start;
  wave->dispatch->ended++;
  memmove(lowest + size, lowest, start - lowest);
  for (; wave < last; wave++) {
    *wave = wave[1];
    wave->scalars = (struct scalars *)((char *)wave->scalars + size);
  }
  write_control_stack(device);
}

static bool may_pass_barrier(struct device *device, int index) {
  struct wave *wave = &device->waves[index];
  struct wave *other = wave + !starts_group(device, index + 1) - !starts_group(device, index);
  wave->barriers_reached = wave->barriers_passed + 1;
  if (other->barriers_reached < wave->barriers_reached) return false;
  wave->barriers_passed++;
  return true;
}

/* Says whether the wave lives on. */
static bool take_turn(struct device *device, int index) {
  struct wave *wave = &device->waves[index];
  struct scalars *scalars = wave->scalars;
  for (int n = 0; n < INSTRUCTIONS_IN_A_TURN && !(scalars->status & STATUS_HALT); n++) {
    uint64_t at = scalars->pc;
    enum effect effect = execute(scalars, vector_registers(wave), NULL);
    if (effect == END) return false;
    if ((effect == SLEEP || effect == BARRIER) && scalars->mode & MODE_STEP) close(creat("waiting", 0600));
    if (effect == BARRIER && !may_pass_barrier(device, index)) {
      scalars->pc = at;
      break;
    } else if (effect == BAD_ADDRESS) {
      fault(wave);
      raise_event(device, EC_QUEUE_WAVE_MEMORY_VIOLATION);
    } else if (effect == TRAP || scalars->mode & MODE_STEP) {
      trap(scalars, effect == TRAP ? *(uint32_t *)at & 15 : 0);
      raise_event(device, EC_QUEUE_WAVE_TRAP);
    } else if (effect == SLEEP) break;
  }
  return true;
}

static void tick(void) {
  /* The driver resumes the queues of a debugger that has died, but none of its waves. */
  if (gpus->debugger && kill(gpus->debugger, 0)) gpus->debugger = gpus->halts_launches = 0;
  if (gpus->start == ASKED) start_runtime();
  if (gpus->start == AWAITING_DEBUGGER && !gpus->debugger) gpus->start = STARTED;
  for (struct device *device = gpus->devices; device < gpus->devices + gpus->device_count; device++) {
    if (device->is_suspended && gpus->debugger) continue;
    launch(device);
    for (int i = 0; i < device->wave_count; i++)
      if (!take_turn(device, i)) remove_wave(device, i--);
  }
}

int main(int argc, char **argv) {
  if (argc != 3 || mmap(gpus, MEMORY_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, atoi(argv[1]), 0) != gpus)
    return 1;
  close_range(0, ~0u, 0);
  for (; getppid() == atoi(argv[2]); usleep(2000)) {
    lock();
    tick();
    unlock();
  }
}
