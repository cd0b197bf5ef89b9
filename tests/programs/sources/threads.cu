// Holds one host thread up inside grace-rs, and launches from another before it lets the first go.
// If the second launch had to wait for the first thread, neither would ever go on.
#include <cuda.h>
#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <string>
#include <thread>

#include "check.h"

// The addresses depend on data, so both kernels get probes.
template <int STEP> __global__ void invert(int *data) {
    __shared__ int tile[32];
    tile[data[threadIdx.x] % 32] = threadIdx.x;
    __syncthreads();
    data[threadIdx.x] = (tile[threadIdx.x] + STEP) % 32;
}

static int *data;

template <int STEP> static void launch() {
    invert<STEP><<<1, 32>>>(data + 32 * STEP);
    CHECK(cudaGetLastError());
}

// Opening a named pipe waits until its other end is opened.
static void meet(const std::string &pipe, const char *mode) {
    FILE *file = fopen(pipe.c_str(), mode);
    CHECK(!file || fclose(file));
}

// The `ptxas` on the path stops at the two pipes in `folder`, for the first instrumented module.
static void while_compiling(const std::string &folder) {
    std::thread held(launch<0>);
    meet(folder + "/entered", "r");
    launch<1>();
    CHECK(cudaDeviceSynchronize());
    meet(folder + "/released", "w");
    held.join();
}

// This makes grace-rs wait for every instrumented kernel, since the context might end.
static void retain_and_release() {
    CUcontext context;
    CHECK(cuDevicePrimaryCtxRetain(&context, 0) || cuDevicePrimaryCtxRelease(0));
}

static bool is_asleep(int thread) {
    char state = 0;
    FILE *file = fopen(("/proc/self/task/" + std::to_string(thread) + "/stat").c_str(), "r");
    CHECK(!file || fscanf(file, "%*d (%*[^)]) %c", &state) != 1 || fclose(file));
    return state == 'S';
}

static void while_waiting() {
    launch<0>();
    launch<1>();
    retain_and_release();

    static sem_t gate;
    sem_init(&gate, 0, 0);
    CHECK(cudaLaunchHostFunc(0, [](void *) { sem_wait(&gate); }, nullptr));
    launch<0>();
    std::atomic<int> id{0};
    std::thread held([&] {
        id = gettid();
        retain_and_release();
    });
    while (!id || !is_asleep(id)) std::this_thread::yield();
    launch<1>();
    sem_post(&gate);
    held.join();
}

int main(int argc, char **argv) {
    alarm(120);
    int host[64];
    for (int i = 0; i < 64; i++) host[i] = i % 32;
    CHECK(cudaMalloc(&data, sizeof host) || cudaMemcpy(data, host, sizeof host, cudaMemcpyHostToDevice));
    if (argc > 1) while_compiling(argv[1]);
    else while_waiting();
    say("threads", cudaDeviceSynchronize() == cudaSuccess);
}
