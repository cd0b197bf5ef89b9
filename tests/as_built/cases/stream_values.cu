// flags: -arch=compute_90 -lcuda
// A stream waits for a value that the host, or a later call on another stream, has yet to write.
#include <cstdio>
#include <cstdlib>
#include <cuda.h>

#define EXPECT(c) ((c) ? 0 : (printf("wrong at line %d\n", __LINE__), exit(1), 0))
#define OK(call) EXPECT((call) == 0)

__global__ void append(int *number, int digit) { *number = *number * 10 + digit; }

int main() {
  int *number, *flags, *seen;
  cudaStream_t held, follower, other;
  cudaEvent_t event;
  OK(cudaMalloc(&number, 4) || cudaMemset(number, 0, 4) || cudaMallocHost(&seen, 4));
  OK(cudaHostAlloc(&flags, 16, cudaHostAllocMapped) || cudaEventCreate(&event));
  OK(cudaStreamCreate(&held) || cudaStreamCreate(&follower) || cudaStreamCreate(&other));
  CUdeviceptr flag = (CUdeviceptr)flags;
  flags[0] = flags[1] = flags[2] = flags[3] = *seen = 0;
  append<<<1, 1>>>(number, 0);

  OK(cuStreamWaitValue32(held, flag, 1, CU_STREAM_WAIT_VALUE_EQ));
  append<<<1, 1, 0, held>>>(number, 2);
  OK(cudaEventRecord(event, held) || cudaStreamWaitEvent(follower, event));
  append<<<1, 1, 0, follower>>>(number, 3);
  OK(cudaMemcpyAsync(seen, number, 4, cudaMemcpyDeviceToHost, follower));
  append<<<1, 1, 0, other>>>(number, 1);
  OK(cudaStreamSynchronize(other));
  EXPECT(cudaStreamQuery(follower) == cudaErrorNotReady && cudaEventQuery(event) == cudaErrorNotReady && *seen == 0);
  *(volatile int *)flags = 1;
  OK(cudaStreamSynchronize(follower));
  EXPECT(*seen == 123);

  OK(cuStreamWaitValue64(held, flag + 8, 1ull << 40, CU_STREAM_WAIT_VALUE_GEQ));
  append<<<1, 1, 0, held>>>(number, 5);
  append<<<1, 1, 0, other>>>(number, 4);
  CUstreamBatchMemOpParams writes[2] = {};
  writes[0].writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, flag + 4, {77}};
  writes[1].writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_64, flag + 8};
  writes[1].writeValue.value64 = 1ull << 41;
  OK(cuStreamBatchMemOp(other, 2, writes, 0));
  OK(cudaMemcpy(seen, number, 4, cudaMemcpyDeviceToHost));
  EXPECT(*seen == 12345 && flags[1] == 77);
  EXPECT(cuStreamWriteValue32(held, flag + 1, 0, 0) == CUDA_ERROR_INVALID_VALUE);
  puts("ok");
}
