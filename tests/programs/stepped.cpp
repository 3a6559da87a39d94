// Calls of each kind that a step has to follow or pass over.
#include "ready.h"

struct Shape {
  virtual int area(int scale) const = 0;
};

struct Square : Shape {
  int side = 3;
  KEEP int area(int scale) const override {
    int plain = side * side;
    return plain * scale;
  }
};

template <typename T> KEEP T larger(T a, T b) {
  if (a > b) return a;
  return b;
}

KEEP void refuse(int value) {
  if (value >= 0) throw value;
}

KEEP int measure(const Shape &shape, int scale) {
  int total = shape.area(scale);
  switch (total % 7) {
  case 0: total += 11; break;
  case 1: total *= 3; break;
  case 2: total -= size; break;
  case 4: total ^= 5; break;
  case 5: total /= 2; break;
  default: total = 0;
  }
  total += larger(total, 4) + (int)larger(0.5, 1.0 * scale);
  STAY;
  return total;
}

int main(int argc, char **argv) {
  start(&argc, &argv);
  Square square;
  int total = 0;
  for (int scale = 1; scale < 4; scale++) total += measure(square, scale);
  try {
    refuse(total); // throws
  } catch (int thrown) { // catches
    total -= thrown;
  }
  MPI_Finalize();
  return total;
}
