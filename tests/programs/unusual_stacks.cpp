// Correct code that the recorder's unwinder and its reading of results must survive.
#include <mpi.h>

#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

static std::jmp_buf scheduler;

__attribute__((noinline)) static void fail() { throw std::runtime_error("try again"); }

static void task() {
  try {
    fail();
  } catch (const std::exception &) {
    MPI_Barrier(MPI_COMM_WORLD);
  }
  _longjmp(scheduler, 1);
}

// As in small coroutine libraries, the first frame has a return address that is not mapped.
__attribute__((noinline)) static void run_task_on(char *stack, size_t size) {
  auto top = reinterpret_cast<unsigned long *>(stack + size) - 1;
  *top = 0xdeaddeaddeaddead;
  if (_setjmp(scheduler)) return;
#ifdef __aarch64__
  asm volatile("ldr x30, [%0]; sub sp, %0, 8; mov x16, %1; br x16" ::"r"(top), "r"(task)
               : "x16", "x30", "memory");
#else
  asm volatile("mov %0, %%rsp; jmp *%1" ::"r"(top), "r"(task) : "memory");
#endif
}

// The buffer's address is far from its data, and lies where nothing is mapped.
static double broadcast_by_global_index(double *own, int rank) {
  static double in_program;
  double *global = &in_program + 0x4000, *data = own;
  MPI_Aint distance = reinterpret_cast<char *>(data) - reinterpret_cast<char *>(global);
  MPI_Datatype type;
  MPI_Type_create_hindexed_block(1, 1, &distance, MPI_DOUBLE, &type);
  MPI_Type_commit(&type);
  *data = rank == 0 ? 7 : 0;
  MPI_Bcast(global, 1, type, 0, MPI_COMM_WORLD);
  MPI_Type_free(&type);
  return *data;
}

int main(int argc, char **argv) {
  constexpr size_t size = 1 << 16;
  alignas(16) char local[4 * size];
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Barrier(MPI_COMM_WORLD);
  run_task_on(local, sizeof local);
  char *heap = nullptr;
  for (int i = 0; i < 100; i++) heap = static_cast<char *>(std::malloc(size));
  run_task_on(heap, size);
  double value = broadcast_by_global_index(reinterpret_cast<double *>(heap), rank);
  if (rank == 1) std::printf("got %g\n", value);
  return MPI_Finalize();
}
