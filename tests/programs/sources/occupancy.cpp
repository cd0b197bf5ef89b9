// Prints what NVIDIA's own calculator says for several cards and many kernels. Each line has the
// card's six limits, then warps, registers and shared bytes, then the blocks on a multiprocessor.
#include <cuda_occupancy.h>

#include <cstdio>
#include <initializer_list>

struct Card {
    int architecture, threads, blocks, shared_kib;
};

int main() {
    for (Card card : {Card{70, 2048, 32, 96}, {75, 1024, 16, 64}, {80, 2048, 32, 164}, {86, 1536, 16, 100},
                      {89, 1536, 24, 100}, {90, 2048, 32, 228}, {100, 2048, 32, 228}, {120, 1536, 24, 100}}) {
        cudaOccDeviceProp device;
        device.computeMajor = card.architecture / 10;
        device.computeMinor = card.architecture % 10;
        device.maxThreadsPerBlock = 1024;
        device.maxThreadsPerMultiprocessor = card.threads;
        device.regsPerBlock = device.regsPerMultiprocessor = 65536;
        device.warpSize = 32;
        device.numSms = 1;
        device.sharedMemPerBlock = 48 << 10;
        device.sharedMemPerMultiprocessor = card.shared_kib << 10;
        device.reservedSharedMemPerBlock = card.architecture >= 80 ? 1024 : 0;
        device.sharedMemPerBlockOptin = device.sharedMemPerMultiprocessor - device.reservedSharedMemPerBlock;
        cudaOccFuncAttributes kernel;
        kernel.maxThreadsPerBlock = 1024;
        kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
        kernel.maxDynamicSharedSizeBytes = device.sharedMemPerBlockOptin;
        kernel.numBlockBarriers = 1;
        for (int warps = 1; warps <= 32; warps++)
            for (int registers : {8, 32, 33, 40, 41, 56, 64, 65, 80, 96, 128, 129, 168, 169, 255})
                for (int shared : {0, 1, 4096, 5377, 7169, 19457, 32768, 45600, 65537, 232448, 232449}) {
                    cudaOccDeviceState state;
                    cudaOccResult result;
                    kernel.numRegs = registers;
                    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, warps * 32, shared)) return 1;
                    printf("%d %d %d %d %zu %zu %d %d %d %d\n", card.architecture, device.numSms, card.threads, card.blocks,
                           device.sharedMemPerMultiprocessor, device.sharedMemPerBlockOptin, warps, registers, shared,
                           result.activeBlocksPerMultiprocessor);
                }
    }
}
