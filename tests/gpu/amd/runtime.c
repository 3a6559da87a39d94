/* The stand-in for libamdhip64: it makes queues, loads code objects and launches waves. */
#include "runtime.h"

#include <assert.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "execute.h"

static size_t used;
static struct link_map *last_module;

void *simAllocate(size_t size) {
  char *start = (char *)BASE + used;
  used += (size + 255) & ~255ul;
  assert(used <= MEMORY_BYTES);
  return start;
}

/* Debuggers follow code objects by a breakpoint here. */
__attribute__((noinline)) static void announce(void) {
  __asm__ volatile("" ::: "memory");
}

static void add_device(int index, int waves) {
  struct device *device = &gpus->devices[index];
  device->info = (struct kfd_dbg_device_info_entry){
      .lds_base = 1ul << 48, .lds_limit = (1ul << 48) + UINT32_MAX,
      .scratch_base = 2ul << 48, .scratch_limit = (2ul << 48) + UINT32_MAX,
      .gpu_id = FIRST_GPU_ID + index, .location_id = (0xc1 + index) << 8,
      .vendor_id = 0x1002, .device_id = 0x740c, .gfx_target_version = GFX90A,
      .simd_count = MAX_WAVES / 8, .max_waves_per_simd = 8,
      .array_count = ENGINES, .simd_arrays_per_engine = 1, .num_xcc = 1,
      /* Trap debugging with firmware support, and dispatch information that is always valid. */
      .capability = 1 << 15 | 1 << 29, .debug_prop = 0x5d6};
  uint32_t waves_end = 256 + waves * (sizeof(struct scalars) + 4 * LANES * MAX_VGPRS + 8);
  waves_end = (waves_end + 255) & ~255u;
  device->save = simAllocate(waves_end + 4096);
  *device->save = (struct save_header){.waves_end = waves_end, .debugger_offset = waves_end, .debugger_size = 4096};
  device->dispatches = simAllocate(MAX_DISPATCHES * sizeof(struct dispatch));
  device->aql = simAllocate(sizeof(amd_queue_t));
  device->aql->scratch_backing_memory_location = (uint64_t)simAllocate(MAX_WAVES * SCRATCH_BYTES);
  device->aql->compute_tmpring_size = SCRATCH_BYTES / 1024 << 12 | MAX_WAVES;
  device->queue = (struct kfd_queue_snapshot_entry){
      .ring_base_address = (uint64_t)simAllocate(64 * MAX_DISPATCHES), .ring_size = 64 * MAX_DISPATCHES,
      .write_pointer_address = (uint64_t)&device->aql->write_dispatch_id,
      .read_pointer_address = (uint64_t)&device->aql->read_dispatch_id,
      .ctx_save_restore_address = (uint64_t)device->save, .ctx_save_restore_area_size = waves_end + 4096,
      .queue_id = index, .gpu_id = FIRST_GPU_ID + index, .queue_type = KFD_IOC_QUEUE_TYPE_COMPUTE_AQL};
  write_control_stack(device);
}

int simInit(int devices, int waves_per_device) {
  int memory = memfd_create(MEMORY_NAME, 0);
  assert(devices <= MAX_DEVICES && waves_per_device <= MAX_WAVES && !ftruncate(memory, MEMORY_BYTES));
  assert(mmap(gpus, MEMORY_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED_NOREPLACE, memory, 0) == gpus);
  simAllocate(sizeof *gpus);
  gpus->debug = (struct r_debug){.r_version = 10, .r_brk = (uint64_t)announce};
  gpus->runtime = (struct kfd_runtime_info){(uint64_t)&gpus->debug, DEBUG_RUNTIME_STATE_ENABLED, 1};
  for (gpus->device_count = 0; gpus->device_count < devices;) add_device(gpus->device_count++, waves_per_device);
  return memory;
}

