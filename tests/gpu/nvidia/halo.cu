// Some threads wait for a neighbour's flag, two inlined calls and one real call deep.
#ifndef KERNEL
#define KERNEL stencil
#endif

__device__ __forceinline__ void poll(volatile int *flag, int step) {
  while (*flag != step) {} // spins
}

__device__ __forceinline__ void await_step(volatile int *flags, int step) {
  poll(flags + blockIdx.x, step); // polls
}

static __device__ __noinline__ void halo_wait(volatile int *flags, int step) {
  await_step(flags, step); // awaits
  flags[gridDim.x] = step;
}

__device__ __noinline__ void exchange(volatile int *flags, int step) {
  halo_wait(flags, step); // waits for the halo
  flags[gridDim.x + 1] = step;
}

__global__ void KERNEL(volatile int *flags, float *cells, int step) {
  if (threadIdx.x < 20)
    exchange(flags, step); // exchanges
  __syncthreads();         // meets the others
  cells[threadIdx.x] = 1;  // stores
}

namespace mesh {
template <typename T> __global__ void count(T *cells, int barrier) {
  asm volatile("bar.arrive 1, 64;");
  asm volatile("bar.sync %0, 64;" ::"r"(barrier));
  cells[threadIdx.x] = __syncthreads_count(cells[0] > 0);
  __nanosleep(100);
}
template __global__ void count(double *, int);
} // namespace mesh
