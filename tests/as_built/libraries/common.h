// What the programs that use cuBLAS and cuRAND share.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cuda_runtime.h>
#include <vector>

#define EXPECT(...) \
  ((__VA_ARGS__) ? (void)0 : (printf("line %d: %s\n", __LINE__, #__VA_ARGS__), exit(2)))
#define OK(...) EXPECT((__VA_ARGS__) == 0)

// A copy on the card.
template <class T> T *put(const std::vector<T> &values) {
  T *copy;
  OK(cudaMalloc(&copy, values.size() * sizeof(T)));
  OK(cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyDefault));
  return copy;
}

template <class T> std::vector<T> get(const T *values, size_t count) {
  std::vector<T> copy(count);
  OK(cudaMemcpy(copy.data(), values, count * sizeof(T), cudaMemcpyDefault));
  return copy;
}

__global__ void twice(float *values) { values[threadIdx.x] *= 2; }
