// flags: -gencode arch=compute_100a,code=compute_100a -lcuda
// racy: race
// Both blocks of a pair gather four rows of 4-bit elements, and count them on the even block's mbarrier.
// In the racy form the odd block reads its rows before the even one has told it that they are there.
#include <cooperative_groups.h>
#include <cstdint>
#include <cstdio>
#include <cuda.h>

constexpr int ROWS = 16, ELEMENTS = 128, PACKED = ELEMENTS / 2;

__global__ void __cluster_dims__(2) gather(const __grid_constant__ CUtensorMap map, uint8_t *out) {
  __shared__ alignas(128) uint8_t rows[4][ELEMENTS]; // Each 8 bytes are followed by 8 of padding.
  __shared__ uint64_t full;
  auto cluster = cooperative_groups::this_cluster();
  unsigned t = threadIdx.x, rank = cluster.block_rank(), even;
  unsigned own = __cvta_generic_to_shared(&full), to = __cvta_generic_to_shared(rows);
  asm("mapa.shared::cluster.u32 %0, %1, 0;" : "=r"(even) : "r"(own));
  if (t == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(own) : "memory");
  cluster.sync();
  if (t == 0) {
    if (rank == 0) asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(own), "n"(8 * PACKED) : "memory");
    asm volatile("cp.async.bulk.tensor.2d.tile::gather4.cta_group::2.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {0, 9, %2, 3, 12}], [%3];" ::"r"(to), "l"(&map), "r"(rank), "r"(even) : "memory"); // A
  }
  for (int over = rank; !over;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }"
                 : "=r"(over) : "r"(own) : "memory");
#ifndef RACY
  cluster.sync();
#endif
  for (int row = 0; row < 4; row++) out[(rank * 4 + row) * PACKED + t] = rows[row][t / 8 * 16 + t % 8]; // B
  cluster.sync();
}

int main() {
  uint8_t *in, *out;
  cudaMallocManaged(&in, ROWS * PACKED);
  cudaMallocManaged(&out, 8 * PACKED);
  for (int i = 0; i < ROWS * PACKED; i++) in[i] = i % 251;
  alignas(64) CUtensorMap map;
  cuuint64_t dims[] = {ELEMENTS, ROWS}, strides[] = {PACKED};
  cuuint32_t box[] = {ELEMENTS, 1}, steps[] = {1, 1};
  int bad = cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B, 2, in, dims, strides, box, steps,
                                   CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
                                   CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS;
  gather<<<2, PACKED>>>(map, out);
  bad += cudaDeviceSynchronize() != cudaSuccess;
  const int picked[] = {9, 0, 3, 12, 9, 1, 3, 12};
  for (int i = 0; i < 8 * PACKED && !bad; i++) bad += out[i] != in[picked[i / PACKED] * PACKED + i % PACKED];
  puts(bad ? "wrong" : "ok");
  return bad != 0;
}
