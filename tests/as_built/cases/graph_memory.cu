// flags: -arch=sm_90
// The accounts of pools, and memory that graphs allocate: captured, added by hand, and outliving its graph.
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#define EXPECT(c) ((c) ? 0 : (printf("wrong at line %d\n", __LINE__), exit(1), 0))
#define OK(call) EXPECT((call) == 0)

__global__ void ramp(int *data) { data[threadIdx.x] = threadIdx.x; }

uint64_t of_pool(cudaMemPool_t pool, cudaMemPoolAttr which) {
  uint64_t value;
  OK(cudaMemPoolGetAttribute(pool, which, &value));
  return value;
}

uint64_t of_graphs(cudaGraphMemAttributeType which) {
  uint64_t value;
  OK(cudaDeviceGetGraphMemAttribute(0, which, &value));
  return value;
}

int main() {
  const size_t large = 32 << 20;
  int *a, *b, *out;
  cudaStream_t stream;
  cudaMemPool_t own, current;
  cudaMemPoolProps wanted = {cudaMemAllocationTypePinned};
  wanted.location.type = cudaMemLocationTypeDevice, wanted.maxSize = large;
  uint64_t all = UINT64_MAX, zero = 0;
  cudaMemAccessFlags access;
  OK(cudaStreamCreate(&stream) || cudaMallocHost(&out, 256) || cudaMemPoolCreate(&own, &wanted));
  OK(cudaMemPoolSetAttribute(own, cudaMemPoolAttrReleaseThreshold, &all) || cudaDeviceSetMemPool(0, own));
  OK(cudaMallocAsync(&a, large, stream));
  EXPECT(cudaMallocAsync(&b, large, stream) == cudaErrorMemoryAllocation && of_pool(own, cudaMemPoolAttrUsedMemCurrent) == large);
  OK(cudaFreeAsync(a, stream) || cudaStreamSynchronize(stream));
  EXPECT(!of_pool(own, cudaMemPoolAttrUsedMemCurrent) && of_pool(own, cudaMemPoolAttrReservedMemCurrent) == large);
  EXPECT(of_pool(own, cudaMemPoolAttrUsedMemHigh) == large);
  OK(cudaMemPoolTrimTo(own, 0) || cudaMemPoolSetAttribute(own, cudaMemPoolAttrUsedMemHigh, &zero));
  EXPECT(!of_pool(own, cudaMemPoolAttrReservedMemCurrent) && !of_pool(own, cudaMemPoolAttrUsedMemHigh));
  EXPECT(!cudaMemPoolGetAccess(&access, own, &wanted.location) && access == cudaMemAccessFlagsProtReadWrite);
  OK(cudaMemPoolDestroy(own) || cudaDeviceGetMemPool(&current, 0) || cudaDeviceGetDefaultMemPool(&own, 0));
  EXPECT(current == own && cudaMemPoolDestroy(own) == cudaErrorInvalidValue);

  cudaGraph_t graph;
  cudaGraphExec_t ready;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) || cudaMallocAsync(&a, 256, stream));
  ramp<<<1, 64, 0, stream>>>(a);
  OK(cudaMemcpyAsync(out, a, 256, cudaMemcpyDeviceToHost, stream) || cudaFreeAsync(a, stream));
  OK(cudaStreamEndCapture(stream, &graph) || cudaGraphInstantiate(&ready, graph) || cudaGraphDestroy(graph));
  for (int turn = 0; turn < 2; turn++) {
    out[63] = 0;
    OK(cudaGraphLaunch(ready, stream) || cudaStreamSynchronize(stream));
    EXPECT(out[63] == 63);
  }
  OK(cudaGraphExecDestroy(ready) || cudaDeviceGraphMemTrim(0));
  EXPECT(of_graphs(cudaGraphMemAttrUsedMemHigh) >= 256 && !of_graphs(cudaGraphMemAttrReservedMemCurrent));

  cudaGraphNode_t allocate, fill, release;
  cudaMemAllocNodeParams params = {wanted}, read;
  params.poolProps.maxSize = 0, params.bytesize = large;
  OK(cudaGraphCreate(&graph, 0) || cudaGraphAddMemAllocNode(&allocate, graph, nullptr, 0, &params));
  EXPECT(!cudaGraphMemAllocNodeGetParams(allocate, &read) && read.dptr == params.dptr && read.bytesize == large);
  cudaMemsetParams nines = {params.dptr, 0, 9, 4, 64, 1};
  OK(cudaGraphAddMemsetNode(&fill, graph, &allocate, 1, &nines));
  OK(cudaGraphInstantiateWithFlags(&ready, graph, cudaGraphInstantiateFlagAutoFreeOnLaunch));
  OK(cudaGraphLaunch(ready, stream) || cudaGraphLaunch(ready, stream));

  // Another graph frees it, and so does a plain call.
  cudaGraph_t freeing;
  cudaGraphExec_t ready_to_free;
  OK(cudaGraphCreate(&freeing, 0) || cudaGraphAddMemFreeNode(&release, freeing, nullptr, 0, params.dptr));
  EXPECT(!cudaGraphMemFreeNodeGetParams(release, &b) && b == params.dptr);
  OK(cudaGraphInstantiate(&ready_to_free, freeing) || cudaGraphLaunch(ready_to_free, stream) || cudaGraphLaunch(ready, stream));
  OK(cudaGraphExecDestroy(ready_to_free) || cudaGraphDestroy(freeing) || cudaGraphExecDestroy(ready) || cudaGraphDestroy(graph));
  EXPECT(!cudaMemcpy(out, b, 256, cudaMemcpyDeviceToHost) && out[63] == 9);
  size_t before, after, total;
  OK(cudaMemGetInfo(&before, &total) || cudaFree(b) || cudaDeviceGraphMemTrim(0) || cudaMemGetInfo(&after, &total));
  EXPECT(after >= before + large && cudaFree(b) == cudaErrorInvalidValue);
  puts("ok");
}
