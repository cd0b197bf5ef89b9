// flags: -arch=sm_90
// racy: race
// A graph of every plain kind of node is read back, changed, cloned and updated. The faulty kernel
// is put in the executable only after it has been made.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#define EXPECT(c) ((c) ? 0 : (printf("wrong at line %d\n", __LINE__), exit(1), 0))
#define OK(call) EXPECT((call) == 0)

__device__ int table[64];

__global__ void add(int *data, int amount) { data[threadIdx.x] += amount + table[threadIdx.x]; }

__global__ void reverse(int *data, int) {
  __shared__ int tile[64];
  tile[threadIdx.x] = data[threadIdx.x]; // A
#ifndef RACY
  __syncthreads();
#endif
  data[threadIdx.x] = tile[63 - threadIdx.x]; // B
}

void count(void *counter) { ++*(int *)counter; }

int main() {
  const size_t bytes = 64 * sizeof(int);
  int *data, *ramp, *out, amount = 100, calls = 0, other_calls = 0, destroyed = 0;
  cudaEvent_t start, end;
  OK(cudaMalloc(&data, bytes) || cudaMallocHost(&ramp, bytes) || cudaMallocHost(&out, bytes));
  OK(cudaEventCreate(&start) || cudaEventCreate(&end));
  for (int i = 0; i < 64; i++) ramp[i] = i;

  cudaGraph_t graph, child;
  cudaGraphNode_t record, fill, upload, join, kernel, download, nested, call, wait, spare;
  cudaMemsetParams ones = {data, 0, 1, 4, 64, 1};
  void *arguments[] = {&data, &amount};
  cudaGraphNodeParams launch = {cudaGraphNodeTypeKernel};
  launch.kernel.func = (void *)add, launch.kernel.gridDim = 1, launch.kernel.blockDim = 64, launch.kernel.kernelParams = arguments;
  cudaHostNodeParams counting = {count, &calls};
  OK(cudaGraphCreate(&graph, 0) || cudaGraphCreate(&child, 0));
  // The copy is added first, and ordered only later.
  OK(cudaGraphAddMemcpyNode1D(&download, graph, nullptr, 0, out, data, bytes, cudaMemcpyDeviceToHost));
  OK(cudaGraphAddEventRecordNode(&record, graph, nullptr, 0, start));
  OK(cudaGraphAddMemsetNode(&fill, graph, &record, 1, &ones));
  OK(cudaGraphAddMemcpyNodeToSymbol(&upload, graph, &record, 1, table, ramp, bytes, 0, cudaMemcpyHostToDevice));
  cudaGraphNode_t both[] = {fill, upload};
  OK(cudaGraphAddEmptyNode(&join, graph, both, 2));
  OK(cudaGraphAddNode(&kernel, graph, &join, nullptr, 1, &launch));
  OK(cudaGraphAddDependencies(graph, &kernel, &download, nullptr, 1));
  EXPECT(cudaGraphAddDependencies(graph, &kernel, &download, nullptr, 1) == cudaErrorInvalidValue);
  OK(cudaGraphAddHostNode(&call, child, nullptr, 0, &counting));
  OK(cudaGraphAddChildGraphNode(&nested, graph, &download, 1, child));
  OK(cudaGraphAddEventWaitNode(&wait, graph, &nested, 1, start));
  EXPECT(cudaGraphAddEmptyNode(&spare, graph, &call, 1) == cudaErrorInvalidValue);
  OK(cudaGraphAddEmptyNode(&spare, graph, &wait, 1) || cudaGraphDestroyNode(spare));

  size_t n;
  cudaGraphNode_t from[9], to[9];
  EXPECT(!cudaGraphGetNodes(graph, nullptr, &n) && n == 8);
  EXPECT(!cudaGraphGetEdges(graph, from, to, nullptr, &(n = 9)) && n == 8 && from[0] == kernel && to[0] == download && !to[8]);
  EXPECT(!cudaGraphGetRootNodes(graph, from, &(n = 9)) && n == 1 && from[0] == record);
  EXPECT(!cudaGraphNodeGetDependentNodes(record, to, nullptr, &(n = 9)) && n == 2 && to[1] == upload);
  cudaKernelNodeParams params;
  cudaMemcpy3DParms copy;
  cudaMemsetParams filling;
  cudaEvent_t event;
  cudaGraphNodeType type;
  EXPECT(!cudaGraphKernelNodeGetParams(kernel, &params) && params.func == add && *(int *)params.kernelParams[1] == 100);
  EXPECT(!cudaGraphMemcpyNodeGetParams(download, &copy) && copy.dstPtr.ptr == out && copy.extent.width == bytes);
  EXPECT(!cudaGraphMemsetNodeGetParams(fill, &filling) && filling.value == 1 && filling.width == 64 && filling.elementSize == 4);
  EXPECT(!cudaGraphEventWaitNodeGetEvent(wait, &event) && event == start);
  EXPECT(!cudaGraphNodeGetType(record, &type) && type == cudaGraphNodeTypeEventRecord);
  EXPECT(cudaGraphMemsetNodeGetParams(kernel, &filling) == cudaErrorInvalidValue);
  cudaLaunchAttributeValue priority = {};
  priority.priority = -1;
  OK(cudaGraphKernelNodeSetAttribute(kernel, cudaLaunchAttributePriority, &priority));
  EXPECT(!cudaGraphKernelNodeGetAttribute(kernel, cudaLaunchAttributePriority, &(priority = {})) && priority.priority == -1);

  cudaUserObject_t object;
  OK(cudaUserObjectCreate(&object, &destroyed, count, 1, cudaUserObjectNoDestructorSync));
  OK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
  cudaGraphExec_t ready;
  OK(cudaGraphInstantiate(&ready, graph));
  auto gives = [&](int first, int step) {
    OK(cudaGraphLaunch(ready, 0) || cudaDeviceSynchronize());
    for (int i = 0; i < 64; i++) if (out[i] != first + step * i) return false;
    return true;
  };
  EXPECT(gives(101, 1) && calls == 1);
  float milliseconds;
  OK(cudaEventRecord(end) || cudaEventSynchronize(end) || cudaEventElapsedTime(&milliseconds, start, end));

  OK(cudaGraphNodeSetEnabled(ready, kernel, 0));
  EXPECT(gives(1, 0));
  OK(cudaGraphNodeSetEnabled(ready, kernel, 1) || cudaGraphNodeSetEnabled(ready, fill, 0));
  EXPECT(gives(101, 1) && gives(201, 2));
  filling.value = 7, counting.userData = &other_calls;
  OK(cudaGraphNodeSetEnabled(ready, fill, 1) || cudaGraphExecMemsetNodeSetParams(ready, fill, &filling));
  OK(cudaGraphHostNodeSetParams(call, &counting) || cudaGraphExecChildGraphNodeSetParams(ready, nested, child));
  EXPECT(gives(107, 1) && calls == 4 && other_calls == 1);
  OK(cudaGraphExecMemcpyNodeSetParamsFromSymbol(ready, download, out, table, bytes, 0, cudaMemcpyDeviceToHost));
  EXPECT(gives(0, 1));

  cudaGraph_t clone;
  cudaGraphNode_t twin;
  cudaGraphExecUpdateResultInfo info;
  amount = 200;
  OK(cudaGraphClone(&clone, graph) || cudaGraphNodeFindInClone(&twin, kernel, clone) || cudaGraphNodeSetParams(twin, &launch));
  OK(cudaGraphExecUpdate(ready, clone, &info));
  EXPECT(gives(201, 1));
  launch.kernel.func = (void *)reverse;
  OK(cudaGraphExecNodeSetParams(ready, kernel, &launch) || cudaGraphNodeSetEnabled(ready, fill, 0));
  EXPECT(gives(264, -1));
  EXPECT(cudaGraphExecUpdate(ready, child, &info) && info.result == cudaGraphExecUpdateErrorTopologyChanged);

  // An edge that lets a kernel start early is not reported without its data.
  cudaGraphEdgeData early = {cudaGraphKernelNodePortProgrammatic, 0, cudaGraphDependencyTypeProgrammatic}, seen;
  OK(cudaGraphAddNode(&spare, clone, &twin, &early, 1, &launch));
  EXPECT(cudaGraphNodeGetDependencies(spare, from, nullptr, &(n = 1)) == cudaErrorLossyQuery);
  EXPECT(!cudaGraphNodeGetDependencies(spare, from, &seen, &(n = 1)) && seen.type == early.type);
  OK(cudaGraphRemoveDependencies(clone, &twin, &spare, &early, 1));

  char path[64], text[4096] = {};
  FILE *file = tmpfile();
  snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
  OK(cudaGraphDebugDotPrint(graph, path, 0));
  EXPECT(fread(text, 1, sizeof text - 1, file) && strstr(text, "digraph") && strstr(text, "_Z3addPii") && strstr(text, "HOST"));

  OK(cudaGraphDestroy(graph) || cudaGraphDestroy(clone) || cudaDeviceSynchronize());
  EXPECT(destroyed == 0);
  OK(cudaGraphExecDestroy(ready) || cudaDeviceSynchronize());
  EXPECT(destroyed == 1);
  puts("ok");
}
