// A kernel that copies two tensor maps from its arguments, edits them and publishes them, as CUTLASS's
// pointer-array GEMMs do. It races if the map that it then uses has two rows.
#include <cstdint>
#include <cstring>
#include <cuda.h>
#include <cuda_runtime.h>

enum Change { NONE, BOX, BYTES };
// What happens to the map after it is published.
enum Later { KEPT, STORED_OVER, FLAGGED };

__device__ uint32_t shared(const void *p) { return __cvta_generic_to_shared(p); }

__device__ void copy(uint4 *to, const CUtensorMap &from) {
#pragma unroll
  for (int i = 0; i < 8; i++) to[i] = reinterpret_cast<const uint4 *>(&from)[i];
}

__device__ void publish(char *to, uint4 *from) {
  asm volatile("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;"
               ::"l"(to), "r"(shared(from)) : "memory");
}

template <Later later>
__global__ void fetch(const __grid_constant__ CUtensorMap narrow, const __grid_constant__ CUtensorMap wide,
                      char *used, char *spare, int *data, Change change, int bytes) {
  __shared__ alignas(128) uint4 maps[2][8];
  __shared__ alignas(128) int rows[2][32];
  __shared__ uint64_t full;
  if (threadIdx.x >= 32) {
    rows[1][threadIdx.x - 32] = 1;
    return;
  }
  if (threadIdx.x == 0) {
    copy(maps[0], narrow), copy(maps[1], wide);
    asm volatile("tensormap.replace.tile.global_address.shared::cta.b1024.b64 [%0], %1;" ::"r"(shared(maps)), "l"(data) : "memory");
    if (change == BOX)
      asm volatile("tensormap.replace.tile.box_dim.shared::cta.b1024.b32 [%0], 1, 2;" ::"r"(shared(maps)) : "memory");
    if (change == BYTES)
      for (int i = 0; i < 8; i++) maps[0][i] = maps[1][i];
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(shared(&full)) : "memory");
  }
  __syncwarp();
  if (blockIdx.x == 0 || later != FLAGGED) publish(used, maps[0]), publish(spare, maps[1]);
  if (later == STORED_OVER && threadIdx.x == 0) {
    copy(reinterpret_cast<uint4 *>(spare - 128), wide);
    asm volatile("fence.proxy.tensormap::generic.release.gpu;" ::: "memory");
  }
  if (later == FLAGGED) {
    // The second block publishes the wide map in the same place, after the first block's narrow one.
    int *turn = data + 1023;
    if (blockIdx.x == 1) {
      while (threadIdx.x == 0 && atomicAdd(turn, 0) != 1) {}
      __threadfence(), __syncwarp(), publish(spare - 128, maps[1]);
    }
    __syncwarp(), __threadfence();
    if (threadIdx.x == 0) atomicAdd(turn, 1);
    if (blockIdx.x == 1) return;
    while (threadIdx.x == 0 && atomicAdd(turn, 0) != 2) {}
    __threadfence();
  }
  if (threadIdx.x == 0)
    asm volatile("{ .reg .pred p; fence.proxy.tensormap::generic.acquire.gpu [%3], 128;"
                 "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                 "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%2], [%3, {0, 0}], [%0];"
                 "again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra again; }"
                 ::"r"(shared(&full)), "r"(bytes), "r"(shared(rows)), "l"(used) : "memory");
}

int main(int, char **argv) {
  int *data;
  char *workspace;
  cudaMalloc(&data, 4096), cudaMalloc(&workspace, 256);
  cudaMemset(data, 0, 4096);
  decltype(&cuTensorMapEncodeTiled) encode;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode, 12000, cudaEnableDefault);
  CUtensorMap maps[2];
  for (unsigned rows : {1, 2}) {
    cuuint64_t extents[] = {32, 32}, stride = 128;
    cuuint32_t box[] = {32, rows}, steps[] = {1, 1};
    encode(&maps[rows - 1], CU_TENSOR_MAP_DATA_TYPE_INT32, 2, data, extents, &stride, box, steps, {}, {}, {}, {});
  }
  auto is = [&](const char *name) { return !strcmp(argv[1], name); };
  fetch<KEPT><<<1, 64>>>(maps[0], maps[1], workspace, workspace + 128, data, NONE, 128);
  auto kernel = is("stored-over") ? fetch<STORED_OVER> : is("flagged") ? fetch<FLAGGED> : fetch<KEPT>;
  kernel<<<1 + is("flagged"), 64>>>(maps[is("wider-box")], maps[1], workspace, workspace + (is("same-place") ? 0 : 128), data,
                   is("edited-box") ? BOX : is("overwritten") ? BYTES : NONE, is("safe") ? 128 : 256);
  return cudaDeviceSynchronize() != cudaSuccess;
}
