// Device code that `linked_main.cu` calls. Both have private things of the same names.
#include <cstdio>

__device__ int calls;
__constant__ int scale[2] = {1, 2};
__managed__ int offset;
__shared__ int tile[64];
extern __shared__ int spare[];
static __device__ int own = 100;

template <class T> __device__ __noinline__ T twice(T x) { return x + x; }
static __device__ __noinline__ int adjust(int x) { return x + own; }

__device__ void put(int value) {
  spare[threadIdx.x] = twice(value);
  tile[threadIdx.x] = adjust(value) * scale[1] + offset; // race: exchange
  if (atomicAdd(&calls, 1) == 0) printf("put\n");
}
