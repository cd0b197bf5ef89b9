// A kernel that races only if its input says so, and the calls that launch it.
#include <cuda_runtime.h>

__global__ void rotate(int *data) {
  __shared__ int tile[64];
  int t = threadIdx.x;
  tile[t] = data[t];
  int from = (t + data[64]) % 64;
  data[t] = tile[from];
}

static inline void launch(int *data) {
  rotate<<<1, 64>>>(data);  // at: launch
}

// With a distance of 0 each thread reads only what it wrote.
__attribute__((noinline)) void rotate_by(int distance) {
  static int *data;
  if (!data) cudaMalloc(&data, 65 * sizeof(int));
  int values[65] = {};
  values[64] = distance;
  cudaMemcpyAsync(data, values, sizeof values, cudaMemcpyHostToDevice);
  launch(data);  // at: rotate_by
}
