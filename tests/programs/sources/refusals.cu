// After one good launch, makes the launch that its argument names, which does not run.
#include <cstdio>
#include <cstring>
#include <sys/wait.h>
#include <unistd.h>

__global__ void good() {}
__global__ void refused() {}

int main(int, char **argv) {
    auto is = [argv](const char *name) { return !strcmp(argv[1], name); };
    good<<<1, 32>>>();
    cudaDeviceSynchronize();
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    if (is("empty")) refused<<<0, 32>>>();
    if (is("stream")) cudaStreamDestroy(stream), refused<<<1, 32, 0, stream>>>();
    if (is("function")) cudaLaunchKernel((void *)puts, 1, 32, nullptr);
    if (is("captured")) {
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
        refused<<<1, 32, 100000, stream>>>();
    }
    if (is("node")) {
        cudaGraph_t graph;
        cudaGraphNode_t node;
        cudaKernelNodeParams kernel = {(void *)refused, 1, 32, 100000};
        cudaGraphCreate(&graph, 0);
        cudaGraphAddKernelNode(&node, graph, nullptr, 0, &kernel);
    }
    if (is("graph")) cudaGraphLaunch(nullptr, stream);
    if (is("forked")) {
        if (fork() == 0) refused<<<1, 32>>>(), _exit(0);
        wait(nullptr);
    }
}
