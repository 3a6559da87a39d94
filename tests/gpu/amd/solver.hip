// Kernels that the simulated hardware runs to their end. Each wave mixes numbers into a scalar
// register, so the sum over all waves is right only if every instruction ran once and in its turn.
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define MIX(number) asm volatile("s_mul_i32 s90, s90, 31\ns_add_u32 s90, s90, %0" ::"n"(number) : "scc")

struct dim3 {
  unsigned x, y, z;
};
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);

static __device__ __attribute__((always_inline)) inline void blend() {
  MIX(5); // @blends
  MIX(6);
}

__device__ __attribute__((noinline)) void smooth() {
  MIX(3); // @smooths
  MIX(4);
}

extern "C" __global__ void iterate(unsigned *gate_and_sum) {
  unsigned gate;
  asm volatile("s_mov_b32 s90, 0"); // @first
  MIX(1); // @second
  MIX(2); // @third
  smooth(); // @calls
  blend(); // @inlines
  MIX(7); // @sixth
  MIX(8); // @seventh
  __builtin_amdgcn_s_barrier(); // @meets
  do asm volatile("s_sleep 1\ns_load_dword %0, %1, 0" : "=s"(gate) : "s"(gate_and_sum)); while (!gate); // @spins
  asm volatile("s_atomic_add s90, %0, 4" ::"s"(gate_and_sum)); // @adds
} // @ends

// As in real programs, the file has code for the host too, which runs before the kernel is loaded.
extern "C" int count_groups() {
  return 8; // @counts
}
