// flags: -gencode arch=compute_90a,code=compute_90a
// racy: race
// One kernel doubles a tensor map's box in global memory, and another loads through it.
// The faulty form reads early, and only from the rows that the edit added.
#include <cstdint>
#include <cstdio>
#include <cuda.h>

__device__ unsigned address(const void *p) { return __cvta_generic_to_shared(p); }
__device__ void init(uint64_t *bar, int count) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address(bar)), "r"(count) : "memory");
}
__device__ bool done(uint64_t *bar, int parity) {
  int yes;
  asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
               : "=r"(yes) : "r"(address(bar)), "r"(parity) : "memory");
  return yes;
}
__device__ void proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__global__ void heighten(CUtensorMap *map) {
  asm volatile("tensormap.replace.tile.box_dim.global.b1024.b32 [%0], 1, 8;" ::"l"(map) : "memory");
  asm volatile("fence.proxy.tensormap::generic.release.gpu;" ::: "memory");
}

__global__ void load(const CUtensorMap *map, int *out) {
  __shared__ __align__(128) int box[64];
  __shared__ uint64_t filled;
  int t = threadIdx.x;
  if (t == 0) init(&filled, 1), proxy_fence();
  __syncthreads();
  if (t == 0) {
    asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(map) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 256;" ::"r"(address(&filled)) : "memory");
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" // A
                 ::"r"(address(box)), "l"(map), "r"(8), "r"(4), "r"(address(&filled)) : "memory");
  }
#ifdef RACY
  if (t < 32)
#endif
    while (!done(&filled, 0)) {}
  out[t] = box[t]; // B
}

int main() {
  int *matrix, *out, values[256];
  CUtensorMap map, *maps;
  for (int i = 0; i < 256; i++) values[i] = i;
  cudaMalloc(&matrix, sizeof values);
  cudaMalloc(&maps, sizeof map);
  cudaMallocManaged(&out, 64 * sizeof(int));
  cudaMemcpy(matrix, values, sizeof values, cudaMemcpyHostToDevice);
  decltype(&cuTensorMapEncodeTiled) encode;
  cuuint64_t size[] = {16, 16}, pitch[] = {16 * sizeof(int)};
  cuuint32_t box[] = {8, 4}, step[] = {1, 1};
  int bad = cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode, 12000, cudaEnableDefault)
         || encode(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, matrix, size, pitch, box, step, CU_TENSOR_MAP_INTERLEAVE_NONE,
                   CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  cudaMemcpy(maps, &map, sizeof map, cudaMemcpyHostToDevice);
  heighten<<<1, 1>>>(maps);
  load<<<1, 64>>>(maps, out);
  bad += cudaGetLastError() != cudaSuccess || cudaDeviceSynchronize() != cudaSuccess;
  for (int i = 0; i < 64; i++) bad += out[i] != (4 + i / 8) * 16 + 8 + i % 8;
  puts(bad ? "wrong" : "ok");
  return bad != 0;
}
