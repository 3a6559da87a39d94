// A second unit, so that a linked cubin has two line programs, each with names of its own.
static __device__ __forceinline__ float damp(float *cell) {
  return *cell * 0.5f; // damps
}

__global__ void relax(float *cells) { cells[threadIdx.x] = damp(cells + threadIdx.x + 1); }
