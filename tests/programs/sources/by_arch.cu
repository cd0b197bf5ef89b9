// It races only where it is compiled for sm_80 or newer.
#include <cstdio>

__global__ void reverse(int *data) {
    __shared__ int tile[64];
    tile[threadIdx.x] = threadIdx.x;
#if __CUDA_ARCH__ < 800
    __syncthreads();
#endif
    data[threadIdx.x] = tile[63 - threadIdx.x];
}

int main() {
    int *data;
    cudaMalloc(&data, 64 * sizeof(int));
    reverse<<<1, 64>>>(data);
    puts(cudaGetLastError() || cudaDeviceSynchronize() ? "failed" : "ran");
}
