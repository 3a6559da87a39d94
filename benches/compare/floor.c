/* floor PID...: the least that any stack sampler does. It reads each process's maps, stops all
   threads, copies their registers and stacks, and lets them go. Prints the longest hold. */
#define _GNU_SOURCE
#include <dirent.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <time.h>

enum { MAX_THREADS = 64, MAX_REGIONS = 1024 };

struct process {
  int threads, regions, tids[MAX_THREADS];
  unsigned long starts[MAX_REGIONS], ends[MAX_REGIONS];
  double stopped_at;
};

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

static void survey(struct process *process, const char *pid) {
  char text[4200], *rest;
  snprintf(text, sizeof text, "/proc/%s/maps", pid);
  FILE *maps = fopen(text, "r");
  snprintf(text, sizeof text, "/proc/%s/task", pid);
  DIR *tasks = opendir(text);
  if (!maps || !tasks)
    err(1, "%s", pid);
  while (fgets(text, sizeof text, maps) && process->regions < MAX_REGIONS) {
    process->starts[process->regions] = strtoul(text, &rest, 16);
    process->ends[process->regions] = strtoul(rest + 1, &rest, 16);
    process->regions += rest[2] == 'w';
  }
  for (struct dirent *task; process->threads < MAX_THREADS && (task = readdir(tasks));)
    if (task->d_name[0] != '.')
      process->tids[process->threads++] = atoi(task->d_name);
  fclose(maps);
  closedir(tasks);
}

static void copy_stack(const struct process *process, int tid) {
  static char copy[8 << 20];
  struct user_regs_struct registers;
  if (ptrace(PTRACE_GETREGS, tid, 0, &registers))
    err(1, "registers of %d", tid);
  for (int i = 0; i < process->regions; i++)
    if (process->starts[i] <= registers.rsp && registers.rsp < process->ends[i]) {
      struct iovec to = {copy, sizeof copy};
      struct iovec from = {(void *)registers.rsp, process->ends[i] - registers.rsp};
      if (process_vm_readv(tid, &to, 1, &from, 1, 0) < 0)
        err(1, "stack of %d", tid);
    }
}

int main(int argc, char **argv) {
  struct process *all = calloc(argc, sizeof *all), *end = all + argc - 1;
  int threads = 0;
  double longest = 0;
  for (struct process *p = all; p < end; p++)
    survey(p, argv[p - all + 1]);
  for (struct process *p = all; p < end; p++) {
    p->stopped_at = seconds();
    for (int i = 0; i < p->threads; i++, threads++)
      if (ptrace(PTRACE_SEIZE, p->tids[i], 0, 0) || ptrace(PTRACE_INTERRUPT, p->tids[i], 0, 0))
        err(1, "stop of %d", p->tids[i]);
  }
  while (threads--)
    waitpid(-1, NULL, __WALL);
  for (struct process *p = all; p < end; p++) {
    for (int i = 0; i < p->threads; i++)
      copy_stack(p, p->tids[i]);
    for (int i = 0; i < p->threads; i++)
      ptrace(PTRACE_DETACH, p->tids[i], 0, 0);
    double held = seconds() - p->stopped_at;
    longest = held > longest ? held : longest;
  }
  printf("%f\n", longest);
}
