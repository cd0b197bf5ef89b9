// A shared address that reaches a kernel as its argument, so that nothing in the PTX shows it.
#include "check.h"

// The first launch gives out the address of its tile, and the second reads through it.
__global__ void escape(int *data, int **saved, int *given) {
    extern __shared__ int tile[];
    tile[threadIdx.x] = threadIdx.x;  // race: escape
    if (given) {
        int value;
        asm volatile("ld.u32 %0, [%1];" : "=r"(value) : "l"(given + (threadIdx.x ^ 32)));  // race: escape
        data[threadIdx.x] = value;
    } else {
        *saved = tile;
    }
}

int main() {
    int *data, **saved, *given;
    CHECK(cudaMalloc(&data, 256));
    CHECK(cudaMalloc(&saved, sizeof given));
    escape<<<1, 64, 256>>>(data, saved, nullptr);
    CHECK(cudaMemcpy(&given, saved, sizeof given, cudaMemcpyDeviceToHost));
    escape<<<1, 64, 256>>>(data, saved, given);
    CHECK(cudaDeviceSynchronize());
}
