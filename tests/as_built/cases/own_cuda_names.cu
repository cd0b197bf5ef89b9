// flags: -arch=compute_90 -cudart=static --default-stream=per-thread -Xcompiler=-no-pie
// racy: race
// The static runtime's per-thread variants, at a fixed address, beside the program's own functions
// whose names look like the runtime's.
#include <cstdio>

int own_calls;
extern "C" __attribute__((noinline)) void cudaCheck(cudaError_t error) { own_calls += error == cudaSuccess; }
#if CUDART_VERSION >= 13000
// CUDA 13 dropped this function, so older code brings its own.
extern "C" __attribute__((noinline)) cudaError_t cudaThreadSynchronize() {
  own_calls++;
  return cudaDeviceSynchronize();
}
#else
#define cudaThreadSynchronize() (own_calls++, cudaDeviceSynchronize())
#endif

__managed__ int offset;
__constant__ int scale;

__global__ void reverse(int *data) {
  __shared__ int tile[64];
  int t = threadIdx.x;
  tile[t] = t * scale + offset; // A
#ifndef RACY
  __syncthreads();
#endif
  data[t] = tile[63 - t]; // B
}

int main() {
  int *data, values[64], three = 3, bad = 0;
  offset = 5;
  cudaCheck(cudaMalloc(&data, sizeof values));
  cudaCheck(cudaMemcpyToSymbol(scale, &three, sizeof three));
  reverse<<<1, 64>>>(data);
  cudaCheck(cudaMemcpyAsync(values, data, sizeof values, cudaMemcpyDeviceToHost));
  cudaCheck(cudaThreadSynchronize());
  for (int i = 0; i < 64; i++) bad += values[i] != (63 - i) * 3 + 5;
  bad += own_calls != 5;
  puts(bad ? "wrong" : "ok");
  return bad != 0;
}
