// Kernels whose paths depend on the schedule. The first argument names the one to run.
#include <cstdio>
#include <cstring>

__device__ int in_module;

// Has every kind of effect, so that a run too many shows.
__global__ void deposit(int *on_device, int *managed, int *pinned, int careless) {
  __shared__ int lock, total;
  int t = threadIdx.x;
  if (t == 0) lock = 0, total = 0;
  __syncthreads();
  if (t % 32 == 0) {
    while (atomicCAS(&lock, 0, 1)) {}
    if (t != careless) __threadfence_block();
    total += 1; // race: deposit
    __threadfence_block();
    atomicExch(&lock, 0);
  }
  __syncthreads();
  if (t == 0) {
    void *heap = malloc(5 << 20);
    printf("%d %d %d %d %d\n", *on_device += total, *managed += total, *pinned += total, in_module += total, !!heap);
    free(heap);
  }
}

// Asks the host, and gives up if that does not answer.
__global__ void converse(volatile int *words, long long limit) {
  words[0] += 1;
  __threadfence_system();
  for (long long tries = 0; words[1] == 0; tries++)
    if (tries == limit) __trap();
}

__global__ void meet(int *gate) {
  atomicAdd(gate, 1);
  while (*(volatile int *)gate < gridDim.x) {}
}

__global__ void trap_last(int *tickets) {
  if (atomicAdd(tickets, 1) == gridDim.x - 1 && threadIdx.x == 0) __trap();
}

__global__ void spin(int *out, int slot) {
  __shared__ volatile int flags[64];
  flags[threadIdx.x ^ *out] = 0;
  __syncthreads();
  if (threadIdx.x == 0) flags[slot] = 0;
  __syncthreads();
  while (!flags[0]) {}
}

int main(int, char **arguments) {
  auto is = [&](const char *name) { return !strcmp(arguments[1], name); };
  int *on_device, *managed, *pinned;
  cudaMalloc(&on_device, 4);
  cudaMemset(on_device, 0, 4);
  cudaMallocManaged(&managed, 4);
  cudaMallocHost(&pinned, 8);
  *managed = pinned[0] = pinned[1] = 0;
  if (is("deposit") || is("careless")) {
    deposit<<<1, 64>>>(on_device, managed, pinned, -1);
    deposit<<<1, 64>>>(on_device, managed, pinned, is("careless") ? 0 : -1);
  } else if (is("converse")) {
    volatile int *words = pinned;
    converse<<<1, 1>>>(pinned, 1ll << 40);
    while (words[0] == 0) {}
    words[1] = 1;
  } else if (is("meet")) {
    meet<<<48, 1>>>(managed);
  } else if (is("trap")) {
    trap_last<<<3, 1>>>(on_device);
  } else {
    spin<<<1, 64>>>(on_device, 1);
  }
  const char *end = cudaGetErrorName(cudaDeviceSynchronize());
  printf("%s %d %d\n", end, *managed, *pinned);
}
