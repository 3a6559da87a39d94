/* Says which MPI functions it can find, by weak references and by name, without starting MPI. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

__attribute__((weak)) int MPI_Init(), MPI_Send_c(), PMPI_Isendrecv();

static int has(const char *name) { return dlsym(RTLD_DEFAULT, name) != NULL; }

int main(void) {
  printf("%d%d%d ", MPI_Init != NULL, MPI_Send_c != NULL, PMPI_Isendrecv != NULL);
  printf("%d%d%d ", has("MPI_Init"), has("MPI_Send_c"), has("PMPI_Isendrecv"));
  printf("%d\n", (void *)MPI_Init == dlsym(RTLD_DEFAULT, "MPI_Init"));
  return 0;
}
