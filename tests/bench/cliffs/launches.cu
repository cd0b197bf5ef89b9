// 300 launches of a kernel that refills its tiles too early, unless FIXED is defined.
__global__ void refill(const float *a, float *c, int n) {
  __shared__ float p[32][32], q[32][32];
  int x = threadIdx.x, y = threadIdx.y;
  float sum = 0;
  for (int i = 0; i < n; i++) {
    p[y][x] = a[i * 1024 + y * 32 + x];
    q[y][x] = a[i * 1024 + x * 32 + y];
    __syncthreads();
#pragma unroll
    for (int j = 0; j < 32; j++) sum += p[y][j] * q[j][x];
#ifdef FIXED
    __syncthreads();
#endif
  }
  c[y * 32 + x] = sum;
}

int main() {
  float *a, *c;
  cudaMalloc(&a, 8192);
  cudaMemset(a, 0, 8192);
  cudaMalloc(&c, 4096);
  for (int i = 0; i < 300; i++) refill<<<4, dim3(32, 32)>>>(a, c, 2);
  return cudaDeviceSynchronize();
}
