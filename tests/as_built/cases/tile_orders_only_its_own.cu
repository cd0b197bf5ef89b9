// flags: -arch=sm_90
// racy: race
// All tiles of one size share a barrier word, but a tile's sync orders only its own threads, and only that round.
#include <cooperative_groups.h>
#include <cstdio>
namespace cg = cooperative_groups;

// The first tile hands values to the second. It has always passed its own sync by then.
__global__ void between_tiles(int *data) {
  __shared__ int posted[64];
  __shared__ int is_posted;
  auto block = cg::this_thread_block();
  int t = threadIdx.x;
  if (t == 0) is_posted = 0;
  auto tile = cg::tiled_partition<64>(block);
  if (t < 64) posted[t] = t; // A
#ifdef RACY
  if (t >= 64) while (!atomicAdd(&is_posted, 0)) {}
  tile.sync();
  if (t == 0) atomicAdd(&is_posted, 1);
#else
  block.sync();
#endif
  if (t >= 64) data[t - 64] = posted[t - 64]; // B
}

// A warp that is still polling the first sync must not learn what its neighbour did before the last.
__global__ void between_rounds(int *data) {
  __shared__ int posted[64];
  auto tile = cg::tiled_partition<64>(cg::this_thread_block());
  int t = threadIdx.x;
  tile.sync();
  posted[t] = data[t]; // A2
#ifndef RACY
  tile.sync();
#endif
  int other = posted[t ^ 32]; // B2
  tile.sync();
  data[t] = other;
}

int main() {
  int *data;
  cudaMallocManaged(&data, 64 * sizeof(int));
  between_tiles<<<1, 128>>>(data);
  between_rounds<<<1, 64>>>(data);
  int bad = cudaDeviceSynchronize() != cudaSuccess;
  for (int i = 0; i < 64; i++) bad += data[i] != (i ^ 32);
  puts(bad ? "wrong" : "ok");
  return bad != 0;
}
