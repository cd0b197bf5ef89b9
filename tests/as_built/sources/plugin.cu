// A library with a runtime of its own. Its constructor already launches a kernel.
#include <cstdio>

__global__ void rotate(int *data, bool is_racy) {
  __shared__ int tile[64];
  int t = threadIdx.x;
  tile[t] = data[t]; // race: rotate
  if (!is_racy) __syncthreads();
  data[t] = tile[(t + 33) % 64]; // race: rotate
}

// Gives the number of wrong results.
extern "C" int run_rotate(int is_racy) {
  int *data, values[64], bad = 0;
  for (int i = 0; i < 64; i++) values[i] = i;
  if (cudaMalloc(&data, sizeof values) != cudaSuccess) return 64;
  cudaMemcpy(data, values, sizeof values, cudaMemcpyHostToDevice);
  rotate<<<1, 64>>>(data, is_racy);
  cudaMemcpy(values, data, sizeof values, cudaMemcpyDeviceToHost);
  for (int i = 0; i < 64 && !is_racy; i++) bad += values[i] != (i + 33) % 64;
  return bad + (cudaFree(data) != cudaSuccess);
}

#ifndef LAZY
static int at_start = printf("started %d\n", run_rotate(0));
#endif
