/* What is special about debugging on aarch64. It needs no MPI. */
#include <complex.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))

struct triple { double x, y, z; };
struct mixed { float weight; long index; };
struct block { long cells[5]; };
typedef float lanes __attribute__((vector_size(16)));

long counter, pair[2] __attribute__((aligned(16)));
volatile int limit = 5, handled;
char high = (char)200;
long double third = 1.0L / 3;
__thread int own = 7;
static __thread int private = 8;
static int channel[2];

KEEP struct triple scaled(double by) { return (struct triple){by, 2 * by, 3 * by}; }
KEEP struct mixed weighed(long index) { return (struct mixed){0.5f, index}; }
KEEP float complex turned(float by) { return by + 2 * I; }
KEEP long double widened(int by) { return third * by; }
KEEP lanes spread(float by) { return (lanes){by, 2, 3, 4}; }

KEEP struct block filled(long first) {
  struct block all;
  for (int at = 0; at < 5; at++) all.cells[at] = first + at;
  return all; /* @filled */
}

/* Each instruction has a line of its own, as in an assembler's file. */
KEEP void add_by_lines(void) {
  register long *place __asm__("x9") = &counter; /* @lines */
  __asm__ volatile("1: ldaxr x10, [%0]" : : "r"(place) : "x10"); /* @load */
  __asm__ volatile("add x10, x10, #100" : : : "x10"); /* @add */
  __asm__ volatile("stlxr w11, x10, [x9]" : : : "x11", "memory");
  __asm__ volatile("cbnz w11, 1b"); /* @retry */
}

KEEP void swap_weakly(void) {
  long seen = counter;
  while (!__atomic_compare_exchange_n(&counter, &seen, seen + 10, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
}

KEEP void store_pair(void) {
  __asm__ volatile("stp %1, %1, [%0]" : : "r"(pair), "r"(3L) : "memory");
}

static void handle(int number) {
  handled++; /* @handler */
}

static void *answer(void *unused) {
  usleep(1000);
  return (void *)write(channel[1], "x", 1);
}

KEEP long wait_for_thread(void) {
  char letter;
  register long x0 __asm__("x0") = channel[0], x1 __asm__("x1") = (long)&letter;
  register long x2 __asm__("x2") = 1, x8 __asm__("x8") = 63;
  __asm__ volatile("nop\n svc #0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x8) : "memory"); /* @svc */
  return x0;
}

int main(int argc, char **argv) {
  pthread_t thread;
  __atomic_fetch_add(&counter, 1, __ATOMIC_SEQ_CST); /* @atomic */
  struct triple point = scaled(1.5); /* @scales */
  swap_weakly();
  add_by_lines();
  store_pair();
  int bound = limit; /* @reads */
  struct mixed one = weighed(bound);
  float complex two = turned(1);
  long double three = widened(3);
  lanes four = spread(1);
  struct block five = filled(10), six = filled(20);
  srand(private++);
  signal(SIGUSR1, handle); /* @signals */
  raise(SIGUSR1);
  if (pipe(channel) || pthread_create(&thread, NULL, answer, NULL) || wait_for_thread() != 1) return 1;
  pthread_join(thread, NULL);
  printf("counter %ld, sum %g\n", counter, point.z + one.weight + crealf(two) + (double)three + four[3] + five.cells[4] + six.cells[0] + own);
  fflush(stdout);
  if (argc > 1) __asm__ volatile("brk #0xf000");
  if (argc > 1) __builtin_trap(); /* @traps */
  return 0;
}
