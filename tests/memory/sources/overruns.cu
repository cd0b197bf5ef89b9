// Each form, named by the first argument, uses the index that the second gives. Up to 7 it is in
// bounds. A line that ends in `// access: FORM` is the one that may overrun.
#include <cstdlib>
#include <string>

__device__ int before[8], counts[8], after[8];
__constant__ int low[8], weights[8], high[8];

__device__ __noinline__ void put(int *array, int index) {
  array[index] = 1; // access: callee
}

__global__ void variable(int *out, int i) {
  counts[i] = before[i % 8] + after[i % 8]; // access: variable
}

__global__ void constant(int *out, int i) {
  *out = low[i % 8] + weights[i] + high[i % 8]; // access: constant
}

__global__ void stack(int *out, int i) {
  int first[8] = {}, second[8] = {}, third[8] = {};
  first[i % 8] = third[i % 8] = 2;
  second[i] = 1; // access: stack
  *out = first[*out] + second[*out] + third[*out];
}

__global__ void callee(int *out, int i) {
  int first[8] = {}, second[8] = {}, third[8] = {};
  put(first, 0), put(second, i), put(third, 0);
  for (int *at = second; at != second + 8; at++) *out += *at + first[0] + third[0];
}

__global__ void heap(int *out, int i) {
  int *volatile first = (int *)malloc(8 * sizeof(int)), *volatile second = (int *)malloc(8 * sizeof(int));
  first[i] = 1; // access: heap
  free(first), free(second);
}

__global__ void freed(int *out, int i) {
  int *volatile first = (int *)malloc(8 * sizeof(int));
  if (i > 7) free(first);
  int *volatile second = (int *)malloc(8 * sizeof(int));
  second[0] = first[1] = 1; // access: freed
}

__global__ void store(int *array, int i) {
  array[i] = 1; // access: managed pinned page underrun stale stale_managed stale_pooled
}

// Memory of the host's choosing, between two neighbours. The stale forms free it and allocate again.
int *allocate(const std::string &form, int &i) {
  auto one = [&] {
    int *array;
    if (form == "pinned") cudaMallocHost(&array, 32);
    else if (form == "stale") cudaMalloc(&array, 32);
    else if (form == "stale_pooled") cudaMallocAsync(&array, 32, 0);
    else cudaMallocManaged(&array, form == "page" ? 4096 : 32);
    return array;
  };
  int *array = (one(), one());
  if (form.find("stale") == 0 && i > 7) {
    form == "stale_pooled" ? cudaFreeAsync(array, 0) : cudaFree(array);
    i = 1;
  }
  one();
  i = form == "page" ? i + 1016 : form == "underrun" ? 7 - i : i;
  return array;
}

int main(int, char **argv) {
  std::string form = argv[1];
  int *out;
  cudaMalloc(&out, sizeof(int));
  cudaMemset(out, 0, sizeof(int));
  auto kernel = form == "variable" ? variable : form == "constant" ? constant : form == "stack" ? stack
              : form == "callee" ? callee : form == "heap" ? heap : form == "freed" ? freed : store;
  int i = atoi(argv[2]);
  if (kernel == store) out = allocate(form, i);
  kernel<<<1, 1>>>(out, i);
  return cudaDeviceSynchronize() != cudaSuccess;
}
