/* The debug interface of /dev/kfd, simulated under the real amd-dbgapi.
 *
 * This is built as librocm-dbgapi.so.0 and depends on the real one, so whoever loads it finds the
 * real functions. It only points that library's `open` and `ioctl` here. */
#include "gpu.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

static int kfd = -1, mapped_process;
static int queries_while_suspended;

static bool map_memory_of(int pid) {
  for (int fd = 0; mapped_process != pid && fd < 256; fd++) {
    char path[64], name[64] = "";
    sprintf(path, "/proc/%d/fd/%d", pid, fd);
    if (readlink(path, name, sizeof name - 1) < 0 || !strstr(name, MEMORY_NAME)) continue;
    int memory = open(path, O_RDWR);
    if (mmap(gpus, MEMORY_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory, 0) != gpus) abort();
    close(memory);
    mapped_process = pid;
  }
  return mapped_process == pid;
}

static bool has_exited(int pid) {
  char path[64], target[8];
  sprintf(path, "/proc/%d/exe", pid);
  return readlink(path, target, sizeof target) < 0;
}

/* The kernel serves only the very thread that traces the process's main thread. */
static bool is_called_by_tracer(int pid) {
  char text[2048] = "";
  sprintf(text, "/proc/%d/status", pid);
  int fd = open(text, O_RDONLY);
  bool is_read = read(fd, text, sizeof text - 1) > 0;
  close(fd);
  gpus->host_stops += is_read && strstr(text, "(tracing stop)");
  return is_read && atoi(strstr(text, "TracerPid:") + 10) == gettid();
}

/* Rows are as far apart as the caller says, and as long as both sides know. */
static void put_row(uint64_t buffer, int index, uint32_t stride, const void *row, size_t size) {
  memcpy((char *)buffer + index * stride, row, stride < size ? stride : size);
}

static void resume(struct device *device) {
  device->is_suspended = false;
  for (uint64_t i = 0; i < device->aql->write_dispatch_id; i++) {
    struct dispatch *dispatch = &device->dispatches[i];
    if (!dispatch->groups_to_exit && !dispatch->groups_to_launch) continue;
    device->wave_count -= 2 * dispatch->groups_to_exit;
    launch_groups(device, dispatch, dispatch->groups_to_launch);
    dispatch->groups_to_exit = dispatch->groups_to_launch = 0;
  }
}

static void suspend(struct device *device, uint64_t events_to_clear) {
  device->is_suspended = true;
  if (++device->suspensions == 2 && gpus->quirk == LATE_FAULT && device == gpus->devices) {
    fault(&device->waves[0]);
    device->queue.exception_status |= KFD_EC_MASK(EC_QUEUE_WAVE_MEMORY_VIOLATION);
  }
  device->queue.exception_status &= ~events_to_clear;
}

static int enable(struct kfd_ioctl_dbg_trap_enable_args *call) {
  if (gpus->quirk == HELD) return -EALREADY;
  /* An earlier debugger has died, since a process has only one tracer. */
  for (int i = 0; i < gpus->device_count; i++) {
    struct device *device = &gpus->devices[i];
    if (device->is_suspended) resume(device);
    device->suspensions = 0;
    device->queue.exception_status = KFD_EC_MASK(EC_QUEUE_NEW);
  }
  gpus->debugger = gettid();
  gpus->sessions++;
  gpus->subscribed = call->exception_mask;
  gpus->notifier = call->dbg_fd;
  gpus->process_events = 0;
  struct kfd_runtime_info runtime = gpus->runtime;
  if (gpus->quirk == BUSY) runtime.runtime_state = DEBUG_RUNTIME_STATE_ENABLED_BUSY;
  if (gpus->quirk == LATE_RUNTIME && !gpus->told_runtime) {
    runtime = (struct kfd_runtime_info){0};
    gpus->start = AWAITING_DEBUGGER;
    gpus->process_events = KFD_EC_MASK(EC_PROCESS_RUNTIME);
  }
  put_row(call->rinfo_ptr, 0, call->rinfo_size, &runtime, sizeof runtime);
  call->rinfo_size = sizeof runtime;
  return 0;
}