/* The devices are there before the program starts its runtime. */
__attribute__((constructor)) static void plug_in_hardware(void) {
  const char *architecture = getenv("SIMULATED_HARDWARE");
  if (!architecture) return;
  int memory = simInit(2, 64);
  for (int i = 0; i < gpus->device_count && !strcmp(architecture, "gfx908"); i++)
    gpus->devices[i].info.gfx_target_version = GFX908;
  pthread_mutexattr_t kind;
  pthread_mutexattr_init(&kind);
  pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&gpus->lock, &kind);
  gpus->has_hardware = true;
  gpus->runtime = (struct kfd_runtime_info){0};
  gpus->start = UNSTARTED;
  char descriptor[16], owner[16];
  sprintf(descriptor, "%d", memory);
  sprintf(owner, "%d", getpid());
  assert(!posix_spawn(NULL, "./hardware", NULL, NULL, (char *[]){"hardware", descriptor, owner, NULL}, (char *[]){NULL}));
}

void simStart(void) {
  gpus->start = ASKED;
  while (gpus->start != STARTED) usleep(1000);
}

#define EACH_SEGMENT(segment, image)                                                                     \
  for (Elf64_Phdr *segment = (void *)(image + ((Elf64_Ehdr *)image)->e_phoff),                           \
                  *end = segment + ((Elf64_Ehdr *)image)->e_phnum; segment < end; segment++)             \
    if (segment->p_type == PT_LOAD)

static void copy_code(const struct module *module) {
  EACH_SEGMENT(segment, module->image)
    memcpy((char *)module->entry.l_addr + segment->p_vaddr, module->image + segment->p_offset, segment->p_filesz);
}

struct module *simLoad(const char *uri, const char *image) {
  size_t size = 0;
  EACH_SEGMENT(segment, image) size = segment->p_vaddr + segment->p_memsz;
  struct module *module = simAllocate(sizeof *module);
  module->image = image;
  module->entry.l_name = strcpy(simAllocate(strlen(uri) + 1), uri);
  module->entry.l_addr = (uint64_t)simAllocate(size);
  /* Without hardware, code is copied only for a launch, so that thousands of modules take no memory. */
  if (gpus->has_hardware) copy_code(module);
  gpus->debug.r_state = RT_ADD;
  announce();
  module->entry.l_prev = last_module;
  *(last_module ? &last_module->l_next : &gpus->debug.r_map) = &module->entry;
  last_module = &module->entry;
  gpus->debug.r_state = RT_CONSISTENT;
  announce();
  return module;
}

void *simUnloadLast(void) {
  void *code = (void *)last_module->l_addr;
  gpus->debug.r_state = RT_DELETE;
  announce();
  last_module = last_module->l_prev;
  *(last_module ? &last_module->l_next : &gpus->debug.r_map) = NULL;
  gpus->debug.r_state = RT_CONSISTENT;
  announce();
  return code;
}

static uint64_t find_descriptor(const char *image, const char *kernel) {
  Elf64_Shdr *sections = (void *)(image + ((Elf64_Ehdr *)image)->e_shoff), *table = sections;
  while (table->sh_type != SHT_DYNSYM) table++;
  for (Elf64_Sym *symbol = (void *)(image + table->sh_offset);; symbol++) {
    const char *name = image + sections[table->sh_link].sh_offset + symbol->st_name;
    if (!strncmp(name, kernel, strlen(kernel)) && !strcmp(name + strlen(kernel), ".kd")) return symbol->st_value;
  }
}

/* Runs a wave from its kernel's entry to its first sleep or barrier. So return addresses end up where
 * the compiler put them, and the test owes nothing to the unwind rules that it checks.
 * Gives the address of each call, and last that of the sleep or barrier, until a 0. */
static void follow_to_rest(struct dispatch *wave, uint64_t *path) {
  for (enum effect effect = NOTHING; effect != SLEEP && effect != BARRIER;) {
    uint64_t at = wave->scalars.pc;
    effect = execute(&wave->scalars, wave->v, wave->scratch);
    if (effect == CALL || effect == SLEEP || effect == BARRIER) *path++ = at;
    if (effect == SLEEP) wave->scalars.pc = at;
  }
  *path = 0;
}

