// flags: -arch=sm_90
// racy: race
// Conditional nodes of each kind, which kernels steer. The faulty kernel is in a loop inside a branch.
#include <cstdio>
#include <cstdlib>

#define EXPECT(c) ((c) ? 0 : (printf("wrong at line %d\n", __LINE__), exit(1), 0))
#define OK(call) EXPECT((call) == 0)

__global__ void set(cudaGraphConditionalHandle condition, const int *value) { cudaGraphSetConditional(condition, *value); }
__global__ void put(int *place, int value) { *place = value; }

__global__ void rotate(int *data, int *left, cudaGraphConditionalHandle again) {
  __shared__ int tile[64];
  int t = threadIdx.x;
  tile[data[t]] = t; // A
#ifndef RACY
  __syncthreads();
#endif
  data[64 + t] += tile[(t + 33) % 64]; // B
  if (t == 0) cudaGraphSetConditional(again, --*left > 0);
}

cudaStream_t stream;

cudaGraph_t *branch(cudaGraph_t graph, cudaGraphNode_t *after, cudaGraphConditionalHandle condition,
                    cudaGraphConditionalNodeType type, unsigned bodies, cudaGraphNode_t *node) {
  cudaGraphNodeParams params = {cudaGraphNodeTypeConditional};
  params.conditional.handle = condition, params.conditional.type = type, params.conditional.size = bodies;
  OK(cudaGraphAddNode(node, graph, after, nullptr, after ? 1 : 0, &params));
  return params.conditional.phGraph_out;
}

template <class Work> void capture_into(cudaGraph_t body, Work work) {
  OK(cudaStreamBeginCaptureToGraph(stream, body, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
  work();
  OK(cudaStreamEndCapture(stream, nullptr));
}

// Launches a node of this kind for each value, and expects the body that `taken` gives, or none.
void choose(cudaGraphConditionalNodeType type, unsigned count, int *words, const int (&taken)[4]) {
  cudaGraph_t graph, same;
  cudaGraphConditionalHandle condition;
  const cudaGraphNode_t *last;
  cudaGraphNode_t node;
  cudaStreamCaptureStatus status;
  size_t lasts;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  OK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph));
  OK(cudaGraphConditionalHandleCreate(&condition, graph));
  set<<<1, 1, 0, stream>>>(condition, words);
  OK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph, &last, nullptr, &lasts));
  EXPECT(status == cudaStreamCaptureStatusActive && lasts == 1);
  cudaGraphNode_t setter = *last;
  cudaGraph_t *bodies = branch(graph, &setter, condition, type, count, &node);
  OK(cudaStreamUpdateCaptureDependencies(stream, &node, nullptr, 1, cudaStreamSetCaptureDependencies));
  OK(cudaMemcpyAsync(words + 2, words + 1, sizeof(int), cudaMemcpyDefault, stream));
  OK(cudaStreamEndCapture(stream, &same));
  EXPECT(same == graph && cudaGraphClone(&same, graph) == cudaErrorNotSupported);
  cudaGetLastError();
  for (int body = 0; body < count; body++) capture_into(bodies[body], [&] { put<<<1, 1, 0, stream>>>(words + 1, body); });
  cudaGraphExec_t ready;
  OK(cudaGraphInstantiate(&ready, graph));
  OK(cudaGraphDestroy(graph));
  for (int value = 0; value < 4; value++) {
    words[0] = value, words[1] = -1;
    OK(cudaGraphLaunch(ready, stream) || cudaStreamSynchronize(stream));
    EXPECT(words[2] == taken[value]);
  }
  OK(cudaGraphExecDestroy(ready));
}

int main() {
  int *words, *data;
  OK(cudaStreamCreate(&stream) || cudaMallocManaged(&words, 3 * sizeof(int)) || cudaMallocManaged(&data, 128 * sizeof(int)));
  choose(cudaGraphCondTypeIf, 1, words, {-1, 0, 0, 0});
  choose(cudaGraphCondTypeIf, 2, words, {1, 0, 0, 0});
  choose(cudaGraphCondTypeSwitch, 3, words, {0, 1, 2, -1});

  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaGraphExec_t ready;
  cudaGraphConditionalHandle always, again;
  OK(cudaGraphCreate(&graph, 0) || cudaGraphConditionalHandleCreate(&always, graph, 1, cudaGraphCondAssignDefault));
  cudaGraph_t inner = *branch(graph, nullptr, always, cudaGraphCondTypeIf, 1, &node);
  OK(cudaGraphConditionalHandleCreate(&again, inner, 1, cudaGraphCondAssignDefault));
  capture_into(*branch(inner, nullptr, again, cudaGraphCondTypeWhile, 1, &node),
               [&] { rotate<<<1, 64, 0, stream>>>(data, words, again); });
  OK(cudaGraphInstantiate(&ready, graph));
  for (int i = 0; i < 64; i++) data[i] = i, data[64 + i] = 0;
  for (int turns : {3, 2}) {
    *words = turns;
    OK(cudaGraphLaunch(ready, stream) || cudaStreamSynchronize(stream));
  }
  for (int i = 0; i < 64; i++) EXPECT(data[64 + i] == 5 * ((i + 33) % 64));
  puts("ok");
}
