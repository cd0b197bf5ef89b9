// As streams.cu, for what needs other flags: default streams per thread, and launches from kernels.
#include <cstdio>
#include <cstring>
#include <thread>

constexpr int N = 64;

__global__ void produce(int *x) {
  x[threadIdx.x] = threadIdx.x; // produce
}
__global__ void consume(const int *x, int *y) {
  y[threadIdx.x] = x[threadIdx.x]; // consume
}
__global__ void siblings(int *x, bool racy) {
  cudaStream_t one, two;
  cudaEvent_t event;
  cudaStreamCreateWithFlags(&one, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&two, cudaStreamNonBlocking);
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  produce<<<1, N, 0, one>>>(x);
  cudaEventRecord(event, one);
  if (!racy) cudaStreamWaitEvent(two, event, 0);
  consume<<<1, N, 0, two>>>(x, x + N);
}
__global__ void middle(int *x) { produce<<<1, N, 0, cudaStreamFireAndForget>>>(x); }
__global__ void tail(int *x, bool racy) {
  middle<<<1, 1, 0, cudaStreamFireAndForget>>>(x);
  consume<<<1, N, 0, racy ? cudaStreamFireAndForget : cudaStreamTailLaunch>>>(x, x + N);
}
__global__ void parent(int *x, bool racy) {
  x[threadIdx.x] = 1; // parent
  if (!racy) __syncthreads();
  if (threadIdx.x == 0) consume<<<1, N>>>(x, x + N);
}

int main(int count, char **words) {
  bool racy = count > 2;
  int *x;
  cudaMalloc(&x, 3 * N * sizeof(int));
  cudaMemset(x, 0, 3 * N * sizeof(int));
  cudaDeviceSynchronize();
  auto is = [&](const char *name) { return !strcmp(words[1], name); };
  if (is("siblings")) siblings<<<1, 1>>>(x, racy);
  if (is("tail")) tail<<<1, 1>>>(x, racy);
  if (is("parent")) parent<<<1, N>>>(x, racy);
  if (is("two_threads")) {
    std::thread([=] { produce<<<1, N, 0, racy ? nullptr : cudaStreamLegacy>>>(x); }).join();
    consume<<<1, N>>>(x, x + N);
  }
  if (is("synchronous_copy")) {
    int copy[N];
    cudaStream_t blocking;
    cudaStreamCreate(&blocking);
    produce<<<1, N, 0, racy ? blocking : nullptr>>>(x);
    cudaMemcpy(copy, x, sizeof copy, cudaMemcpyDefault); // copy
  }
  // Unlike streams.cu, this program has no managed memory.
  if (is("launch_behind_host_function")) {
    int *pinned;
    cudaStream_t other;
    cudaMallocHost(&pinned, 4);
    cudaStreamCreate(&other);
    produce<<<1, N>>>(x);
    cudaLaunchHostFunc(0, [](void *) {}, nullptr);
    consume<<<1, 1>>>(x, x + 2 * N);
    consume<<<1, N, 0, racy ? other : nullptr>>>(x, x + N);
  }
  puts(cudaDeviceSynchronize() || cudaGetLastError() ? "failed" : "ok");
}