/* Writes the next packet, but does not yet let the device see it. */
static struct dispatch *prepare(struct device *device, struct module *module, const char *kernel, int groups) {
  uint64_t packet = device->aql->write_dispatch_id;
  char *descriptor = (char *)module->entry.l_addr + find_descriptor(module->image, kernel);
  struct dispatch *dispatch = &device->dispatches[packet];
  dispatch->vgprs = 8 * ((descriptor[48] & 0x3f) + 1);
  assert(packet < MAX_DISPATCHES && dispatch->vgprs <= MAX_VGPRS);
  dispatch->scalars.pc = (uint64_t)descriptor + *(int64_t *)(descriptor + 16);
  ((hsa_kernel_dispatch_packet_t *)device->queue.ring_base_address)[packet] = (hsa_kernel_dispatch_packet_t){
      .header = HSA_PACKET_TYPE_KERNEL_DISPATCH | 1 << HSA_PACKET_HEADER_BARRIER |
                HSA_FENCE_SCOPE_AGENT << HSA_PACKET_HEADER_ACQUIRE_FENCE_SCOPE |
                HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_RELEASE_FENCE_SCOPE,
      .setup = 1, .workgroup_size_x = 2 * LANES, .workgroup_size_y = 1, .workgroup_size_z = 1,
      .grid_size_x = 2 * LANES * groups, .grid_size_y = 1, .grid_size_z = 1,
      .kernel_object = (uint64_t)descriptor};
  return dispatch;
}

struct dispatch *simLaunch(int index, struct module *module, const char *kernel, int groups, uint64_t first_exec) {
  struct device *device = &gpus->devices[index];
  uint64_t path[16];
  copy_code(module);
  struct dispatch *dispatch = prepare(device, module, kernel, MAX_WAVES);
  dispatch->first_exec = first_exec;
  follow_to_rest(dispatch, path);
  if (device->aql->write_dispatch_id++ == 0) {
    printf("path %s", kernel);
    for (uint64_t *at = path; *at; at++) printf(" %#lx", *at - module->entry.l_addr);
    printf("\n");
  }
  launch_groups(device, dispatch, groups);
  return dispatch;
}

void simDispatch(int index, struct module *module, const char *kernel, int groups, void *argument) {
  struct device *device = &gpus->devices[index];
  struct dispatch *dispatch = prepare(device, module, kernel, groups);
  dispatch->first_exec = ~0ul;
  dispatch->wanted = 2 * groups;
  /* The pointer to the arguments follows those other first registers that the descriptor asks for. */
  char asked = *((char *)module->entry.l_addr + find_descriptor(module->image, kernel) + 56);
  void *arguments = memcpy(simAllocate(sizeof argument), &argument, sizeof argument);
  memcpy(&dispatch->scalars.s[4 * (asked & 1) + (asked & 2) + (asked & 4) / 2], &arguments, sizeof arguments);
  __atomic_add_fetch(&device->aql->write_dispatch_id, 1, __ATOMIC_RELEASE);
}

static bool is_left_alone(void) {
  int halted = 0;
  for (int i = 0; i < gpus->devices->wave_count; i++) halted += gpus->devices->waves[i].scalars->status & STATUS_HALT;
  return !halted && !gpus->debugger && !gpus->halts_launches && *(unsigned char *)announce != 0xcc &&
         simIsIntact((struct module *)last_module);
}

void hipDeviceSynchronize(volatile uint32_t *gate) {
  char question[32];
  sprintf(question, "disturbed.%d", getpid());
  for (amd_queue_t *queue = gpus->devices->aql; queue->read_dispatch_id < queue->write_dispatch_id; usleep(10000)) {
    if (gpus->stray_traps || gpus->told_runtime & ~KFD_EC_MASK(EC_PROCESS_RUNTIME)) abort();
    if (!access("release", F_OK)) *gate = 1;
    if (!access(question, F_OK) && is_left_alone()) unlink(question);
  }
}

bool simIsIntact(const struct module *module) {
  EACH_SEGMENT(segment, module->image)
    if (memcmp((char *)module->entry.l_addr + segment->p_vaddr, module->image + segment->p_offset, segment->p_filesz))
      return false;
  return true;
}

