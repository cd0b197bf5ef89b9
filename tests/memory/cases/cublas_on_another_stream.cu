// flags: -arch=compute_90 -g -lcublas
// racy: race
// backends: cpu
// cuBLAS scales every other element on its own stream, while a kernel writes the rest, or the same.
#include <cstdio>
#include <cublas_v2.h>

__global__ void set(float *x) {
  x[2 * threadIdx.x] = 1; // A
}

int main() {
  float *x, two = 2;
  cudaMalloc(&x, 129 * sizeof(float));
  cudaMemset(x, 0, 129 * sizeof(float));
  cudaStream_t own, library;
  cudaStreamCreate(&own);
  cudaStreamCreate(&library);
  cublasHandle_t handle;
  cublasCreate(&handle);
  cublasSetStream(handle, library);
  set<<<1, 64, 0, own>>>(x);
#ifndef RACY
  x++;
#endif
  int bad = cublasSscal(handle, 64, &two, x, 2); // B
  bad += cudaDeviceSynchronize() != cudaSuccess;
  puts(bad ? "wrong" : "ok");
  return bad != 0;
}
