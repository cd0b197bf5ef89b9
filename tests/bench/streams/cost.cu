// What the check of streams costs. Run each word under `--check shared` and `--check shared,streams`.
#include <cstdlib>
#include <cstring>
#include <initializer_list>

constexpr int N = 1 << 24, SIDE = 384;

__global__ void add(const int *a, const int *b, int *c) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  c[i] = a[i] + b[i];
}

__global__ void gather(const int *a, int *c) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  c[i] = a[i * 2654435761u % N];
}

__global__ void product(const int *a, const int *b, int *c) {
  __shared__ int left[16][16], right[16][16];
  int x = threadIdx.x, y = threadIdx.y, sum = 0;
  int row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
  for (int k = 0; k < SIDE; k += 16) {
    left[y][x] = a[row * SIDE + k + x];
    right[y][x] = b[(k + y) * SIDE + column];
    __syncthreads();
    for (int j = 0; j < 16; j++) sum += left[y][j] * right[j][x];
    __syncthreads();
  }
  c[row * SIDE + column] = sum;
}

int main(int count, char **words) {
  auto is = [&](const char *word) { return !strcmp(words[1], word); };
  int rounds = count > 2 ? atoi(words[2]) : 4, *a, *b, *c;
  size_t bytes = sizeof(int) * (is("launches") ? 32 : N);
  for (int **buffer : {&a, &b, &c}) {
    cudaMalloc(buffer, bytes);
    cudaMemset(*buffer, 0, bytes);
  }
  for (int round = 0; round < rounds; round++) {
    if (is("add")) add<<<N / 256, 256>>>(a, b, c);
    if (is("gather")) gather<<<N / 1024, 256>>>(a, c);
    if (is("product")) product<<<dim3(SIDE / 16, SIDE / 16), dim3(16, 16)>>>(a, b, c);
    if (is("launches")) add<<<1, 32>>>(a, b, c);
    if (is("slices")) add<<<1, 32>>>(a, b, c + 32 * round);
  }
  return cudaDeviceSynchronize();
}