/* Pages that were never used stay holes. */
static void write_memory(FILE *file, long start) {
  static unsigned char is_used[MEMORY_BYTES / 4096];
  assert(!mincore(gpus, used, is_used));
  for (size_t at = 0; at < used; at += 4096)
    if (is_used[at / 4096] & 1) fseek(file, start + at, SEEK_SET), fwrite((char *)BASE + at, 4096, 1, file);
  assert(!fflush(file) && !ftruncate(fileno(file), start + used));
}

void simWriteCore(const char *path, int machine) {
  uint32_t count = gpus->device_count;
  struct {
    uint64_t version;
    uint32_t major, minor;
    uint64_t runtime_size;
    uint32_t devices, device_size, queues, queue_size;
    struct kfd_runtime_info runtime;
  } state = {1, 1, 14, sizeof gpus->runtime, count, sizeof gpus->devices->info,
             count, sizeof gpus->devices->queue, gpus->runtime};
  Elf64_Nhdr note = {7, sizeof state + count * (state.device_size + state.queue_size), 33};
  Elf64_Phdr segments[] = {{PT_NOTE, 0, 176, 0, 0, 20 + note.n_descsz, 0, 4},
                           {PT_LOAD, PF_R | PF_W, 4096, BASE, 0, used, used, 1}};
  Elf64_Ehdr header = {ELFMAG "\2\1\1", ET_CORE, machine, 1, 0, 64, 0, 0, 64, sizeof *segments, 2};
  FILE *file = fopen(path, "w");
  fwrite(&header, sizeof header, 1, file);
  fwrite(segments, sizeof segments, 1, file);
  fwrite(&note, sizeof note, 1, file);
  fwrite("AMDGPU\0", 8, 1, file);
  fwrite(&state, sizeof state, 1, file);
  for (uint32_t i = 0; i < count; i++) fwrite(&gpus->devices[i].info, state.device_size, 1, file);
  for (uint32_t i = 0; i < count; i++) fwrite(&gpus->devices[i].queue, state.queue_size, 1, file);
  write_memory(file, 4096);
  fclose(file);
}

/* Debuggers own the trap registers, but for the bit that says that a wave is stopped. */
static bool is_as_launched(const struct wave *wave) {
  struct scalars expected = wave->dispatch->scalars;
  expected.exec = wave->exec;
  return !memcmp(wave->scalars, &expected, offsetof(struct scalars, ttmp)) &&
         !(wave->scalars->ttmp[6] & TTMP6_STOPPED) &&
         !memcmp(vector_registers(wave), wave->dispatch->v, wave->dispatch->vgprs * 4 * LANES);
}

int hipStreamSynchronize(void *stream) {
  (void)stream;
  while (access("release", F_OK)) usleep(20000);
  char debugger[32];
  sprintf(debugger, "/proc/%d", gpus->debugger);
  /* The driver resumes the queues of a debugger that has died. */
  int is_held = !access(debugger, F_OK), changed = *(unsigned char *)announce == 0xcc, halted = 0, faulted = 0;
  for (int i = 0; i < gpus->device_count; i++) {
    struct device *device = &gpus->devices[i];
    for (struct wave *wave = device->waves; wave < device->waves + device->wave_count; wave++) {
      changed += !wave->is_faulted && !is_as_launched(wave);
      halted += !!(wave->scalars->status & STATUS_HALT);
      faulted += !!(wave->scalars->trapsts & TRAPSTS_MEMORY_VIOLATION);
    }
  }
  printf("gpus %d {\"sessions\": %d, \"suspensions\": %d, \"halted\": %d, \"faulted\": %d, "
         "\"told_runtime\": %lu, \"harm\": %d}\n",
         getpid(), gpus->sessions, gpus->devices[0].suspensions, halted, faulted, gpus->told_runtime,
         is_held + changed + gpus->refused_calls + gpus->host_stops + gpus->halted_launches);
  return fflush(stdout);
}

/* The host's side of a HIP file is linked to these. */
static void *nothing(void) {
  return NULL;
}
#define UNUSED(name) void *name(void) __attribute__((alias("nothing")));
UNUSED(__hipRegisterFatBinary) UNUSED(__hipUnregisterFatBinary) UNUSED(__hipRegisterFunction)
UNUSED(__hipPopCallConfiguration) UNUSED(hipLaunchKernel)