static int next_event(struct kfd_ioctl_dbg_trap_query_debug_event_args *call) {
  /* By the second query during a suspension, the client has stopped the waves. */
  if (gpus->devices[0].is_suspended && ++queries_while_suspended == 2) {
    if (gpus->quirk == CRASH) *(volatile int *)8 = 0;
    while (gpus->quirk == HANG) pause();
  }
  for (int i = 0; i < gpus->device_count; i++) {
    struct kfd_queue_snapshot_entry *queue = &gpus->devices[i].queue;
    uint64_t events = queue->exception_status;
    if (!(events & gpus->subscribed)) continue;
    queue->exception_status &= ~call->exception_mask;
    *call = (struct kfd_ioctl_dbg_trap_query_debug_event_args){events, queue->gpu_id, queue->queue_id};
    return 0;
  }
  if (!(gpus->process_events & gpus->subscribed)) return -EAGAIN;
  *call = (struct kfd_ioctl_dbg_trap_query_debug_event_args){gpus->process_events};
  return 0;
}

static int debug(struct kfd_ioctl_dbg_trap_args *call) {
  if (call->op != KFD_IOC_DBG_TRAP_DISABLE && !is_called_by_tracer(call->pid)) {
    gpus->refused_calls++;
    return -EPERM;
  }
  if (call->op == KFD_IOC_DBG_TRAP_ENABLE) return enable(&call->enable);
  if (!gpus->debugger) return -EINVAL;
  switch (call->op) {
  case KFD_IOC_DBG_TRAP_DISABLE:
    for (int i = 0; i < gpus->device_count; i++)
      if (gpus->devices[i].is_suspended) resume(&gpus->devices[i]);
    gpus->debugger = 0;
    gpus->halts_launches = false;
    return 0;
  case KFD_IOC_DBG_TRAP_SEND_RUNTIME_EVENT:
    gpus->told_runtime |= call->send_runtime_event.exception_mask;
    if (gpus->start == AWAITING_DEBUGGER) gpus->start = STARTED;
    return 0;
  case KFD_IOC_DBG_TRAP_SET_EXCEPTIONS_ENABLED:
    gpus->subscribed = call->set_exceptions_enabled.exception_mask;
    return 0;
  case KFD_IOC_DBG_TRAP_SET_WAVE_LAUNCH_MODE:
    gpus->halts_launches = call->launch_mode.launch_mode != KFD_DBG_TRAP_WAVE_LAUNCH_MODE_NORMAL;
    gpus->halted_launches += gpus->halts_launches;
    return 0;
  case KFD_IOC_DBG_TRAP_SET_WAVE_LAUNCH_OVERRIDE:
  case KFD_IOC_DBG_TRAP_SET_FLAGS:
    return 0;
  case KFD_IOC_DBG_TRAP_SUSPEND_QUEUES: {
    uint32_t *ids = (uint32_t *)call->suspend_queues.queue_array_ptr;
    for (uint32_t i = 0; i < call->suspend_queues.num_queues; i++)
      suspend(&gpus->devices[ids[i]], call->suspend_queues.exception_mask);
    return call->suspend_queues.num_queues;
  }
  case KFD_IOC_DBG_TRAP_RESUME_QUEUES: {
    uint32_t *ids = (uint32_t *)call->resume_queues.queue_array_ptr;
    for (uint32_t i = 0; i < call->resume_queues.num_queues; i++) resume(&gpus->devices[ids[i]]);
    return call->resume_queues.num_queues;
  }
  case KFD_IOC_DBG_TRAP_QUERY_DEBUG_EVENT:
    return next_event(&call->query_debug_event);
  case KFD_IOC_DBG_TRAP_QUERY_EXCEPTION_INFO: {
    struct kfd_ioctl_dbg_trap_query_exception_info_args *query = &call->query_exception_info;
    if (query->exception_code != EC_PROCESS_RUNTIME || !gpus->process_events) return -ENODATA;
    put_row(query->info_ptr, 0, query->info_size, &gpus->runtime, sizeof gpus->runtime);
    query->info_size = sizeof gpus->runtime;
    if (query->clear_exception) gpus->process_events = 0;
    return 0;
  }
  case KFD_IOC_DBG_TRAP_GET_QUEUE_SNAPSHOT: {
    struct kfd_ioctl_dbg_trap_queue_snapshot_args *list = &call->queue_snapshot;
    /* A runtime that is starting makes its queues only once the debugger has answered. */
    uint32_t count = gpus->start == STARTED ? gpus->device_count : 0;
    for (uint32_t i = 0; i < count && i < list->num_queues; i++) {
      struct kfd_queue_snapshot_entry *queue = &gpus->devices[i].queue;
      put_row(list->snapshot_buf_ptr, i, list->entry_size, queue, sizeof *queue);
      queue->exception_status &= ~list->exception_mask;
    }
    list->num_queues = count;
    if (list->entry_size > sizeof gpus->devices->queue) list->entry_size = sizeof gpus->devices->queue;
    return 0;
  }
  case KFD_IOC_DBG_TRAP_GET_DEVICE_SNAPSHOT: {
    struct kfd_ioctl_dbg_trap_device_snapshot_args *list = &call->device_snapshot;
    for (uint32_t i = 0; i < (uint32_t)gpus->device_count && i < list->num_devices; i++)
      put_row(list->snapshot_buf_ptr, i, list->entry_size, &gpus->devices[i].info, sizeof gpus->devices->info);
    list->num_devices = gpus->device_count;
    if (list->entry_size > sizeof gpus->devices->info) list->entry_size = sizeof gpus->devices->info;
    return 0;
  }
  default:
    return -EINVAL;
  }
}

