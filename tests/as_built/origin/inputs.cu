// Kernels that race only with their real inputs, and whose inputs no launch file could describe.
#include <cuda_runtime.h>

struct Node {
  Node *next;
  int *values;
};

__constant__ int distance;
__device__ int *published;

__global__ void linked(Node *head) {
  __shared__ int tile[64];
  int t = threadIdx.x, *values = head->next->values;
  tile[t] = values[t];
  values[t] = tile[(t + values[64]) % 64];  // fix: linked
}

// The race is there only if both arguments are one array.
__global__ void aliased(int *one, volatile int *other) {
  __shared__ int tile[64];
  int t = threadIdx.x;
  one[t] = 32;
  tile[t] = t;
  one[64 + t] = tile[(t + other[t]) % 64];  // fix: aliased
}

__global__ void variables() {
  __shared__ int tile[64];
  int t = threadIdx.x;
  tile[t] = published[t];
  published[t] = tile[(t + distance) % 64];  // fix: variables
}

// It wipes the input that makes it race, so only memory from before the launch shows the race.
__global__ void in_place(int *distances) {
  __shared__ int tile[64];
  int t = threadIdx.x;
  tile[t] = t;
  int value = tile[(t + distances[t]) % 64];  // fix: in_place
  distances[t] = value / 64;
}

// With these inputs only half the block takes the branch, so no block barrier may go there.
__global__ void divergent(int *data) {
  __shared__ int tile[128];
  int t = threadIdx.x;
  if (t < data[128]) {
    tile[t] = t;
    data[t] = tile[(t + 32) % 64];
  }
  __syncthreads();
  data[128] = 128;
}

// Its first launch has one warp, for which `__syncwarp()` would do. Its second has two.
__global__ void widening(int *out) {
  __shared__ int tile[64];
  int t = threadIdx.x;
  tile[t] = t;
  out[t] = tile[(t + 1) % blockDim.x];  // fix: widening
}

template <class T>
T *copy_of(const T *values, size_t count) {
  T *copy;
  cudaMalloc(&copy, count * sizeof(T));
  cudaMemcpy(copy, values, count * sizeof(T), cudaMemcpyHostToDevice);
  return copy;
}

int main() {
  int values[256] = {}, *managed;
  values[64] = 32;
  Node last = {nullptr, copy_of(values, 65)}, first = {copy_of(&last, 1), nullptr};
  linked<<<1, 64>>>(copy_of(&first, 1));

  int zeros[256] = {}, *both = copy_of(zeros, 256);
  aliased<<<1, 64>>>(both + 16, both + 16);

  cudaMemcpyToSymbol(distance, &values[64], sizeof(int));
  cudaMemcpyToSymbol(published, &both, sizeof both);
  variables<<<1, 64>>>();

  cudaMallocManaged(&managed, 64 * sizeof(int));
  for (int i = 0; i < 64; i++) managed[i] = 32;
  in_place<<<1, 64>>>(managed);

  widening<<<1, 32>>>(both);
  widening<<<1, 64>>>(both);

  values[128] = 64;
  divergent<<<1, 128>>>(copy_of(values, 129));
  return cudaDeviceSynchronize();
}
