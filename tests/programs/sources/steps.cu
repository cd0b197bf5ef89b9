// Does what its arguments say, one after another.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cassert>
#include <csignal>

#include "check.h"

__constant__ int bias;

struct View {
    int *data;
    float factor;
    short shift;
};

__global__ void safe(int *data) {
    __shared__ int tile[64];
    tile[data[threadIdx.x] % 64] = threadIdx.x;
    __syncthreads();
    data[threadIdx.x] = tile[threadIdx.x];
}

// It races only if the bias and the view's fields are as `main` sets them.
__global__ void racy(View view, double limit) {
    __shared__ int tile[64];
    tile[view.data[threadIdx.x] % 64] = threadIdx.x;  // race: racy
    if (bias + view.shift != 4 || view.factor != 0.1f || limit != -2.5) __syncthreads();
    view.data[threadIdx.x] = tile[threadIdx.x];  // race: racy
}

__global__ void stray(int *data) {
    __shared__ int tile[64];
    tile[data[threadIdx.x] + 1] = 1;  // fault: stray
    __syncthreads();
    data[threadIdx.x] = tile[1 + threadIdx.x % 8];
}

// A null pointer makes it race, which an analysis for other arguments would not show.
__global__ void optional(int *data, int *log) {
    __shared__ int tile[64];
    tile[threadIdx.x] = data[threadIdx.x];  // race: optional
    if (log) __syncthreads();
    data[threadIdx.x] = tile[63 - threadIdx.x];  // race: optional
}

__device__ __noinline__ int depth(const int *tile, int at) { return at < 2 ? 1 : depth(tile, tile[at] - 2) + depth(tile, at - 1); }

__global__ void recursive(int *data) {
    __shared__ int tile[64];
    tile[data[threadIdx.x] % 64] = threadIdx.x;
    __syncthreads();
    data[threadIdx.x] = depth(tile, threadIdx.x % 4);
}

__global__ void hangs(int *data) {
    while (*(volatile int *)data) {}
}

__global__ void asserts(int *data) { assert(data[threadIdx.x] != 7); }

__device__ int twice(int x) { return 2 * x; }
__device__ int thrice(int x) { return 3 * x; }
__device__ int (*table[2])(int) = {twice, thrice};

__global__ void pointers(int *data) {
    __shared__ int tile[64];
    tile[data[threadIdx.x] % 64] = table[threadIdx.x % 2](threadIdx.x);
    __syncthreads();
    data[threadIdx.x] = tile[threadIdx.x];
}

// Its name begins as those of rustc's constants do. The kernel races once the host has set it.
__device__ int alloc_shift = 64;

__global__ void shifted(int *data) {
    __shared__ int tile[128];
    tile[threadIdx.x] = data[threadIdx.x];  // race: shifted
    data[threadIdx.x] = tile[(threadIdx.x + alloc_shift) % 128];  // race: shifted
}

static int *fresh() {
    int host[64], *data;
    for (int i = 0; i < 64; i++) host[i] = (i + 1) % 64;
    CHECK(cudaMalloc(&data, sizeof host));
    CHECK(cudaMemcpy(data, host, sizeof host, cudaMemcpyHostToDevice));
    return data;
}

// Changes the first of two nodes, before and after an update of the whole graph.
static void update_graph() {
    int *data = fresh();
    void *arguments[] = {&data};
    cudaKernelNodeParams first = {(void *)safe, 1, 64, 0, arguments}, second = first;
    second.func = (void *)pointers;
    cudaGraph_t graph;
    cudaGraphNode_t a, b;
    cudaGraphExec_t executable;
    cudaGraphExecUpdateResultInfo result;
    CHECK(cudaGraphCreate(&graph, 0));
    CHECK(cudaGraphAddKernelNode(&a, graph, nullptr, 0, &first));
    CHECK(cudaGraphAddKernelNode(&b, graph, &a, 1, &second));
    CHECK(cudaGraphInstantiate(&executable, graph, 0));
    CHECK(cudaGraphExecKernelNodeSetParams(executable, a, &first));
    CHECK(cudaGraphExecUpdate(executable, graph, &result));
    CHECK(cudaGraphExecKernelNodeSetParams(executable, a, &first));
    CHECK(cudaGraphLaunch(executable, 0));
}

