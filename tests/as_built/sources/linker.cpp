// Links the files that are named with the driver's linker, and runs the kernel `exchange` of
// `linked_main.cu`, whose mangled name comes first. It races if RACY is set in the environment.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda.h>

#define CHECK(call) if (CUresult error = call) return printf("%s: %d\n", #call, error), 9

int main(int argc, char **argv) {
  CUcontext context;
  CUlinkState link;
  CUmodule module;
  CUfunction kernel;
  CUdeviceptr data;
  void *image;
  size_t size;
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, 0));
  CHECK(cuCtxSetCurrent(context));
  CHECK(cuLinkCreate(0, nullptr, nullptr, &link));
  for (int i = 2; i < argc; i++) {
    CUjitInputType kind = strstr(argv[i], "ptx") ? CU_JIT_INPUT_PTX : CU_JIT_INPUT_OBJECT;
    CHECK(cuLinkAddFile(link, kind, argv[i], 0, nullptr, nullptr));
  }
  CHECK(cuLinkComplete(link, &image, &size));
  void *copy = memcpy(malloc(size), image, size);
  CHECK(cuLinkDestroy(link));
  CHECK(cuModuleLoadData(&module, copy));
  CHECK(cuModuleGetFunction(&kernel, module, argv[1]));
  CHECK(cuMemAlloc(&data, 256));
  bool is_racy = getenv("RACY");
  void *arguments[] = {&data, &is_racy};
  CHECK(cuLaunchKernel(kernel, 1, 1, 1, 64, 1, 1, 256, nullptr, arguments, nullptr));
  int first;
  CHECK(cuMemcpyDtoH(&first, data, sizeof first));
  puts(is_racy || first == 163 * 2 - 7 ? "ok" : "wrong");
}
