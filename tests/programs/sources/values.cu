// Kernels whose proofs rest on their arguments, and kernels with fences. The first argument names
// a way to launch one, and each further argument is a value for a launch.
#include "check.h"

// It races if the shift is from 1 to 63.
__global__ void shift(int *data, int by) {
    __shared__ int tile[4096];
    tile[threadIdx.x] = data[threadIdx.x];  // race: shift
    data[threadIdx.x] = tile[(threadIdx.x + by) % 4096];  // race: shift
}

// The last block to finish sums what the others left. With `racy` set it skips a barrier.
__global__ void last_block(int *data, int racy) {
    __shared__ int tile[64], count;
    __shared__ bool is_last;
    volatile int *sums = data + 64;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    tile[atomicAdd(&count, 1)] = data[threadIdx.x];
    __syncthreads();
    if (threadIdx.x == 0) {
        sums[blockIdx.x] = tile[5];
        __threadfence();
        is_last = atomicAdd(data + 127, 1) == gridDim.x - 1;
    }
    __syncthreads();
    if (!is_last) return;
    __threadfence();
    tile[data[threadIdx.x] % 64] = sums[threadIdx.x % gridDim.x];  // race: last_block
    if (!racy) __syncthreads();
    data[128 + threadIdx.x] = tile[63 - threadIdx.x];  // race: last_block
}

// One warp hands a word to another through a flag in global memory. With `racy` set it omits a fence.
__global__ void handover(int *data, int racy) {
    __shared__ int word;
    if (threadIdx.x == 0) {
        word = data[1];  // race: handover
        if (!racy) __threadfence();
        atomicExch(data + 127, 1);
    } else if (threadIdx.x == 32) {
        while (atomicAdd(data + 127, 0) == 0) {}
        __threadfence();
        data[128] = word;  // race: handover
    }
}

int main(int argc, char **argv) {
    auto is = [&](const char *word) { return !strcmp(argv[1], word); };
    int host[192] = {}, *data, value = 64;
    for (int i = 0; i < 64; i++) host[i] = i;
    CHECK(cudaMalloc(&data, sizeof host) || cudaMemcpy(data, host, sizeof host, cudaMemcpyHostToDevice));
    void *arguments[] = {&data, &value};
    cudaKernelNodeParams params = {(void *)shift, 1, 64, 0, arguments};
    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaGraphExec_t executable;
    cudaGraphExecUpdateResultInfo result;
    CHECK(cudaGraphCreate(&graph, 0) || cudaGraphAddKernelNode(&node, graph, nullptr, 0, &params));
    CHECK(cudaGraphInstantiate(&executable, graph, 0));
    for (int i = 2; i < argc; i++) {
        value = atoi(argv[i]);
        if (is("stream")) shift<<<1, 64>>>(data, value);
        if (is("node")) CHECK(cudaGraphExecKernelNodeSetParams(executable, node, &params));
        if (is("graph")) CHECK(cudaGraphKernelNodeSetParams(node, &params) || cudaGraphExecUpdate(executable, graph, &result));
        if (is("node") || is("graph")) CHECK(cudaGraphLaunch(executable, 0));
        if (is("last")) last_block<<<4, 64>>>(data, value);
        if (is("handover")) handover<<<1, 64>>>(data, value);
        CHECK(cudaDeviceSynchronize());
    }
}
