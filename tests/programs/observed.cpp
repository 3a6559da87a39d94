// Loops, recursion, reads and exceptions, for the debugger's ways to stop and to log.
#include "ready.h"
#include <stdexcept>
#include <string>
#include <vector>

static int limit = 5, total;

static int depth(int n) {
  int below = n > 0 ? depth(n - 1) : 0; // @recurses
  return below + 1;                     // @returns
}

static void add(int i, const char *label) {
  total += i; // @adds
}

static int lookup(const std::vector<int> &cells, size_t index) {
  try {
    return cells.at(index); // @looks
  } catch (const std::out_of_range &) { // @handles
    throw; // @rethrows
  }
}

int main(int argc, char **argv) {
  start(&argc, &argv);
  std::string name = "grid";
  for (int i = 0; i < 6; i++) { // @loop
    add(i, "sum"); // @body
  }
  depth(3);            // @after
  limit = 5;           // @stores
  int doubled = limit; // @reads
  limit = 6;           // @changes
  try {
    throw 42; // @number
  } catch (int) {
  }
  try {
    lookup({1, 2}, doubled);
  } catch (const std::exception &) {
  }
  if (argc > 1) doubled = std::vector<int>(1).at(doubled); // @uncaught
  MPI_Finalize(); // @ends
}
