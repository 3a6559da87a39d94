/* A stand-in for libcuda that plays the driver's part in dumps on demand, as NVIDIA documents it.
   The state of its GPU is a core file that the test has constructed. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static char state[PATH_MAX], pipe_path[PATH_MAX];
static int requests;

static const char *setting(const char *name, const char *otherwise) {
  return getenv(name) ? getenv(name) : otherwise;
}

static void expand(char *path, const char *pattern) {
  char host[HOST_NAME_MAX + 1];
  gethostname(host, sizeof host);
  for (; *pattern; pattern++)
    if (*pattern != '%')
      *path++ = *pattern;
    else if (*++pattern == 'h')
      path = stpcpy(path, host);
    else
      path += sprintf(path, "%ld", *pattern == 'p' ? getpid() : time(NULL));
  *path = 0;
}

static void dump(void) {
  char path[PATH_MAX];
  struct stat core, folder;
  expand(path, setting("CUDA_COREDUMP_FILE", "core_%t_%h_%p.nvcudmp"));
  int from = open(state, O_RDONLY), to = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
  /* A GPU without a state stands for a driver that fails in its dump. */
  if (from < 0)
    _exit(3);
  fstat(from, &core);
  /* A reader that does not wait for the end finds half of it. */
  sendfile(to, from, NULL, core.st_size / 2);
  usleep(100000);
  sendfile(to, from, NULL, core.st_size);
  char *slash = strrchr(path, '/');
  stat(slash ? (*slash = 0, path) : ".", &folder);
  printf("dumped into %s with mode %o, asked through %s\n", path, folder.st_mode & 0777, pipe_path);
  fflush(stdout);
  close(from);
  close(to);
  if (!strstr(setting("CUDA_COREDUMP_GENERATION_FLAGS", ""), "skip_abort"))
    abort();
}

static void *serve(void *unused) {
  for (char request[64]; read(requests, request, sizeof request) > 0;)
    dump();
  return unused;
}

static void remove_pipe(void) { unlink(pipe_path); }

void cudaLaunchKernel(const char *core) {
  strcpy(state, core);
  if (strcmp(setting("CUDA_ENABLE_USER_TRIGGERED_COREDUMP", "0"), "1"))
    return;
  expand(pipe_path, setting("CUDA_COREDUMP_PIPE", setting("DEFAULT_PIPE", "corepipe_%h_%p")));
  pthread_t thread;
  /* It listens from here on, however late the thread gets a processor. */
  if (mkfifo(pipe_path, 0666) || (requests = open(pipe_path, O_RDWR)) < 0 ||
      pthread_create(&thread, NULL, serve, NULL))
    abort();
  atexit(remove_pipe);
}

void cudaStreamSynchronize(void) {
  for (;;)
    pause();
}
