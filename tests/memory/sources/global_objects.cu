// Kernels that reach global memory through bulk copies, textures, surfaces, libcu++ and pointers in
// memory. Each has a correct form, and a faulty one that any argument to the program selects.
#include <cstdio>
#include <cuda.h>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/semaphore>
#include <cuda_fp16.h>

using Barrier = cuda::barrier<cuda::thread_scope_device>;
using Semaphore = cuda::binary_semaphore<cuda::thread_scope_device>;

struct Objects {
  // All three are views of `data`. The map has rows of 32 words, and boxes of two rows.
  CUtensorMap map;
  cudaTextureObject_t texture;
  int *data, *out, **table;
  cudaSurfaceObject_t surface;
};

#define KERNEL(name) __global__ void name(const __grid_constant__ Objects o, bool racy)
#define ASM(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")
#define FIRST_THREAD (threadIdx.x == 0)

__device__ int id() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ unsigned at(const void *p) { return __cvta_generic_to_shared(p); }

__shared__ alignas(128) int tile[64];
__shared__ unsigned long long filled;

__device__ void fill_tile() {
  tile[threadIdx.x] = id();
  ASM("fence.proxy.async.shared::cta;");
  __syncthreads();
}
__device__ void start_load(const Objects &o, int row) {
  ASM("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async.shared::cta;", "r"(at(&filled)));
  ASM("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 256;", "r"(at(&filled)));
  ASM("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0, %2}], [%3];",
      "r"(at(tile)), "l"(&o.map), "r"(row), "r"(at(&filled)));
}
__device__ void await_load() {
  ASM("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra again; }", "r"(at(&filled)));
}
__device__ void await_stores() { ASM("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"); }

// A whole warp issues each store, as in CUTLASS.
KERNEL(boxes_overlap) {
  fill_tile();
  if (threadIdx.x >= 32) return;
  ASM("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, %1}], [%2];", "l"(&o.map),
      "r"(blockIdx.x * (2 - racy)), "r"(at(tile)));
  await_stores();
}

KERNEL(reduction_is_read) {
  fill_tile();
  if (!FIRST_THREAD) return;
  ASM("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.s32 [%0], [%1], 256;", "l"(o.data), "r"(at(tile)));
  await_stores();
  o.out[blockIdx.x] = o.data[64 - racy];
}

KERNEL(box_is_overwritten) {
  if (FIRST_THREAD) start_load(o, 2 * blockIdx.x);
  __syncthreads();
  if (racy) o.data[id()] = 1;
  await_load();
  o.data[id()] = tile[threadIdx.x ^ 32];
}

KERNEL(proxy_fence_of_writer) {
  o.data[id()] = 1;
  if (racy) ASM("fence.proxy.async.shared::cta;"); else ASM("fence.proxy.async.global;");
  __syncthreads();
  if (FIRST_THREAD) start_load(o, 2 * blockIdx.x), await_load();
}

KERNEL(proxy_fence_of_another_block) {
  cuda::atomic_ref<int, cuda::thread_scope_device> flag(*o.out);
  if (blockIdx.x == 0) o.data[id()] = 1;
  __syncthreads();
  if (!FIRST_THREAD) return;
  if (blockIdx.x == 0) return flag.store(1, cuda::memory_order_release);
  while (!flag.load(cuda::memory_order_acquire)) {}
  if (!racy) ASM("fence.proxy.async;");
  start_load(o, 0), await_load();
}

KERNEL(texture_is_written) {
  o.data[id()] = 1;
  __syncthreads();
  o.out[id()] = tex1Dfetch<int>(o.texture, racy ? id() : id() + 256);
}

KERNEL(surface_in_place) {
  int value = surf2Dread<int>(o.surface, 4 * threadIdx.x, blockIdx.x ^ racy);
  surf2Dwrite(value + 1, o.surface, 4 * threadIdx.x, blockIdx.x);
}

// PyTorch adds to a half through its pair, but for those at a tensor's ends.
KERNEL(half_beside_pair) {
  if (blockIdx.x == 0) atomicAdd((__half2 *)o.data, __half2(1, 0));
  else if (!racy) atomicAdd((__half *)o.data, __half(1));
  else if (id() == 64) *(__half *)o.data = 1;
}

KERNEL(orders_of_atomic_ref) {
  cuda::atomic_ref<int, cuda::thread_scope_device> count(*o.out);
  o.data[id()] = 1;
  int before = racy ? count.fetch_add(1, cuda::memory_order_release) : count.fetch_add(1);
  if (before == 255) o.out[1] = o.data[0];
}

__device__ alignas(Barrier) char barrier[sizeof(Barrier)];
__device__ Semaphore semaphore(1);

__global__ void set_up_barrier() { init((Barrier *)barrier, 4); }

KERNEL(barrier_of_the_device) {
  o.data[id()] = 1;
  if (!racy) __syncthreads();
  if (FIRST_THREAD) ((Barrier *)barrier)->arrive_and_wait();
  __syncthreads();
  o.out[id()] = o.data[id() ^ 64];
}

KERNEL(semaphore_of_the_device) {
  if (!FIRST_THREAD) return;
  semaphore.acquire();
  if (!racy) ++*o.data;
  semaphore.release();
  if (racy) ++*o.data;
}

KERNEL(pointer_in_memory) { o.table[0][racy ? threadIdx.x : id()] = id(); }

int main(int count, char **) {
  Objects o;
  int *unnamed;
  cudaMalloc(&unnamed, 1024); // unnamed
  cudaMalloc(&o.data, 4096), cudaMalloc(&o.out, 1024), cudaMalloc(&o.table, 8);
  cudaMemcpy(o.table, &unnamed, 8, cudaMemcpyHostToDevice);

  cuuint64_t size[] = {32, 32}, pitch[] = {128};
  cuuint32_t box[] = {32, 2}, step[] = {1, 1};
  cuTensorMapEncodeTiled(&o.map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, o.data, size, pitch, box, step, {}, {}, {}, {});

  cudaChannelFormatDesc format = cudaCreateChannelDesc<int>();
  cudaResourceDesc linear = {cudaResourceTypeLinear}, array = {cudaResourceTypeArray};
  cudaTextureDesc sampling = {};
  linear.res.linear = {o.data, format, 4096};
  cudaCreateTextureObject(&o.texture, &linear, &sampling, nullptr);
  cudaMallocArray(&array.res.array.array, &format, 64, 4, cudaArraySurfaceLoadStore);
  cudaMemcpy2DToArray(array.res.array.array, 0, 0, new int[256](), 256, 256, 4, cudaMemcpyHostToDevice);
  cudaCreateSurfaceObject(&o.surface, &array);

  set_up_barrier<<<1, 1>>>();
  for (auto kernel : {boxes_overlap, reduction_is_read, box_is_overwritten, proxy_fence_of_writer,
                      proxy_fence_of_another_block, texture_is_written, surface_in_place, half_beside_pair,
                      orders_of_atomic_ref, barrier_of_the_device, semaphore_of_the_device, pointer_in_memory}) {
    cudaMemset(o.data, 0, 4096), cudaMemset(o.out, 0, 1024);
    kernel<<<4, 64>>>(o, count > 1);
  }
  puts(cudaDeviceSynchronize() || cudaGetLastError() ? "wrong" : "ok");
}
