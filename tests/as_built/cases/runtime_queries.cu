// flags: -arch=sm_90
// What programs set and ask about streams, managed memory, kernels, libraries and peers.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#define EXPECT(c) ((c) ? 0 : (printf("wrong at line %d\n", __LINE__), exit(1), 0))
#define OK(call) EXPECT((call) == 0)

__global__ void store(char, int *place) { *place = 5; }

const char *PTX = ".version 8.0\n.target sm_75\n.address_size 64\n.global .u32 answer;\n"
                  ".entry first() { st.global.u32 [answer], 42; ret; }\n.entry second() { ret; }";

int of_range(cudaMemRangeAttribute which, const char *start, size_t bytes) {
  int value;
  OK(cudaMemRangeGetAttribute(&value, sizeof value, which, start, bytes));
  return value;
}

int main() {
  int least, greatest, value;
  cudaStream_t stream, other;
  OK(cudaDeviceGetStreamPriorityRange(&least, &greatest) || cudaStreamCreate(&other));
  OK(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, -100));
  EXPECT(greatest < least && !cudaStreamGetPriority(stream, &value) && value == greatest);
  cudaLaunchAttributeValue window = {};
  window.accessPolicyWindow.num_bytes = 4096;
  OK(cudaStreamSetAttribute(stream, cudaLaunchAttributeAccessPolicyWindow, &window) || cudaStreamCopyAttributes(other, stream));
  OK(cudaStreamGetAttribute(other, cudaLaunchAttributeAccessPolicyWindow, &(window = {})) || cudaCtxResetPersistingL2Cache());
  EXPECT(window.accessPolicyWindow.num_bytes == 4096);
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  EXPECT(!cudaThreadExchangeStreamCaptureMode(&mode) && mode == cudaStreamCaptureModeGlobal);

  const size_t part = 1 << 16;
  char *managed;
  cudaMemLocation card = {cudaMemLocationTypeDevice, 0}, host = {cudaMemLocationTypeHost};
  OK(cudaMallocManaged(&managed, 3 * part) || cudaMemAdvise(managed, 3 * part, cudaMemAdviseSetReadMostly, card));
  OK(cudaMemAdvise(managed + part, part, cudaMemAdviseUnsetReadMostly, card));
  EXPECT(of_range(cudaMemRangeAttributeReadMostly, managed + 2 * part, part) && !of_range(cudaMemRangeAttributeReadMostly, managed, 2 * part));
  OK(cudaMemPrefetchAsync(managed, part, host, 0, stream) || cudaMemPrefetchAsync(managed + part, part, card, 0, stream));
  EXPECT(of_range(cudaMemRangeAttributeLastPrefetchLocation, managed, part) == cudaCpuDeviceId);
  EXPECT(of_range(cudaMemRangeAttributeLastPrefetchLocation, managed, 2 * part) == cudaInvalidDeviceId);

  int *pinned, *data;
  unsigned flags;
  OK(cudaHostAlloc(&pinned, 8, cudaHostAllocMapped) || cudaMalloc(&data, 8));
  EXPECT(!cudaHostGetFlags(&flags, pinned) && flags & cudaHostAllocMapped);
  store<<<1, 1, 0, stream>>>(0, data);
  OK(cudaMemcpyPeerAsync(data + 1, 0, data, 0, 4, stream));
  void *to[] = {pinned, pinned + 1};
  const void *from[] = {data + 1, data};
  size_t sizes[] = {4, 4}, start = 0, offset, size;
  cudaMemcpyAttributes in_order = {cudaMemcpySrcAccessOrderStream};
  OK(cudaMemcpyBatchAsync(to, from, sizes, 2, &in_order, &start, 1, stream) || cudaStreamSynchronize(stream));
  EXPECT(pinned[0] == 5 && pinned[1] == 5);
  EXPECT(cudaDeviceEnablePeerAccess(0, 0) == cudaErrorInvalidDevice && cudaMemcpyPeer(data, 1, data, 0, 4) == cudaErrorInvalidDevice);

  const char *name;
  char bus[32];
  EXPECT(!cudaFuncGetName(&name, (void *)store) && !strcmp(name, "_Z5storecPi"));
  EXPECT(!cudaFuncGetParamInfo((void *)store, 1, &offset, &size) && offset == 8 && size == 8);
  OK(cudaOccupancyAvailableDynamicSMemPerBlock(&size, store, 8, 64));
  EXPECT(!cudaOccupancyMaxActiveBlocksPerMultiprocessor(&value, store, 64, size) && value == 8);
  EXPECT(!cudaOccupancyMaxActiveBlocksPerMultiprocessor(&value, store, 64, size + 1) && value < 8);
  cudaLaunchAttribute pairs = {cudaLaunchAttributeClusterDimension};
  pairs.val.clusterDim = {2, 1, 1};
  cudaLaunchConfig_t config = {64, 64, 0, stream, &pairs, 1};
  EXPECT(!cudaOccupancyMaxPotentialClusterSize(&value, store, &config) && value == 8);
  EXPECT(!cudaOccupancyMaxActiveClusters(&value, store, &config) && value > 0);
  EXPECT(!cudaDeviceGetPCIBusId(bus, sizeof bus, 0) && !cudaDeviceGetByPCIBusId(&(value = 1), bus) && value == 0);

  cudaLibrary_t library;
  cudaKernel_t kernels[2], first;
  void *answer;
  OK(cudaLibraryLoadData(&library, PTX, nullptr, nullptr, 0, nullptr, nullptr, 0) || cudaLibraryGetKernel(&first, library, "first"));
  EXPECT(!cudaLibraryGetKernelCount(&flags, library) && flags == 2);
  EXPECT(!cudaLibraryEnumerateKernels(kernels, 2, library) && (kernels[0] == first || kernels[1] == first));
  OK(cudaKernelSetAttributeForDevice(first, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000, 0));
  OK(cudaLaunchKernel((void *)first, 1, 1, nullptr, 60000) || cudaLibraryGetGlobal(&answer, &size, library, "answer"));
  EXPECT(!cudaMemcpy(&value, answer, size, cudaMemcpyDeviceToHost) && value == 42);
  OK(cudaLibraryUnload(library));
  puts("ok");
}
