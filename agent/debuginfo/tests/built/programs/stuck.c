/* stuck MODE: blocks in the way that MODE names, until its standard input is closed. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, used))

/* Counting after a call keeps it from becoming a jump. */
static volatile int calls = 1;

KEEP void block(void) {
  char byte;
  calls += write(1, "!", 1);
  if (read(0, &byte, 1) <= 0)
    _exit(0);
}

static inline __attribute__((always_inline)) void inner_inlined(void) {
  block(); /* @inner */
}
static inline __attribute__((always_inline)) void outer_inlined(void) {
  inner_inlined(); /* @outer */
}
KEEP void inlined(void) {
  outer_inlined(); /* @inlined */
  calls++;
}

KEEP void handler(int number) { block(), calls++; }
/* The fault is in the function's first instruction, so one byte earlier is another function. */
KEEP int faulting(volatile int *pointer) { return *pointer; } /* @faulting */
KEEP void catch_fault(int flags) {
  struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
  sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL);
  sigaction(SIGSEGV, &action, NULL);
  calls = faulting((int *)(long)calls);
}
KEEP void in_handler(void) { catch_fault(0), calls++; }
KEEP void on_other_stack(void) { catch_fault(SA_ONSTACK), calls++; }

KEEP void in_library(void) {
  void (*relay)(void (*)(void)) = dlsym(dlopen("./librelay.so", RTLD_NOW), "relay");
  relay(block);
  calls++;
}

KEEP void ends_in_call(void) {
  calls++;
  block(); /* @tail */
}
KEEP void tail_call(void) { ends_in_call(), calls++; }

KEEP void overwrite_return(void) {
  memset((char *)__builtin_dwarf_cfa() - sizeof(void *), 0x41, 64);
  block();
  calls++;
}

KEEP void descend(int depth) {
  depth ? descend(depth - 1) : block();
  calls++;
}
KEEP void endless(void) { descend(100000), calls++; }

int main(int argc, char **argv) {
  alarm(120);
  void (*mode)(void) = dlsym(RTLD_DEFAULT, argv[1]);
  mode(); /* @mode */
  return 0;
}
