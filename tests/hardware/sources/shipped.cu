// Kernels to be built with no PTX of their machine code.
extern "C" __global__ void tiled(int *data) {
  __shared__ int tile[64];
  tile[threadIdx.x] = threadIdx.x;
  __syncthreads();
  data[threadIdx.x] = tile[63 - threadIdx.x];
}

extern "C" __global__ void plain(int *data) { data[threadIdx.x] = 63 - threadIdx.x; }
