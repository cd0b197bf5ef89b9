// Launches that depend on the card's size. It does what its arguments say, one after another.
#include "check.h"

const int THREADS = 192, FEW = 14, MANY = 48;

// Needs probes, keeps many registers live across them, and waits until `expected` blocks have come.
template <int VALUES>
__device__ __forceinline__ void meet(const unsigned *in, unsigned *out, unsigned *arrived, unsigned expected) {
    __shared__ unsigned tile[THREADS];
    unsigned t = threadIdx.x, kept[VALUES];
    for (int i = 0; i < VALUES; i++) kept[i] = ((const volatile unsigned *)in)[t + i * THREADS];
    tile[kept[0] % THREADS] = t;
    __syncthreads();
    unsigned got = tile[t];
    if (t == 0) {
        atomicAdd(arrived, 1);
        while (*(volatile unsigned *)arrived < expected) {}
    }
    __syncthreads();
    for (int i = 0; i < VALUES; i++) out[t + i * THREADS] = kept[i] + got;
}

extern "C" __global__ void plain(const unsigned *in, unsigned *out, unsigned *arrived, unsigned expected) {
    meet<FEW>(in, out, arrived, expected);
}

// Its bounds allow far more registers than it uses.
extern "C" __global__ void __launch_bounds__(512, 1) bounded(const unsigned *in, unsigned *out, unsigned *arrived, unsigned expected) {
    meet<FEW>(in, out, arrived, expected);
}

// Its registers, and not its threads, limit the blocks that are resident.
extern "C" __global__ void heavy(const unsigned *in, unsigned *out, unsigned *arrived, unsigned expected) {
    meet<MANY>(in, out, arrived, expected);
}

int main(int argc, char **argv) {
    static unsigned host[MANY * THREADS];
    for (int i = 0; i < THREADS; i++) host[i] = i;
    unsigned *in, *out, *arrived, expected;
    CHECK(cudaMalloc(&in, sizeof host) || cudaMalloc(&out, sizeof host) || cudaMalloc(&arrived, 4));
    CHECK(cudaMemcpy(in, host, sizeof host, cudaMemcpyHostToDevice));
    void *kernel = (void *)plain, *arguments[] = {&in, &out, &arrived, &expected};
    for (int i = 1; i < argc; i++) {
        auto is = [&](const char *word) { return !strcmp(argv[i], word); };
        int each, multiprocessors;
        CHECK(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
        CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, THREADS, 0));
        CHECK(cudaMemset(arrived, 0, 4));
        expected = each * multiprocessors;
        if (is("bounded")) kernel = (void *)bounded;
        if (is("heavy")) kernel = (void *)heavy;
        if (is("size")) printf("%d blocks\n", expected);
        if (is("over")) expected++;
        if (is("full") || is("over")) CHECK(cudaLaunchKernel(kernel, expected, THREADS, arguments));
        if (is("cooperative")) CHECK(cudaLaunchCooperativeKernel(kernel, expected, THREADS, arguments));
        if (is("one")) expected = 1;
        if (is("one")) CHECK(cudaLaunchKernel(kernel, 1, THREADS, arguments));
        if (is("allow") || is("forbid")) CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, is("allow")));
        if (is("cluster")) {
            expected = 16;
            cudaLaunchAttribute attribute = {cudaLaunchAttributeClusterDimension};
            attribute.val.clusterDim = {16, 1, 1};
            cudaLaunchConfig_t config = {16, THREADS, 0, 0, &attribute, 1};
            printf("cluster: %s\n", cudaGetErrorName(cudaLaunchKernelExC(&config, kernel, arguments)));
        }
        CHECK(cudaDeviceSynchronize());
    }
}
