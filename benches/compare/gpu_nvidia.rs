pub fn beside_cuda_gdb() {}
