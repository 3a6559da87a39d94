/* client LIBRARY PID...: the least that a user of amd-dbgapi does to see waves. For each process
 * it attaches, stops all waves in one suspension, reads their place and two registers, and detaches.
 * With UNTRACED set, it leaves out ptrace. */
#include <amd-dbgapi/amd-dbgapi.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>

static void *library;

#define CALL(name, ...)                                                                    \
  do {                                                                                     \
    static __typeof__(&amd_dbgapi_##name) function;                                        \
    if (!function) function = dlsym(library, "amd_dbgapi_" #name);                         \
    if (function(__VA_ARGS__)) puts(#name " failed"), fflush(stdout), _Exit(1);            \
  } while (0)
#define WAVE_INFO(query, value) CALL(wave_get_info, waves[i], AMD_DBGAPI_WAVE_INFO_##query, sizeof value, &value)

static amd_dbgapi_status_t describe(amd_dbgapi_client_process_id_t pid, amd_dbgapi_client_process_info_t query,
                                    size_t size, void *value) {
  *(int *)value = (long)pid;
  return AMD_DBGAPI_STATUS_SUCCESS;
}

static amd_dbgapi_status_t agree() { return AMD_DBGAPI_STATUS_SUCCESS; }
static amd_dbgapi_status_t refuse() { return AMD_DBGAPI_STATUS_ERROR_MEMORY_ACCESS; }
static void ignore() {}

static void take_events(amd_dbgapi_process_id_t process) {
  for (;;) {
    amd_dbgapi_event_id_t event;
    amd_dbgapi_event_kind_t kind;
    CALL(process_next_pending_event, process, &event, &kind);
    if (kind == AMD_DBGAPI_EVENT_KIND_NONE) return;
    CALL(event_processed, event);
  }
}

static size_t read_waves(long pid) {
  amd_dbgapi_process_id_t process;
  amd_dbgapi_wave_id_t *waves;
  size_t count;
  if (!getenv("UNTRACED")) ptrace(PTRACE_SEIZE, pid, 0, 0);
  CALL(process_attach, (amd_dbgapi_client_process_id_t)pid, &process);
  take_events(process);
  CALL(process_set_progress, process, AMD_DBGAPI_PROGRESS_NO_FORWARD);
  CALL(process_wave_list, process, &count, &waves, NULL);
  for (size_t i = 0; i < count; i++) CALL(wave_stop, waves[i]);
  take_events(process);
  for (size_t i = 0; i < count; i++) {
    uint64_t pc, exec;
    uint32_t group[3], value;
    amd_dbgapi_architecture_id_t architecture;
    amd_dbgapi_register_id_t s30, v2;
    WAVE_INFO(PC, pc);
    WAVE_INFO(EXEC_MASK, exec);
    WAVE_INFO(WORKGROUP_COORD, group);
    WAVE_INFO(ARCHITECTURE, architecture);
    CALL(dwarf_register_to_register, architecture, 32 + 30, &s30);
    CALL(dwarf_register_to_register, architecture, 2560 + 2, &v2);
    CALL(read_register, waves[i], s30, 0, 4, &value);
    CALL(read_register, waves[i], v2, 0, 4, &value);
  }
  CALL(process_detach, process);
  return count;
}

int main(int argc, char **argv) {
  if (!(library = dlopen(argv[1], RTLD_LAZY))) return puts(dlerror()), 1;
  amd_dbgapi_callbacks_t callbacks = {malloc, free, describe, agree, agree, refuse, ignore};
  CALL(initialize, &callbacks);
  size_t waves = 0;
  for (int i = 2; i < argc; i++) waves += read_waves(atol(argv[i]));
  printf("%zu waves\n", waves);
  fflush(stdout);
  _Exit(0);
}
