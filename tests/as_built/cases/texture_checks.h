// What the cases about arrays, textures and surfaces share.
#include <cmath>
#include <cstdio>

static int failures;

#define EXPECT(condition) \
  if (!(condition)) failures++, printf("line %d: %s\n", __LINE__, #condition)
#define CALL(call) EXPECT((int)(call) == 0)

inline int finish() {
  CALL(cudaDeviceSynchronize());
  puts(failures ? "wrong" : "ok");
  return failures != 0;
}

template <class T> cudaArray_t array_of(const T *texels, cudaExtent extent, unsigned flags = 0,
                                        cudaChannelFormatDesc format = cudaCreateChannelDesc<T>());

// Fills a whole array from texels that have no gaps.
template <class T> void upload(cudaArray_t array, const T *texels) {
  cudaMemcpy3DParms copy = {};
  CALL(cudaArrayGetInfo(nullptr, &copy.extent, nullptr, array));
  if (!copy.extent.height) copy.extent.height = 1;
  if (!copy.extent.depth) copy.extent.depth = 1;
  copy.srcPtr = make_cudaPitchedPtr((void *)texels, copy.extent.width * sizeof(T), copy.extent.width, copy.extent.height);
  copy.dstArray = array;
  copy.kind = cudaMemcpyHostToDevice;
  CALL(cudaMemcpy3D(&copy));
}

template <class T> cudaArray_t array_of(const T *texels, cudaExtent extent, unsigned flags, cudaChannelFormatDesc format) {
  cudaArray_t array = nullptr;
  CALL(cudaMalloc3DArray(&array, &format, extent, flags));
  upload(array, texels);
  return array;
}

inline cudaResourceDesc resource_of(cudaArray_t array) {
  cudaResourceDesc resource = {};
  resource.resType = cudaResourceTypeArray;
  resource.res.array.array = array;
  return resource;
}

inline cudaTextureObject_t texture_of(cudaResourceDesc resource, cudaTextureDesc sampling = {},
                                      const cudaResourceViewDesc *view = nullptr) {
  cudaTextureObject_t texture = 0;
  CALL(cudaCreateTextureObject(&texture, &resource, &sampling, view));
  return texture;
}

inline cudaSurfaceObject_t surface_of(cudaArray_t array) {
  cudaResourceDesc resource = resource_of(array);
  cudaSurfaceObject_t surface = 0;
  CALL(cudaCreateSurfaceObject(&surface, &resource));
  return surface;
}

template <class F> __global__ void evaluate(double *result, F f) { *result = f(); }

template <class F> double on_device(F f) {
  static double *result;
  if (!result) CALL(cudaMallocManaged(&result, sizeof *result));
  *result = -12345;
  evaluate<<<1, 1>>>(result, f);
  CALL(cudaDeviceSynchronize());
  return *result;
}

// One thread evaluates the expression, which must give `expected` to a float's precision.
#define GIVES(expected, ...)                                                              \
  {                                                                                       \
    double got = on_device([=] __device__() -> double { return __VA_ARGS__; });           \
    if (!(fabs(got - (expected)) <= 2e-7 * fabs((double)(expected))))                     \
      failures++, printf("line %d: %.9g, not %.9g\n", __LINE__, got, (double)(expected)); \
  }
