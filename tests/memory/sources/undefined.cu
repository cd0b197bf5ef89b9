// Each form, named by the first argument, uses memory that was never written, or only seems to.
// With a second argument it first writes what is missing. A line that ends in `// read: FORM` is
// the read that is to blame.
#include <cstdio>
#include <cstring>
#include <mma.h>
#include <string>

struct Tagged { char tag; int value; };
struct Weighted { double weight; int index; };
struct Mixed { char tag; double weight; short count; };
struct Best { int index; double weight; };

__global__ void add_one(const int *in, int *out) {
  out[threadIdx.x] = in[threadIdx.x] + 1; // read: malloc pool pitched copied partly graph
}

__global__ void count(int *total) {
  atomicAdd(total, 1); // read: counter
}

__global__ void from_heap(int *out, bool is_mended) {
  int *volatile own = (int *)malloc(2 * sizeof(int));
  own[0] = 1;
  if (is_mended) own[1] = 2;
  out[threadIdx.x] = own[0] + own[1]; // read: heap
  free(own);
}

__device__ __noinline__ int twice(Tagged item) { return 2 * item.value; }

__global__ void lookup(const int *table, int *out, int n) {
  __shared__ int slots[32];
  if (threadIdx.x < n) slots[threadIdx.x] = threadIdx.x / 2;
  __syncthreads();
  Tagged item{'a', slots[31 - threadIdx.x]}; // read: address
  out[threadIdx.x] = table[twice(item)];
}

// The first half of `tile` has values, of which some are too large for the quick way to a sine.
template <int FUNCTION> __global__ void math(int *out, int kept) {
  __shared__ float tile[32];
  if (threadIdx.x < 16) tile[threadIdx.x] = 1 << 2 * threadIdx.x;
  __syncthreads();
  float x = tile[threadIdx.x]; // read: sinf sin powf fmodf
  float y = FUNCTION == 0 ? sinf(x) : FUNCTION == 1 ? sin((double)x) : FUNCTION == 2 ? powf(x, 1.5f) : fmodf(x, 3);
  asm volatile("" : "+f"(y));
  out[threadIdx.x] = threadIdx.x < kept ? y : 0;
}

// Whether a stack array is written depends on `tile`, and the math library's own stores follow.
__global__ void before_sine(float *out, int n) {
  __shared__ float tile[32];
  if (threadIdx.x < n) tile[threadIdx.x] = 1;
  __syncthreads();
  float kept[4] = {}, sine = 0;
  if (tile[threadIdx.x] > 0) { // read: before-sine
    kept[n % 4] = 5;
    sine = sinf(n);
  }
  out[threadIdx.x] = kept[threadIdx.x % 4] + (threadIdx.x < n ? sine : 0);
}

__device__ bool less(const int &one, const int &other) { return one < other; }

// Counts the keys that two sorted lists share. It goes on comparing past the end of the second.
__global__ void intersect(int *out, int n, int end) {
  __shared__ int keys[32];
  if (threadIdx.x < 2 * n) keys[threadIdx.x] = threadIdx.x % n;
  __syncthreads();
  int a = 0, b = n, count = 0, one = keys[a], other = keys[b];
#pragma unroll
  for (int step = 0; step < 8; step++) {
    bool is_less = less(one, other), is_greater = less(other, one);
    count += (b < end) & (is_less == is_greater);
    if (!is_greater) one = keys[++a];
    if (!is_less) other = keys[++b]; // read: intersection
  }
  out[threadIdx.x] = count;
}

__global__ void print(int n) {
  __shared__ int seen[2];
  if (threadIdx.x < n) seen[threadIdx.x] = 7;
  __syncthreads();
  if (threadIdx.x == 0) printf("%d\n", seen[1]); // read: printed
}

// The sum of a tree reaches the output long after the read.
__global__ void total(int *out, int n) {
  __shared__ int sums[64];
  int t = threadIdx.x;
  if (t < n) sums[t] = t;
  for (int step = 32; step > 0; step /= 2) {
    __syncthreads();
    if (t < step) sums[t] += sums[t + step]; // read: tree
  }
  if (t == 0) *out = sums[0];
}

__global__ void reverse(int *out, int n) {
  __shared__ int tile[32];
  if (threadIdx.x < n) tile[threadIdx.x] = 1;
  __syncthreads();
  out[threadIdx.x] = tile[31 - threadIdx.x]; // read: last
}

