__global__ void reverse(int *data, bool is_racy) {
  __shared__ int tile[64];
  int t = threadIdx.x;
  tile[t] = t;
  if (!is_racy) __syncthreads();
  data[t] = tile[63 - t];
}

// Gives the number of wrong results.
int run_reverse(int is_racy) {
  int *data, bad = 0;
  if (cudaMallocManaged(&data, 64 * sizeof(int)) != cudaSuccess) return 64;
  reverse<<<1, 64>>>(data, is_racy);
  bad += cudaDeviceSynchronize() != cudaSuccess;
  for (int i = 0; i < 64 && !is_racy; i++) bad += data[i] != 63 - i;
  return bad;
}
