// A kernel that shares functions and variables with `linked_steps.cu`. It races if RACY is set in
// the environment.
#include <cstdio>
#include <cstdlib>

extern __device__ int calls;
extern __constant__ int scale[2];
extern __managed__ int offset;
extern __shared__ int tile[64];
extern __shared__ int spare[];
static __device__ int own = 7;
__device__ void put(int value);

template <class T> __device__ __noinline__ T twice(T x) { return x + x; }
static __device__ __noinline__ int adjust(int x) { return x - own; }

static __global__ void exchange(int *data, bool is_racy) {
  int t = threadIdx.x;
  put(t);
  if (!is_racy) __syncthreads();
  int other = tile[63 - t]; // race: exchange
  data[t] = adjust(other) + twice(spare[t]) * scale[0];
  if (t == 0) printf("%d\n", own);
}

int main() {
  int *data, count = 0, scales[2] = {3, 5}, bad = 0;
  bool is_racy = getenv("RACY");
  offset = 9;
  cudaMallocManaged(&data, 64 * sizeof(int));
  cudaMemcpyToSymbol(scale, scales, sizeof scales);
  exchange<<<1, 64, 64 * sizeof(int)>>>(data, is_racy);
  bad += cudaMemcpyFromSymbol(&count, calls, sizeof count) != cudaSuccess || count != 64;
  for (int t = 0; t < 64 && !is_racy; t++) bad += data[t] != (163 - t) * 5 + 9 - 7 + 4 * t * 3;
  puts(bad ? "wrong" : "ok");
  return bad != 0;
}
