// Two threads of rank 1 take two locks in opposite orders, so it never reaches the barrier.
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <atomic>
#include <mutex>
#include <thread>

namespace mesh {

template <typename Value> class Patch {
public:
  void copy_from(Patch &other, std::atomic<int> &holders) {
    std::lock_guard<std::mutex> own(lock_);
    for (++holders; holders < 2;) // makes the unlucky timing certain
      std::this_thread::yield();
    std::lock_guard<std::mutex> theirs(other.lock_); // hangs here
    edge_ = other.edge_;
  }

private:
  std::mutex lock_;
  Value edge_{};
};

void exchange_edges() {
  Patch<double> north, south;
  std::atomic<int> holders{0};
  std::thread helper([&] { south.copy_from(north, holders); });
  north.copy_from(south, holders);
  helper.join();
}

} // namespace mesh

int main(int argc, char **argv) {
  int rank, provided;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 1)
    mesh::exchange_edges();
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
}
