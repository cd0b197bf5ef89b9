// flags: -arch=compute_90 -rdc=true -lcudadevrt
// racy: race
// Kernels use the device runtime: streams, events, the tail stream, copies, the heap, errors and recursion.
// The faulty form races in a parent, and in a child's child.
#include <cstdio>

struct Step { char digit; long long base; };
__device__ long long digits;
__device__ int bad;

__global__ void append(Step step) { digits = digits * step.base + step.digit; }
__global__ void append_twice(char first, char second) {
  append<<<1, 1, 0, cudaStreamTailLaunch>>>({second, 10});
  append<<<1, 1>>>({first, 10});
}
__global__ void in_order() {
  cudaStream_t a, b;
  cudaEvent_t done;
  bad += cudaStreamCreateWithFlags(&a, cudaStreamNonBlocking) || cudaStreamCreateWithFlags(&b, cudaStreamNonBlocking);
  bad += cudaEventCreateWithFlags(&done, cudaEventDisableTiming);
  append_twice<<<1, 1, 0, cudaStreamTailLaunch>>>(4, 5);
  append<<<1, 1, 0, cudaStreamTailLaunch>>>({6, 10});
  append_twice<<<1, 1, 0, a>>>(1, 2);
  bad += cudaEventRecord(done, a) || cudaStreamWaitEvent(b, done, 0);
  append<<<1, 1, 0, b>>>({3, 10});
  bad += cudaEventDestroy(done) || cudaStreamDestroy(a) || cudaStreamDestroy(b) || cudaGetLastError();
}

__global__ void reverse(int *data) {
  extern __shared__ int tile[];
  int t = threadIdx.x;
  tile[t] = data[t]; // A
#ifndef RACY
  __syncthreads();
#endif
  data[t] = tile[blockDim.x - 1 - t]; // B
}
__global__ void split(int *data, int n) {
  if (n == 64) reverse<<<1, n, n * sizeof(int), cudaStreamFireAndForget>>>(data + threadIdx.x * n);
  else split<<<1, 2>>>(data + threadIdx.x * n, n / 2);
}
__global__ void countdown(int *left) {
  if (--*left > 0) countdown<<<1, 1, 0, cudaStreamTailLaunch>>>(left);
}

__global__ void release(int *block) { bad += cudaFree(block); }
__global__ void through_heap(int *out) {
  __shared__ int *block;
  if (threadIdx.x == 0) bad += cudaMalloc(&block, 64 * sizeof(int)); // A2
#ifndef RACY
  __syncthreads();
#endif
  int *mine = *(int *volatile *)&block; // B2
  __syncthreads();
  block[threadIdx.x] = threadIdx.x + (mine != block);
  __syncthreads();
  if (threadIdx.x > 0) return;
  cudaMemsetAsync(block, 0, 8 * sizeof(int));
  cudaMemcpyAsync(out, block, 64 * sizeof(int), cudaMemcpyDeviceToDevice);
  // As a matrix of 8 by 8: the last row's first half goes down the first column, and a corner is filled.
  cudaMemcpy2DAsync(out, 32, block + 56, 4, 4, 4, cudaMemcpyDeviceToDevice);
  cudaMemset3DAsync({out + 62, 32, 32, 8}, 0xff, {8, 1, 1});
  cudaMemcpy3DParms corner = {};
  corner.srcPtr = {block, 32, 32, 4}, corner.srcPos = {4, 1, 1};
  corner.dstPtr = {out, 32, 32, 4}, corner.dstPos = {28, 0, 0};
  corner.extent = {4, 1, 1}, corner.kind = cudaMemcpyDeviceToDevice;
  cudaMemcpy3DAsync(&corner);
  release<<<1, 1>>>(block);
  if (cudaGetLastError()) bad = 1; // The child may be using `bad`.
}

__global__ void queries(int multiprocessors) {
  int device = 1, count = 0, value = 0;
  size_t heap = 0;
  cudaFuncAttributes attributes;
  bad += cudaGetDevice(&device) || cudaGetDeviceCount(&count) || device != 0 || count < 1;
  bad += cudaDeviceGetAttribute(&value, cudaDevAttrMultiProcessorCount, 0) || value != multiprocessors;
  bad += cudaDeviceGetLimit(&heap, cudaLimitMallocHeapSize) || heap != 8 << 20;
  bad += cudaFuncGetAttributes(&attributes, through_heap) || attributes.sharedSizeBytes != sizeof(int *);
  bad += cudaOccupancyMaxActiveBlocksPerMultiprocessor(&value, reverse, 1024, 0) || value < 1;
  cudaStream_t blocking;
  bad += cudaStreamCreateWithFlags(&blocking, cudaStreamDefault) != cudaErrorInvalidValue;
  bad += cudaPeekAtLastError() != cudaErrorInvalidValue;
  bad += cudaGetErrorName(cudaGetLastError())[9] != 'I' || cudaGetLastError() != cudaSuccess;
}

int main() {
  int *data, *out, *left, multiprocessors, on_device;
  long long number;
  cudaMallocManaged(&data, 256 * sizeof(int));
  cudaMallocManaged(&out, 64 * sizeof(int));
  cudaMallocManaged(&left, sizeof(int));
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
  for (int i = 0; i < 256; i++) data[i] = i;
  *left = 100;
  in_order<<<1, 1>>>();
  split<<<1, 2>>>(data, 128);
  countdown<<<1, 1>>>(left);
  through_heap<<<1, 64>>>(out);
  queries<<<1, 1>>>(multiprocessors);
  int wrong = cudaDeviceSynchronize() != cudaSuccess || *left != 0;
  cudaMemcpyFromSymbol(&number, digits, sizeof number);
  cudaMemcpyFromSymbol(&on_device, bad, sizeof on_device);
  wrong += number != 123456 || on_device;
  for (int i = 0; i < 256; i++) wrong += data[i] != (i ^ 63);
  for (int i = 0; i < 64; i++) wrong += out[i] != (i < 32 && i % 8 == 0 ? 56 + i / 8 : i == 7 ? 41 : i < 8 ? 0 : i >= 62 ? -1 : i);
  puts(wrong ? "wrong" : "ok");
  return wrong != 0;
}
