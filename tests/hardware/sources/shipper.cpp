// A library that holds `shipped.fatbin`, and a program that calls it. Each argument names a kernel
// to launch, or a way to load or launch the kernels after it: `unpacked`, `dynamic` or `graph`.
#include <cstdio>
#include <cstdlib>
#include <cstring>

int launch_all(char **steps);

#ifndef LIBRARY
int main(int, char **argv) { return launch_all(argv + 1); }
#else
#include <cuda.h>

asm(".section .rodata\n.balign 8\nfatbin: .incbin \"shipped.fatbin\"\nfatbin_end:\n.text");
extern "C" __attribute__((visibility("hidden"))) const char fatbin[], fatbin_end[];

#define CHECK(call) if (CUresult error = call) return printf("%s: %d\n", #call, error), 9

int launch_all(char **steps) {
  CUcontext context;
  CUdeviceptr data;
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, 0));
  CHECK(cuCtxSetCurrent(context));
  CHECK(cuMemAlloc(&data, 256));
  const void *image = fatbin;
  void *arguments[] = {&data};
  CUDA_KERNEL_NODE_PARAMS launch = {nullptr, 1, 1, 1, 64, 1, 1, 0, arguments};
  for (bool is_in_graph = false; *steps; steps++) {
    if (!strcmp(*steps, "unpacked")) {
      image = memcpy(malloc(fatbin_end - fatbin), fatbin, fatbin_end - fatbin);
    } else if (!strcmp(*steps, "dynamic")) {
      launch.sharedMemBytes = 16;
    } else if (!strcmp(*steps, "graph")) {
      is_in_graph = true;
    } else {
      CUmodule module;
      CUgraph graph;
      CUgraphNode node;
      CUgraphExec executable;
      int first;
      CHECK(cuModuleLoadData(&module, image));
      CHECK(cuModuleGetFunction(&launch.func, module, *steps));
      CHECK(cuMemsetD8(data, 0, 256));
      if (is_in_graph) {
        CHECK(cuGraphCreate(&graph, 0));
        CHECK(cuGraphAddKernelNode(&node, graph, nullptr, 0, &launch));
        CHECK(cuGraphInstantiate(&executable, graph, 0));
        CHECK(cuGraphLaunch(executable, nullptr));
      } else {
        CHECK(cuLaunchKernel(launch.func, 1, 1, 1, 64, 1, 1, launch.sharedMemBytes, nullptr, arguments, nullptr));
      }
      CHECK(cuMemcpyDtoH(&first, data, sizeof first));
      if (first != 63) return 9;
    }
  }
  return 0;
}
#endif