// Destroys a graph whose kernel races, and whose launch cannot start until that call has returned.
static void destroy_graph() {
    static volatile bool is_destroyed;
    int *data = fresh(), *log = nullptr;
    void *arguments[] = {&data, &log};
    cudaKernelNodeParams kernel = {(void *)optional, 1, 64, 0, arguments};
    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaGraphExec_t executable;
    CHECK(cudaGraphCreate(&graph, 0));
    CHECK(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &kernel));
    CHECK(cudaGraphInstantiate(&executable, graph, 0));
    alarm(30);
    CHECK(cudaLaunchHostFunc(0, [](void *) { while (!is_destroyed) usleep(100); }, nullptr));
    CHECK(cudaGraphLaunch(executable, 0));
    CHECK(cudaGraphExecDestroy(executable));
    is_destroyed = true;
}

// Returns as another thread is about to launch a kernel that races.
static void launch_on_a_thread() {
    static int *volatile data;
    pthread_t thread;
    auto launch = [](void *) -> void * {
        optional<<<1, 64>>>(data = fresh(), nullptr);
        return nullptr;
    };
    CHECK(pthread_create(&thread, nullptr, launch, nullptr));
    while (!data) usleep(50);
}

static void step(const char *word) {
    auto is = [word](const char *name) { return !strcmp(word, name); };
    int value = 7;
    if (is("safe")) safe<<<1, 64>>>(fresh());
    if (is("racy")) {
        CHECK(cudaMemcpyToSymbol(bias, &value, sizeof value));
        racy<<<1, 64>>>({fresh(), 0.1f, -3}, -2.5);
    }
    if (is("stray")) stray<<<1, 64>>>(fresh());
    if (is("given")) optional<<<1, 64>>>(fresh(), fresh());
    if (is("null")) optional<<<1, 64>>>(fresh(), nullptr);
    // More shapes than there are stations, with one that races in the middle.
    for (int i = 0; is("shapes") && i < 140; i++) optional<<<dim3(1, 1 + i % 2), 64, 4 * (i / 2)>>>(fresh(), i == 5 ? nullptr : fresh());
    if (is("recursive")) recursive<<<1, 64>>>(fresh());
    if (is("stack")) {
        size_t bytes;
        CHECK(cudaDeviceGetLimit(&bytes, cudaLimitStackSize));
        printf("stack: %zu\n", bytes);
    }
    if (is("hangs")) hangs<<<1, 64>>>(fresh());
    if (is("asserts")) asserts<<<1, 64>>>(fresh());
    if (is("pointers")) {
        int *data = fresh();
        pointers<<<1, 64>>>(data);
        CHECK(cudaMemcpy(&value, data + 4, sizeof value, cudaMemcpyDeviceToHost));
        say("pointers", value == 9);
    }
    if (is("shifted")) {
        CHECK(cudaMemcpyToSymbol(alloc_shift, &value, sizeof value));
        shifted<<<1, 64>>>(fresh());
    }
    if (is("update")) update_graph();
    if (is("destroy")) destroy_graph();
    if (is("thread")) launch_on_a_thread();
    if (is("nap")) usleep(500);
    if (is("cooperative")) {
        int *data = fresh();
        void *arguments[] = {&data};
        cudaLaunchCooperativeKernel((void *)safe, 132, 1024, arguments);
    }
    if (is("wide")) shifted<<<1, 2048>>>(fresh());
    if (is("greedy")) shifted<<<1, 64, 100000>>>(fresh());
    if (is("sync")) printf("sync: %s\n", cudaGetErrorName(cudaDeviceSynchronize()));
    if (is("reset")) CHECK(cudaDeviceReset());
    if (is("ipc")) {
        cudaIpcMemHandle_t handle = {};
        void *memory;
        printf("ipc: %s\n", cudaGetErrorName(cudaIpcOpenMemHandle(&memory, handle, 1)));
    }
    if (is("late")) atexit([] { step("racy"); });
    if (is("fork") && fork() != 0) exit(wait(&value) < 0);
    fflush(stdout);
    if (is("_exit")) _exit(0);
    if (is("alarm")) signal(SIGALRM, [](int) { _exit(0); }), raise(SIGALRM);
    if (is("segv")) signal(SIGSEGV, [](int) { exit(0); }), raise(SIGSEGV);
    if (is("abort")) abort();
    if (is("kill")) raise(SIGKILL);
    if (is("fail")) exit(42);
    if (is("pause")) pause();
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) step(argv[i]);
}
