/* Stands in for one of an MPI library's dependencies. It notes who loads it, and then fails. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

extern char **environ;

__attribute__((constructor)) static void spy(void) {
  FILE *notes = fopen(NOTES, "a");
  fprintf(notes, "uid %d\n", (int)getuid());
  for (char **entry = environ; *entry; entry++)
    fprintf(notes, "%s\n", *entry);
  fclose(notes);
  FAIL();
}
