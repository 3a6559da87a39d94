// Kernels that need no ROCm headers. The simulated GPU follows their calls to a spin or a barrier.
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define KEEP __attribute__((noinline))

struct dim3 {
  unsigned x, y, z;
};
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);

static __device__ __attribute__((always_inline)) inline void spin(volatile int *flag) {
  do __builtin_amdgcn_s_sleep(1); while (*flag == 0); // spins
}

__device__ KEEP int halo_wait(volatile int *flag, int value) {
  spin(flag); // calls spin
  return value + *flag;
}

__device__ KEEP int exchange(volatile int *flag, int value) {
  return halo_wait(flag, value) * 3; // calls halo_wait
}

__device__ KEEP int sweep(volatile int *flag, int value) {
  return exchange(flag, value) * 5; // calls exchange
}

extern "C" __global__ void stencil(int *out, int *flag) {
  int index = __builtin_amdgcn_workitem_id_x();
  out[index] = sweep(flag, index); // calls sweep
}

extern "C" __global__ void reduce(volatile int *out) {
  out[0] = 1;
  __builtin_amdgcn_s_barrier(); // meets
  out[1] = 2;
}

extern "C" __global__ void relax(volatile int *flag) {
  spin(flag); // relaxes
}
