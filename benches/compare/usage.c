/* usage COMMAND...: runs it, and prints what its own process took, without its children:
   CPU seconds, wall seconds, most threads, most open files and peak MiB. */
#include <dirent.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double seconds(clockid_t clock) {
  struct timespec now;
  return clock_gettime(clock, &now) ? -1 : now.tv_sec + now.tv_nsec / 1e9;
}

static void keep_most(long *most, long value) { *most = value > *most ? value : *most; }

int main(int argc, char **argv) {
  double start = seconds(CLOCK_MONOTONIC);
  pid_t child = fork();
  if (argc < 2 || child < 0)
    return 2;
  if (child == 0)
    return execvp(argv[1], argv + 1);
  char status[64], files[64], line[256];
  snprintf(status, sizeof status, "/proc/%d/status", child);
  snprintf(files, sizeof files, "/proc/%d/fd", child);
  long threads = 0, open = 0, kilobytes = 0, value;
  siginfo_t end = {0};
  /* It is left a zombie, whose clock can still be read. */
  while (!waitid(P_PID, child, &end, WEXITED | WNOHANG | WNOWAIT) && !end.si_pid) {
    FILE *file = fopen(status, "r");
    while (file && fgets(line, sizeof line, file)) {
      if (sscanf(line, "Threads: %ld", &value) == 1)
        keep_most(&threads, value);
      if (sscanf(line, "VmHWM: %ld", &value) == 1)
        keep_most(&kilobytes, value);
    }
    DIR *folder = opendir(files);
    for (value = -2; folder && readdir(folder);)
      keep_most(&open, ++value);
    if (file)
      fclose(file);
    if (folder)
      closedir(folder);
    usleep(10000);
  }
  clockid_t clock;
  if (clock_getcpuclockid(child, &clock))
    return 2;
  fprintf(stderr, "usage: %f %f %ld %ld %f\n", seconds(clock), seconds(CLOCK_MONOTONIC) - start,
          threads, open, kilobytes / 1024.0);
  return end.si_status;
}
