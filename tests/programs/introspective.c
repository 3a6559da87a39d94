/* Looks at its own process in ways that programs do, and prints what it finds. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>

static void use_much_stack(int signal) {
  volatile char buffer[1 << 20];
  for (int i = sizeof buffer; i-- > 0;)
    buffer[i] = 1;
}

int main(int argc, char **argv) {
  Dl_info found;
  struct sigaction old;
  MPI_Init(&argc, &argv);
  dladdr(dlsym(RTLD_DEFAULT, "MPI_Init"), &found);
  printf("library %s\n", found.dli_fname);
  sigaction(SIGFPE, NULL, &old);
  printf("default %d\n", old.sa_handler == SIG_DFL);
  sigaction(SIGUSR2, &(struct sigaction){.sa_handler = use_much_stack, .sa_flags = SA_ONSTACK}, NULL);
  raise(SIGUSR2);
  return MPI_Finalize();
}
