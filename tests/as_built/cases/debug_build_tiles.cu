// flags: -arch=sm_75 -G
// racy: race
// A debug build for a card with no reserved shared memory uses wide tiles, coalesced groups and a grid barrier.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cstdio>
namespace cg = cooperative_groups;

__global__ void groups(int *sums, int *out) {
  __shared__ cg::block_tile_memory<128> memory;
  __shared__ int posted[128], odd[128];
  auto tile = cg::tiled_partition<64>(cg::this_thread_block(memory));
  int t = threadIdx.x;
  tile.sync();
  posted[t] = t; // A
#ifndef RACY
  tile.sync();
#endif
  int other = posted[t ^ 32]; // B
  int total = cg::reduce(tile, other, cg::plus<int>());
  auto same_parity = cg::binary_partition(cg::tiled_partition<32>(tile), t & 1);
  odd[t] = t & 1;
  same_parity.sync();
  total += odd[t ^ 2];
  if (tile.thread_rank() == 1) sums[2 * blockIdx.x + tile.meta_group_rank()] = total;
  cg::this_grid().sync();
  if (t == 0) out[blockIdx.x] = sums[0] + sums[1] + sums[2] + sums[3];
}

int main() {
  int *sums, *out;
  cudaMallocManaged(&sums, 4 * sizeof(int));
  cudaMallocManaged(&out, 2 * sizeof(int));
  void *arguments[] = {&sums, &out};
  int bad = cudaLaunchCooperativeKernel((void *)groups, 2, 128, arguments) || cudaDeviceSynchronize();
  bad += out[0] != 128 * 127 + 4 || out[1] != out[0];
  puts(bad ? "wrong" : "ok");
  return bad != 0;
}
