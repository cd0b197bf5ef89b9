// flags: -arch=sm_90
// racy: race
// Every collective of tiles wider than a warp, at two sizes, and an asynchronous copy that a tile waits for.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cstdio>
namespace cg = cooperative_groups;

template <int N, class Tile> __device__ int mistakes(const Tile &tile) {
  int rank = tile.thread_rank(), first = threadIdx.x - rank, bad = 0;
  for (int round = 0; round < 2; round++) {
    bad += cg::reduce(tile, rank + round, cg::plus<int>()) != N * (N - 1) / 2 + N * round;
    bad += cg::reduce(tile, double(threadIdx.x), cg::greater<double>()) != first + N - 1;
    bad += cg::inclusive_scan(tile, 1) != rank + 1;
    bad += cg::exclusive_scan(tile, 2) != 2 * rank;
    bad += tile.shfl(threadIdx.x, 33 * round) != first + 33 * round;
    bad += !tile.any(rank == N - 1) || tile.all(rank != 40);
  }
  return bad;
}

__global__ void collectives(const int *in, int *bad) {
  __shared__ cg::block_tile_memory<256> memory;
  __shared__ alignas(16) int staged[2][128];
  auto large = cg::tiled_partition<128>(cg::this_thread_block(memory));
  auto small = cg::tiled_partition<64>(large);
  int wrong = mistakes<128>(large) + mistakes<64>(small);
  int *row = staged[large.meta_group_rank()], rank = large.thread_rank();
  cg::memcpy_async(large, row, in + 128 * large.meta_group_rank(), 128 * sizeof(int)); // A
#ifdef RACY
  cg::wait(small);
#else
  cg::wait(large);
#endif
  wrong += row[127 - rank] != (threadIdx.x ^ 127); // B
  atomicAdd(bad, wrong);
}

int main() {
  int *in, *bad;
  cudaMallocManaged(&in, 256 * sizeof(int));
  cudaMallocManaged(&bad, sizeof(int));
  for (int i = 0; i < 256; i++) in[i] = i;
  *bad = 0;
  collectives<<<2, 256>>>(in, bad);
  int failed = cudaDeviceSynchronize() != cudaSuccess || *bad;
  puts(failed ? "wrong" : "ok");
  return failed;
}