// Only `rows` rows of A are there, and `stored` rows of the product are kept.
__global__ void product(float *out, int rows, int stored) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) half a[256], b[256];
  __shared__ __align__(32) float c[256];
  for (int i = threadIdx.x; i < 256; i += 32) {
    if (i < 16 * rows) a[i] = 1;
    b[i] = 1;
  }
  __syncthreads();
  fragment<matrix_a, 16, 16, 16, half, row_major> left;
  fragment<matrix_b, 16, 16, 16, half, col_major> right;
  fragment<accumulator, 16, 16, 16, float> sums;
  fill_fragment(sums, 0);
  load_matrix_sync(left, a, 16); // read: rows
  load_matrix_sync(right, b, 16);
  mma_sync(sums, left, right, sums);
  store_matrix_sync(c, sums, 16, mem_row_major);
  __syncthreads();
  for (int i = threadIdx.x; i < 16 * stored; i += 32) out[i] = c[i];
}

__global__ void structures(Tagged *tagged, Weighted *weighted) {
  __shared__ Tagged these[32];
  __shared__ Weighted those[32];
  int t = threadIdx.x;
  these[t].tag = 'a', these[t].value = t;
  those[t].weight = 0.5, those[t].index = t;
  __syncthreads();
  tagged[t] = these[31 - t];
  weighted[t] = those[31 - t];
}

__global__ void fields(const Tagged *tagged, const Weighted *weighted, int *out) {
  Tagged one = tagged[threadIdx.x];
  Weighted other = weighted[threadIdx.x];
  if (one.tag == 'a') out[threadIdx.x] = one.value + other.index * other.weight;
}

__global__ void lone_structures(Mixed *mixed, Best *best) {
  __shared__ Mixed one;
  __shared__ Best other;
  one.tag = 'a', one.weight = 0.5, one.count = 2;
  other.index = 1, other.weight = 0.5;
  __syncthreads();
  *mixed = one;
  *best = other;
}

// The fourth channel is not used.
__global__ void sample(cudaTextureObject_t texture, int *out) {
  int4 texel = tex1Dfetch<int4>(texture, threadIdx.x); // read: texture
  out[threadIdx.x] = texel.x + texel.y + texel.z;
}

__global__ void draw(cudaSurfaceObject_t surface) { surf2Dwrite(1, surface, 4 * threadIdx.x, 0); }

__global__ void trace(cudaSurfaceObject_t surface, int *out) {
  out[threadIdx.x] = surf2Dread<int>(surface, 4 * threadIdx.x, 0) + 1; // read: surface
}

__global__ void fill(int *data) { data[threadIdx.x] = 1; }

// The last warp writes the index that the first has read by then.
__global__ void late_index(int *out) {
  __shared__ int index;
  if (threadIdx.x == 63) index = blockDim.x / 64;
  out[64 * index + threadIdx.x] = 1;
}

__global__ void late_block(int *data, int *out) {
  if (blockIdx.x == 3) data[threadIdx.x] = 1;
  if (blockIdx.x == 0) out[threadIdx.x] = data[threadIdx.x] + 1;
}

template <class T> T *fresh() {
  T *pointer;
  cudaMalloc(&pointer, 256 * sizeof(T));
  return pointer;
}

cudaStream_t fresh_stream() {
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  return stream;
}

