// Shortest paths in place: every epoch reads, and whether it writes depends on the data.
// floyd_warshall.ptx is `nvcc -ptx -lineinfo -arch=sm_80`, with its paths made relative.

// A graph of 32 nodes for each block, and a thread for each pair of nodes.
extern "C" __global__ void one_pair_each(const unsigned* in, unsigned* out) {
  __shared__ unsigned d[32][32];
  unsigned x = threadIdx.x, y = threadIdx.y, at = blockIdx.x * 1024 + y * 32 + x;
  d[y][x] = x == y ? 0 : in[at] % 1000;
  __syncthreads();
  for (unsigned k = 0; k < 32; ++k) {
    unsigned through = d[y][k] + d[k][x];
    if (through < d[y][x]) d[y][x] = through;
    __syncthreads();
  }
  out[at] = d[y][x];
}

// A graph of 64 nodes for each block, whose 256 threads loop over the pairs.
extern "C" __global__ void many_pairs_each(const unsigned* in, unsigned* out) {
  __shared__ unsigned d[64][64];
  unsigned x = threadIdx.x % 64, first = threadIdx.x / 64, base = blockIdx.x * 4096 + x;
  for (unsigned y = first; y < 64; y += 4) d[y][x] = x == y ? 0 : in[base + y * 64] % 1000;
  __syncthreads();
  for (unsigned k = 0; k < 64; ++k) {
    for (unsigned y = first; y < 64; y += 4) {
      unsigned through = d[y][k] + d[k][x];
      if (through < d[y][x]) d[y][x] = through;
    }
    __syncthreads();
  }
  for (unsigned y = first; y < 64; y += 4) out[base + y * 64] = d[y][x];
}
