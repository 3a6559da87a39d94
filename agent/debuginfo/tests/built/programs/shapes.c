/* Prints the compiler's own view of a structure's layout, a field to a line. */
#include <stddef.h>
#include <stdio.h>

struct point {
  char tag;
  double x;
};

typedef const struct shape {
  short sides;
  struct point corner;
  union {
    int radius;
    long area;
  };
  struct hidden *next;
} shape_t;

shape_t square;

#define SHOW(field) printf(#field " %zu\n", offsetof(shape_t, field))

static inline __attribute__((always_inline)) int twice(volatile int value) {
  return 2 * value; /* @twice */
}

int sum(int first, int second) {
  int total = twice(first); /* @first */
  /* @blank */
  total += twice(second); /* @second */
  return total;
}

int main(void) {
  printf("size %zu\n", sizeof(shape_t));
  SHOW(sides), SHOW(corner), SHOW(corner.tag), SHOW(corner.x), SHOW(radius), SHOW(area), SHOW(next);
  return 0;
}
