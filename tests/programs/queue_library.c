/* A queue library of no known MPI. It reports one receive, or misbehaves as a macro tells it to. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
  unsigned long id;
  long rank, size;
  char name[64];
} communicator;

typedef struct {
  int status;
  long local_rank, global_rank;
  int any_tag;
  long tag, length;
} operation;

static const struct {
  void (*type_sizes)(void *, int *);
  int (*function)(void *, const char *, int, unsigned long *);
  int (*symbol)(void *, const char *, unsigned long *);
  void *(*type)(void *, const char *, int);
  int (*field)(void *, const char *);
  int (*size)(void *);
} *image;

static const struct {
  int (*rank)(void *);
  void *(*image)(void *);
  int (*fetch)(void *, unsigned long, int, void *);
  void (*convert)(void *, const void *, void *, int);
} *process;

#ifndef VERSION
#define VERSION 2
#endif
#ifndef WIDTH
#define WIDTH 8
#endif
#ifndef FIELD
#define FIELD "tv_nsec"
#endif
#ifndef MISBEHAVE
#define MISBEHAVE
#endif

enum { OK, NO_INFORMATION, END };
static int remaining;

int mqs_version_compatibility(void) { return VERSION; }
int mqs_dll_taddr_width(void) { return WIDTH; }
const char *mqs_version_string(void) { return "test library"; }
const char *mqs_dll_error_string(int code) { return "it went \033[2J wrong"; }
void mqs_setup_basic_callbacks(void *callbacks) {}
int mqs_setup_image(void *handle, void *callbacks) { return image = callbacks, OK; }
int mqs_image_has_queues(void *handle, char **message) {
  /* As MPICH's does for ch4, it goes on whether or not the field is there. */
  image->field(image->type(handle, "timespec", 'c'), FIELD);
  return image->function(handle, "main", 'c', NULL);
}
int mqs_setup_process(void *handle, void *callbacks) { return process = callbacks, OK; }
int mqs_process_has_queues(void *handle, char **message) { return OK; }
int mqs_update_communicator_list(void *handle) { return OK; }
int mqs_setup_communicator_iterator(void *handle) { return OK; }
int mqs_next_communicator(void *handle) { return END; }
int mqs_get_communicator(void *handle, communicator *out) {
  *out = (communicator){.size = 2, .name = "MPI_COMM_WORLD"};
  return OK;
}
int mqs_setup_operation_iterator(void *handle, int queue) {
  remaining = queue == 1;
  return queue == 2 ? NO_INFORMATION : OK;
}

/* Its tag is a variable of the rank's, and its length is the user id that this code runs under. */
int mqs_next_operation(void *handle, operation *out) {
  int rank = process->rank(handle), raw, tag;
  unsigned long address;
  MISBEHAVE;
  if (!remaining--)
    return END;
  image->symbol(process->image(handle), "pending_tag", &address);
  process->fetch(handle, address, sizeof raw, &raw);
  process->convert(handle, &raw, &tag, sizeof raw);
  *out = (operation){.local_rank = 1 - rank, .global_rank = -1, .tag = tag, .length = getuid()};
  return OK;
}