static int serve(struct kfd_ioctl_dbg_trap_args *call) {
  if (has_exited(call->pid) || !map_memory_of(call->pid)) return -ESRCH;
  lock();
  int result = debug(call);
  unlock();
  return result;
}

static int simulated_open(const char *path, int flags, int mode) {
  return strcmp(path, "/dev/kfd") ? open(path, flags, mode) : (kfd = open("/dev/null", flags));
}

static int simulated_ioctl(int fd, unsigned long request, void *argument) {
  if (fd != kfd) return ioctl(fd, request, argument);
  if (request == AMDKFD_IOC_GET_VERSION) {
    *(struct kfd_ioctl_get_version_args *)argument = (struct kfd_ioctl_get_version_args){1, 14};
    return 0;
  }
  int result = request == AMDKFD_IOC_DBG_TRAP ? serve(argument) : -ENOTTY;
  if (result < 0) errno = -result;
  return result < 0 ? -1 : result;
}

/* A library that is loaded at run time cannot interpose on the C library by name. */
extern void amd_dbgapi_get_version(void);
__attribute__((constructor)) static void slide_under_library(void) {
  Dl_info info;
  struct link_map *library;
  if (!dladdr1(amd_dbgapi_get_version, &info, (void **)&library, RTLD_DL_LINKMAP)) abort();
  uintptr_t dynamic[DT_NUM] = {0};
  for (Elf64_Dyn *entry = library->l_ld; entry->d_tag; entry++)
    if (entry->d_tag < DT_NUM) dynamic[entry->d_tag] = entry->d_un.d_ptr;
  Elf64_Rela *calls = (Elf64_Rela *)dynamic[DT_JMPREL];
  for (size_t i = 0; i < dynamic[DT_PLTRELSZ] / sizeof *calls; i++) {
    Elf64_Sym *symbol = (Elf64_Sym *)dynamic[DT_SYMTAB] + ELF64_R_SYM(calls[i].r_info);
    const char *name = (char *)dynamic[DT_STRTAB] + symbol->st_name;
    void *ours = !strcmp(name, "open") ? (void *)simulated_open : !strcmp(name, "ioctl") ? (void *)simulated_ioctl : 0;
    if (!ours) continue;
    uintptr_t slot = library->l_addr + calls[i].r_offset;
    if (mprotect((void *)(slot & ~4095ul), 4096, PROT_READ | PROT_WRITE)) abort();
    *(void **)slot = ours;
  }
}
