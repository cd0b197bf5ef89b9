// Patterns of global memory, for what its check costs. `data` has 4,096 words for each block of 256
// threads, and `flags` has two.
#include <cooperative_groups.h>

#define KERNEL(name) extern "C" __global__ void name(unsigned *data, unsigned *flags)
#define FOR_EACH(i) for (unsigned i = blockIdx.x * 4096 + threadIdx.x, left = 16; left--; i += 256)

KERNEL(in_place) {
  FOR_EACH(i) data[i] = data[i] * 3 + 1;
}

KERNEL(bytes) {
  for (unsigned k = 0; k < 64; k++) ((char *)data)[blockIdx.x * 16384 + k * 256 + threadIdx.x] = k;
}

// Each thread has 16 words in a row, and each word an instruction of its own.
KERNEL(chunks) {
  unsigned *own = data + blockIdx.x * 4096 + threadIdx.x * 16;
#pragma unroll
  for (int k = 0; k < 16; k++) own[k] = own[k] * 3 + 1;
}

// An array of structures, each of three words.
KERNEL(structures) {
  for (unsigned i = threadIdx.x; i < 4096 / 3; i += 256) {
    unsigned *own = data + blockIdx.x * 4096 + 3 * i;
    own[0] += 1, own[1] += 2, own[2] += 3;
  }
}

// Tiles of 16 by 16 words, in a matrix that is 4,096 wide.
KERNEL(tiles) {
  FOR_EACH(i) {
    unsigned tile = i / 256, row = tile / 256 * 16 + threadIdx.x / 16;
    if (row < gridDim.x) data[row * 4096 + tile % 256 * 16 + threadIdx.x % 16] += i;
  }
}

KERNEL(columns) {
  FOR_EACH(i) data[i % 4096 * gridDim.x + blockIdx.x] = i;
}

// 2654435761 is prime, so this is a permutation.
KERNEL(scatter) {
  FOR_EACH(i) data[i * 2654435761ull % (gridDim.x * 4096)] += i;
}

// Every block reads the first row of the buffer that it writes.
KERNEL(pivot_row) {
  if (blockIdx.x > 0) FOR_EACH(i) data[i] += data[i % 4096] * data[i / 256 % 16];
}

// One block goes over the buffer again and again.
KERNEL(one_block) {
  if (blockIdx.x > 0) return;
  for (unsigned turn = 0; turn < gridDim.x; turn++) {
    unsigned sum = 0;
    FOR_EACH(i) sum += data[(i + turn) % 4096];
    __syncthreads();
    FOR_EACH(i) data[i] = sum + i;
    __syncthreads();
  }
}

KERNEL(lock) {
  FOR_EACH(i) data[i] = i;
  __syncthreads();
  if (threadIdx.x > 0) return;
  while (atomicCAS(&flags[0], 0, 1) != 0) {}
  __threadfence();
  flags[1] += data[blockIdx.x * 4096 + 1];
  __threadfence();
  atomicExch(&flags[0], 0);
}

// Each lane of a warp waits for one of the 32 blocks before, and reads what that wrote.
KERNEL(look_back) {
  FOR_EACH(i) data[i] = i;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  unsigned sum = 0;
  if (threadIdx.x < blockIdx.x) {
    unsigned earlier = blockIdx.x - 1 - threadIdx.x;
    while (((volatile unsigned *)flags)[earlier] == 0) {}
    __threadfence();
    sum = data[earlier * 4096];
  }
  sum = __reduce_add_sync(~0u, sum);
  __syncwarp();
  if (threadIdx.x > 0) return;
  data[blockIdx.x * 4096] = sum;
  __threadfence();
  atomicExch(&flags[blockIdx.x], 1);
}

KERNEL(grid_sync) {
  for (unsigned turn = 0; turn < 4; turn++) {
    unsigned sum = 0;
    FOR_EACH(i) sum += data[(i + 4096) % (gridDim.x * 4096)] + flags[0];
    cooperative_groups::this_grid().sync();
    FOR_EACH(i) data[i] = sum + i;
    if (blockIdx.x + threadIdx.x == 0) flags[0] = turn;
    cooperative_groups::this_grid().sync();
  }
}

KERNEL(racy_histogram) {
  FOR_EACH(i) flags[data[i] % 64] += 1;
}