int main(int argc, char **argv) {
  std::string form = argv[1];
  bool is_mended = argc > 2;
  int *in = fresh<int>(), *out = fresh<int>(), zeros[32] = {};
  if (form == "pool") cudaMallocAsync(&in, sizeof zeros, 0);
  if (form == "malloc" || form == "pool" || form == "counter") {
    if (is_mended) cudaMemset(in, 0, sizeof zeros);
    form == "counter" ? count<<<4, 32>>>(in) : add_one<<<1, 32>>>(in, out);
  } else if (form == "partly") {
    cudaMemcpy(in, zeros, is_mended ? sizeof zeros : 32, cudaMemcpyHostToDevice);
    add_one<<<1, 32>>>(in, out);
  } else if (form == "pitched") {
    size_t pitch;
    cudaMallocPitch(&in, &pitch, 100, 2);
    cudaMemset2D(in, pitch, 0, 100, 2);
    add_one<<<1, is_mended ? 25 : 26>>>(in, out);
  } else if (form == "copied") {
    int *source = fresh<int>();
    cudaMemset(is_mended ? source : in, 0, sizeof zeros);
    cudaMemcpy(in, source, sizeof zeros, cudaMemcpyDeviceToDevice);
    add_one<<<1, 32>>>(in, out);
  } else if (form == "heap") {
    from_heap<<<1, 2>>>(out, is_mended);
  } else if (form == "address") {
    cudaMemset(in, 0, sizeof zeros);
    lookup<<<1, 32>>>(in, out, is_mended ? 32 : 20);
  } else if (form == "sinf" || form == "sin" || form == "powf" || form == "fmodf") {
    auto kernel = form == "sinf" ? math<0> : form == "sin" ? math<1> : form == "powf" ? math<2> : math<3>;
    kernel<<<1, 32>>>(out, is_mended ? 16 : 17);
  } else if (form == "before-sine") {
    before_sine<<<1, 32>>>(fresh<float>(), is_mended ? 32 : 31);
  } else if (form == "intersection") {
    intersect<<<1, 32>>>(out, 4, is_mended ? 8 : 9);
  } else if (form == "printed") {
    print<<<1, 32>>>(is_mended ? 2 : 1);
  } else if (form == "tree") {
    total<<<1, 64>>>(out, is_mended ? 64 : 50);
  } else if (form == "last") {
    reverse<<<1, 32>>>(out, is_mended ? 32 : 31);
  } else if (form == "rows") {
    product<<<1, 32>>>(fresh<float>(), 5, is_mended ? 5 : 6);
  } else if (form == "padding") {
    Tagged *tagged = fresh<Tagged>();
    Weighted *weighted = fresh<Weighted>();
    structures<<<1, 32>>>(tagged, weighted);
    fields<<<1, 32>>>(tagged, weighted, out);
    lone_structures<<<1, 1>>>(fresh<Mixed>(), fresh<Best>());
  } else if (form == "texture") {
    cudaMemset2D(in, sizeof(int4), 0, is_mended ? 12 : 8, 32);
    cudaResourceDesc resource = {cudaResourceTypeLinear};
    resource.res.linear = {in, cudaCreateChannelDesc<int4>(), 32 * sizeof(int4)};
    cudaTextureDesc sampler = {};
    cudaTextureObject_t texture;
    cudaCreateTextureObject(&texture, &resource, &sampler, nullptr);
    sample<<<1, 32>>>(texture, out);
  } else if (form == "surface") {
    cudaResourceDesc resource = {cudaResourceTypeArray};
    cudaChannelFormatDesc format = cudaCreateChannelDesc<int>();
    cudaMallocArray(&resource.res.array.array, &format, 32, 1, cudaArraySurfaceLoadStore);
    cudaSurfaceObject_t surface;
    cudaCreateSurfaceObject(&surface, &resource);
    draw<<<1, is_mended ? 32 : 31>>>(surface);
    trace<<<1, 32>>>(surface, out);
  } else if (form == "graph") {
    cudaStream_t stream = fresh_stream();
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    int *source;
    cudaMallocAsync(&source, sizeof zeros, stream);
    cudaMemsetAsync(source, 0, is_mended ? sizeof zeros : 32, stream);
    cudaMemcpyAsync(in, source, sizeof zeros, cudaMemcpyDefault, stream);
    add_one<<<1, 32, 0, stream>>>(in, out);
    cudaFreeAsync(source, stream);
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&executable, graph);
    cudaGraphLaunch(executable, stream);
  } else if (form == "racy-streams") {
    add_one<<<1, 32, 0, fresh_stream()>>>(in, out);
    fill<<<1, 32, 0, fresh_stream()>>>(in);
  } else if (form == "racy-copy") {
    int *source = fresh<int>();
    cudaStream_t stream = fresh_stream();
    cudaMemcpyAsync(in, source, sizeof zeros, cudaMemcpyDefault, stream);
    add_one<<<1, 32, 0, stream>>>(in, out);
    fill<<<1, 32, 0, fresh_stream()>>>(source);
  } else if (form == "host") {
    int *managed, *pinned;
    cudaMallocManaged(&managed, sizeof zeros);
    cudaMallocHost(&pinned, sizeof zeros);
    for (int *shared : {managed, pinned}) {
      cudaMemcpy(shared, in, sizeof zeros, cudaMemcpyDefault);
      memset(shared, 0, sizeof zeros);
      add_one<<<1, 32>>>(shared, out);
    }
  } else if (form == "racy-shared") {
    late_index<<<1, 64>>>(out);
  } else if (form == "racy-global") {
    late_block<<<4, 32>>>(in, out);
  }
  return cudaDeviceSynchronize() != cudaSuccess;
}
