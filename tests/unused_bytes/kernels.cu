// Kernels whose loads nvcc widens or hoists. Each is launched with one block of 64 threads, 12 bytes of dynamic shared
// memory, 256 numbers counting from 0 in `in`, and room for 256 in `out`. Each has a twin, with `BAD`, in which the
// bytes in question are used; the twin's name ends in its verdict.
#define KERNEL(name, verdict)                                                                                          \
  template <bool BAD> __device__ __forceinline__ void name##_body(const int *in, int *out, int t);                     \
  extern "C" __global__ void name##_clean(const int *in, int *out) { name##_body<false>(in, out, threadIdx.x); }       \
  extern "C" __global__ void name##_##verdict(const int *in, int *out) { name##_body<true>(in, out, threadIdx.x); }    \
  template <bool BAD> __device__ __forceinline__ void name##_body(const int *in, int *out, int t)

// Reads all of a row but its last element, which another thread is writing.
template <class T, int N, bool BAD> __device__ __forceinline__ void all_but_last(const int *in, int *out, int t) {
  __shared__ __align__(16) T rows[64][N];
  for (int i = 0; i < N; i++) rows[t][i] = in[t + i] - 40;
  __syncthreads();
  int sum = 0;
  for (int i = 0; i < N - 1; i++) sum += rows[63 - t][i];
  rows[t][N - 1 - BAD] = sum;
  __syncthreads();
  out[t] = sum + rows[63 - t][N - 1];
}

KERNEL(widened_ints, race) { all_but_last<int, 4, BAD>(in, out, t); }
KERNEL(widened_shorts, race) { all_but_last<short, 8, BAD>(in, out, t); }
KERNEL(widened_four_chars, race) { all_but_last<signed char, 4, BAD>(in, out, t); }
KERNEL(widened_sixteen_chars, race) { all_but_last<signed char, 16, BAD>(in, out, t); }

KERNEL(widened_bit_fields, race) {
  struct Packed { unsigned a : 8, b : 8; char c, d; };
  __shared__ Packed s[64];
  s[t].a = in[t], s[t].b = t;
  __syncthreads();
  if (BAD) s[t].b = 1; else s[t].c = 1;
  out[t] = s[63 - t].a + s[63 - t].b;
  __syncthreads();
  if (!BAD) out[t + 64] = s[t ^ 1].c;
}

KERNEL(widened_past_dynamic, fault) {
  extern __shared__ int terms[];
  if (t < 3) terms[t] = in[t + 1];
  __syncthreads();
  out[t] = terms[BAD ? 3 : 0] + terms[1] + terms[2] + (BAD ? terms[0] : 0);
}

// The part that is used would be aligned, but a GPU makes the whole load.
KERNEL(widened_misaligned, fault) {
  __shared__ __align__(16) int s[64];
  s[t] = in[t];
  __syncthreads();
  const int4 *row = (const int4 *)(s + in[BAD ? 2 : 4]);
  out[t] = row->x + row->y + row->z;
}

__device__ __align__(16) int in_global[3] = {1, 2, 3};
__constant__ __align__(16) int in_constant[3] = {4, 5, 6};

KERNEL(widened_past_global, fault) {
  const int *terms = in_global + (BAD ? in[4] : 0);
  out[t] = terms[0] + terms[1] + terms[2] + in_constant[0] + in_constant[1] + in_constant[2];
}

KERNEL(hoisted_select, race) {
  __shared__ int scale;
  if (t == 0) scale = in[3];
  int v = in[t + 1];
  out[t] = t == (BAD ? 33 : 0) ? scale * v : v;
}

KERNEL(hoisted_by_data, race) {
  __shared__ int limit;
  if (t == 0) limit = in[5];
  if (in[t + 1] == (BAD ? 40 : 1) && limit > 3) out[t] = 1;
}

// nvcc makes the condition a mask.
KERNEL(hoisted_and_masked, race) {
  __shared__ int value;
  if (t == 1) value = in[5];
  out[t] = in[in[t] == (BAD ? 40 : 1) ? 1 : 2] & 1 ? value : 0;
}

__device__ __noinline__ int twice(int x) { return 2 * x; }

KERNEL(hoisted_argument, race) {
  __shared__ int value;
  if (t == 0) value = in[5];
  out[t] = twice(t == (BAD ? 33 : 0) ? value : 3);
}

KERNEL(hoisted_out_of_loop, race) {
  __shared__ int bonus;
  if (t == 0) bonus = in[5];
  int sum = 0;
#pragma unroll 1
  for (int i = 0; i < in[3]; i++)
    if (in[i + t] == (BAD ? 40 : 0)) sum += bonus;
  out[t] = sum;
}

KERNEL(hoisted_before_barrier, race) {
  __shared__ int pair[2];
  if (t < 2) pair[t] = in[t + 1];
  int x = 0;
  if (t == BAD) x = pair[0] * 3;
  __syncthreads();
  if (t == BAD) out[0] = x;
}

KERNEL(hoisted_and_widened, race) {
  __shared__ __align__(16) int s[4];
  if (t < 4) s[t] = in[t + 1];
  int v = t;
  if (t == 0) v += s[0];
  if (t == 1) v += s[1];
  if (t == 2 + BAD) v += s[2];
  out[t] = v;
}

KERNEL(hoisted_from_both_sides, race) {
  __shared__ int a, b;
  if (t == BAD) a = in[1];
  if (t == !BAD) b = in[2];
  if (t < 2) out[t] = t ? b : a;
}

// Both tests fail, so either makes the other needless. The source still makes the first.
KERNEL(hoisted_after_shared_test, race) {
  __shared__ int flags[2];
  if (t < 2) flags[t] = in[0];
  __syncthreads();
  if (t == 63) flags[!BAD] = in[1];
  out[t] = flags[0] > in[t + 2] && flags[1] > 3;
}

KERNEL(hoisted_in_each_epoch, race) {
  __shared__ int best;
  int sum = 0;
#pragma unroll 1
  for (int i = 0; i < in[4]; i++) {
    if (t == i) best = in[i + 7];
    int v = in[t + 1];
    if (t == (BAD ? 2 : i)) sum += best * v;
    __syncthreads();
  }
  out[t] = sum;
}

// A named barrier with a count makes it a traced kernel.
KERNEL(hoisted_traced, race) {
  __shared__ int scale;
  if (t < 32) asm volatile("bar.sync 1, 32;" ::: "memory");
  if (t == 0) scale = in[3];
  int v = in[t + 1];
  out[t] = t == (BAD ? 33 : 0) ? scale * v : v;
}

KERNEL(volatile_is_an_access, race) {
  __shared__ int flag;
  if (t == 0) flag = in[3];
  int seen;
  if (BAD) seen = *(volatile int *)&flag; else seen = flag;
  out[t] = t == 0 ? seen : t;
}

// No compiler hoists a load whose address varies, so the source made it.
KERNEL(indexed_is_an_access, race) {
  __shared__ int s[64];
  s[t] = in[t];
  if (!BAD) __syncthreads();
  int next, result;
  asm volatile("ld.shared.u32 %0, [%1];" : "=r"(next) : "r"((unsigned)__cvta_generic_to_shared(s + t / 2)) : "memory");
  asm volatile("{ .reg .pred p; setp.eq.s32 p, %2, 0; selp.b32 %0, %1, 0, p; }" : "=r"(result) : "r"(next), "r"(t));
  out[t] = result;
}
