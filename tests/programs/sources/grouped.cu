// A pipeline over groups whose sizes are in memory, as in a grouped GEMM. Each warp finds its block's
// group by a vote, and reads a factor through a pointer that it loads.
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <cuda_runtime.h>

constexpr int GROUPS = 5;

struct alignas(8) Group {
  int end;  // The first block of the next group.
  int turns;
};

struct Tables {
  Group groups[GROUPS];
  const float *factors[GROUPS];
  float ones[GROUPS], two;
};

__device__ uint32_t shared(const void *p) { return __cvta_generic_to_shared(p); }
__device__ void arrive(uint64_t &bar) { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared(&bar)) : "memory"); }
__device__ void wait(uint64_t &bar, int parity) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }"
               ::"r"(shared(&bar)), "r"(parity) : "memory");
}

// It races in a group of over 100 turns or with a factor of 2, and if a factor lies in its ring. It first
// changes the word at `change`, and with `CHANGES_GROUPS` one of `groups`. It tells `out` where its ring is.
// With `MARKS`, its threads all store one value if the first factor is 3.
template <bool CHANGES_GROUPS, bool MARKS = false>
__global__ void sum(Group *groups, const float *const *factors, int *change, float **out) {
  __shared__ float ring[2];
  __shared__ uint64_t full[2], empty[2];
  int t = threadIdx.x, lane = t % 32;
  if (t == 0) {
    for (int i = 0; i < 2; i++)
      asm volatile("mbarrier.init.shared.b64 [%0], 1; mbarrier.init.shared.b64 [%1], 1;" ::"r"(shared(full + i)), "r"(shared(empty + i)) : "memory");
    if (change && blockIdx.x == 0) *change += 4;
    if (CHANGES_GROUPS && blockIdx.x == 0) groups[0].turns += 4;
    if (blockIdx.x == 0) out[0] = ring;
  }
  __syncthreads();
  __shared__ int mark;
  if (MARKS && *factors[0] == 3) asm volatile("st.shared.u32 [%0], 1;" ::"r"(shared(&mark)) : "memory");
  Group own = {1 << 20, 0};
  if (lane < GROUPS) own = groups[lane];
  int group = __ffs(__ballot_sync(~0, blockIdx.x < own.end)) - 1;
  int turns = __shfl_sync(~0, own.turns, group);
  float total = 0, factor = *factors[group];
#pragma unroll 1
  for (int i = 0; i < turns; i++) {
    if (t == 0) {
      if (turns <= 100 && factor != 2) wait(empty[i % 2], (i / 2 + 1) % 2);
      ring[i % 2] = i;
      if (turns <= 100 && factor != 2 || i < 2) arrive(full[i % 2]);
    } else if (t == 32 && (turns <= 100 && factor != 2 || i < 2)) {
      wait(full[i % 2], i / 2 % 2);
      total += ring[i % 2];
      arrive(empty[i % 2]);
    }
  }
  if (t == 32) *reinterpret_cast<float *>(out + 1 + blockIdx.x) = total * factor;
}

__global__ void set(int *word, int value) { *word = value; }

int main(int, char **argv) {
  auto is = [&](const char *name) { return !strcmp(argv[1], name); };
  Tables host = {}, *tables;
  float **out;
  cudaMalloc(&tables, sizeof host), cudaMalloc(&out, 256);
  for (int i = 0; i < GROUPS; i++) host.groups[i] = {2 * i + 2, 3 + i}, host.factors[i] = tables->ones + i, host.ones[i] = 1;
  host.two = 2;
  auto launch = [&](cudaStream_t stream = 0) { sum<false><<<2 * GROUPS, 64, 0, stream>>>(tables->groups, tables->factors, nullptr, out); };
  auto upload = [&] { cudaMemcpy(tables, &host, sizeof host, cudaMemcpyHostToDevice); };
  upload();
  if (is("own-pointer")) {
    sum<true><<<1, 64>>>(tables->groups, tables->factors, nullptr, out);
  } else if (is("other-pointer")) {
    // Only the first block runs, and it has the last group.
    for (int i = 0; i < GROUPS - 1; i++) host.groups[i].end = 0;
    upload();
    sum<false><<<1, 64>>>(tables->groups, tables->factors, reinterpret_cast<int *>(tables) + atoi(argv[2]), out);
  } else if (is("marks")) {
    host.ones[0] = atoi(argv[2]);
    upload();
    sum<false, true><<<2 * GROUPS, 64>>>(tables->groups, tables->factors, nullptr, out);
  } else if (is("many-sizes")) {
    for (host.groups[2].turns = 0; host.groups[2].turns < 12; host.groups[2].turns++) upload(), launch();
  } else if (is("own-stream")) {
    set<<<1, 1, 0, cudaStreamPerThread>>>(&tables->groups[2].turns, atoi(argv[2]));
    launch(cudaStreamPerThread);
  } else {
    // A safe launch comes first, whose proof must not be reused.
    launch();
    if (is("other-sizes")) host.groups[2].turns = 100;
    if (is("long-group")) host.groups[2].turns = 101;
    if (is("factor")) host.ones[2] = 2;
    if (is("other-factor")) host.factors[2] = &tables->two;
    if (is("shared-factor")) cudaMemcpy(&host.factors[2], out, sizeof *out, cudaMemcpyDeviceToHost);
    upload();
    if (is("set-by-a-kernel")) set<<<1, 1>>>(&tables->groups[2].turns, atoi(argv[2]));
    launch();
  }
  return cudaDeviceSynchronize() != cudaSuccess;
}
