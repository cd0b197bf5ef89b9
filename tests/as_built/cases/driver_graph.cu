// flags: -arch=compute_90 -lcuda
// racy: race
// The driver's own forms of nodes: an allocation, a fill, a switch with a kernel, a copy and a write.
#include <cstdio>
#include <cstdlib>
#include <cuda.h>

#define EXPECT(c) ((c) ? 0 : (printf("wrong at line %d\n", __LINE__), exit(1), 0))
#define OK(call) EXPECT((call) == 0)

__global__ void sum_pairs(int *data) {
  __shared__ int tile[64];
  tile[threadIdx.x] = data[threadIdx.x] + threadIdx.x; // A
#ifndef RACY
  __syncthreads();
#endif
  data[threadIdx.x] += tile[threadIdx.x ^ 32]; // B
}

int main() {
  int *out;
  CUcontext context;
  CUgraph graph;
  CUgraphExec ready;
  CUgraphNode last, node;
  CUgraphConditionalHandle condition;
  OK(cudaHostAlloc(&out, 65 * sizeof(int), cudaHostAllocMapped) || cuCtxGetCurrent(&context) || cuGraphCreate(&graph, 0));
  auto append = [&](CUgraphNodeParams &params) {
    CUgraphNode before = last;
    OK(cuGraphAddNode(&last, graph, &before, nullptr, 1, &params));
  };

  CUDA_MEM_ALLOC_NODE_PARAMS memory = {{CU_MEM_ALLOCATION_TYPE_PINNED}};
  memory.poolProps.location.type = CU_MEM_LOCATION_TYPE_DEVICE, memory.bytesize = 256;
  OK(cuGraphAddMemAllocNode(&last, graph, nullptr, 0, &memory));
  CUgraphNodeParams fill = {CU_GRAPH_NODE_TYPE_MEMSET}, choice = {CU_GRAPH_NODE_TYPE_CONDITIONAL}, copy = {CU_GRAPH_NODE_TYPE_MEMCPY},
                    release = {CU_GRAPH_NODE_TYPE_MEM_FREE}, write = {CU_GRAPH_NODE_TYPE_BATCH_MEM_OP};
  fill.memset = {memory.dptr, 0, 5, 4, 64, 1, context};
  append(fill);
  OK(cuGraphConditionalHandleCreate(&condition, graph, context, 2, CU_GRAPH_COND_ASSIGN_DEFAULT));
  choice.conditional = {condition, CU_GRAPH_COND_TYPE_SWITCH, 3, nullptr, context};
  append(choice);
  void *arguments[] = {&memory.dptr};
  CUDA_KERNEL_NODE_PARAMS launch = {nullptr, 1, 1, 1, 64, 1, 1, 0, arguments};
  OK(cudaGetFuncBySymbol(&launch.func, (void *)sum_pairs));
  OK(cuGraphAddKernelNode(&node, choice.conditional.phGraph_out[2], nullptr, 0, &launch));
  CUDA_MEMCPY3D &rows = copy.memcpy.copyParams;
  copy.memcpy.copyCtx = context;
  rows.srcMemoryType = CU_MEMORYTYPE_DEVICE, rows.srcDevice = memory.dptr, rows.dstMemoryType = CU_MEMORYTYPE_HOST, rows.dstHost = out;
  rows.WidthInBytes = rows.srcPitch = rows.dstPitch = 64, rows.Height = rows.srcHeight = rows.dstHeight = 2, rows.Depth = 2;
  append(copy);
  release.free.dptr = memory.dptr;
  append(release);
  CUstreamBatchMemOpParams done = {};
  done.writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, (CUdeviceptr)(out + 64), {42}};
  write.memOp = {context, 1, &done};
  append(write);

  OK(cuGraphInstantiate(&ready, graph, 0) || cuGraphLaunch(ready, 0) || cuGraphLaunch(ready, 0) || cuCtxSynchronize());
  for (int i = 0; i < 64; i++) EXPECT(out[i] == 10 + (i ^ 32));
  EXPECT(out[64] == 42);
  OK(cuGraphExecDestroy(ready) || cuGraphDestroy(graph));
  puts("ok");
}
