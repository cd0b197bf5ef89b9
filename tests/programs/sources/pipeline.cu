// One pipeline, whose proof rests on a tensor map's box and on two pointers lying apart.
#include <cstdint>
#include <cstring>
#include <cuda.h>
#include <cuda_runtime.h>

__device__ uint32_t shared(const void *p) { return __cvta_generic_to_shared(p); }
__device__ void arrive(uint64_t &bar) { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared(&bar)) : "memory"); }
__device__ void wait(uint64_t &bar, int parity) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }"
               ::"r"(shared(&bar)), "r"(parity) : "memory");
}

// Thread 0 copies rows into a ring of two, and thread 32 reads them. Each loads the count itself.
__global__ void sum_rows(const __grid_constant__ CUtensorMap map, int bytes, const int *count, int *out) {
  __shared__ alignas(128) int rows[3][32];
  __shared__ uint64_t full[2], empty[2];
  int t = threadIdx.x, n = 0, sum = 0;
  if (t == 0) {
    for (int i = 0; i < 2; i++)
      asm volatile("mbarrier.init.shared.b64 [%0], 1; mbarrier.init.shared.b64 [%1], 1;" ::"r"(shared(full + i)), "r"(shared(empty + i)) : "memory");
    asm volatile("fence.proxy.async;" ::: "memory");
    n = *count;
    *out = 9;
  }
  __syncthreads();
  if (t == 32) n = *count;
#pragma unroll 1
  for (int i = 0; i < n; i++) {
    if (t == 0) {
      wait(empty[i & 1], ~i >> 1 & 1);
      asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                   "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%2], [%3, {0, %4}], [%0];"
                   ::"r"(shared(&full[i & 1])), "r"(bytes), "r"(shared(rows[i & 1])), "l"(&map), "r"(i) : "memory");
    } else {
      wait(full[i & 1], i >> 1 & 1);
      sum += rows[i & 1][0];
      asm volatile("fence.proxy.async;" ::: "memory");
      arrive(empty[i & 1]);
    }
  }
  if (t == 32) out[1] = sum;
}

int main(int, char **argv) {
  int *data, *count, *out, rows = 7;
  cudaMalloc(&data, 4096), cudaMalloc(&count, 8), cudaMalloc(&out, 8);
  cudaMemset(data, 0, 4096);
  cudaMemcpy(count, &rows, 4, cudaMemcpyHostToDevice);
  decltype(&cuTensorMapEncodeTiled) encode;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode, 12000, cudaEnableDefault);
  auto launch = [&](unsigned box_rows, int *to) {
    CUtensorMap map;
    cuuint64_t extents[] = {32, 32}, stride = 128;
    cuuint32_t box[] = {32, box_rows}, steps[] = {1, 1};
    encode(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, data, extents, &stride, box, steps, {}, {}, {}, {});
    sum_rows<<<1, 64>>>(map, 128 * box_rows, count, to);
  };
  launch(1, out);
  launch(strcmp(argv[1], "wider-box") ? 1 : 2, strcmp(argv[1], "aliased") ? out : count);
  return cudaDeviceSynchronize() != cudaSuccess;
}
