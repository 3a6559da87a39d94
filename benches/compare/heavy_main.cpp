#define OMPI_SKIP_MPICXX
#include "ready.h"
#include <functional>
#include <vector>

std::vector<std::function<int(int)>> &stages() {
  static std::vector<std::function<int(int)>> all;
  return all;
}

int main(int argc, char **argv) {
  start(&argc, &argv);
  stages().push_back([](int value) {
    ready();
    MPI_Recv(&value, 1, MPI_INT, 0, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return value;
  });
  return stages()[0](10);
}
