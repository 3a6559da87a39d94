/* Uses what the recorder wraps of the C library, and says whether the recorder is loaded. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static volatile sig_atomic_t caught;

static void note(int number) { caught = number; }

int main(void) {
  char line[4096];
  int loaded = 0;
  FILE *maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps))
    loaded |= strstr(line, "whyhang-recorder") != NULL;
  signal(SIGUSR1, note);
  raise(SIGUSR1);
  alarm(600);
  printf("loaded %d, caught %d, alarm %d\n", loaded, caught == SIGUSR1, alarm(0) > 0);
  fflush(stdout);
  _exit(3);
}
