/* Has no MPI of its own. It loads each of its arguments privately, in turn, and prints what that
   plugin's `solve` gives. One that begins with `-` is only loaded and unloaded. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
  void *plugins[argc];
  char sums[16 * argc], *end = sums;
  for (int i = 1; i < argc; i++) {
    int unload = argv[i][0] == '-';
    if (!(plugins[i] = dlopen(argv[i] + unload, RTLD_LAZY | RTLD_LOCAL)))
      return puts(dlerror()), 1;
    if (unload)
      dlclose(plugins[i]), plugins[i] = NULL;
    else
      end += sprintf(end, "%d ", ((int (*)(void))dlsym(plugins[i], "solve"))());
  }
  for (int i = 1; i < argc; i++) {
    void (*finish)(void) = plugins[i] ? dlsym(plugins[i], "finish") : NULL;
    if (finish)
      finish();
  }
  sprintf(end, "\n");
  return fputs(sums, stdout) < 0;
}
