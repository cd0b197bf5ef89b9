// `calls open FILE` takes cuBLAS from a file. Any other argument names calls that must fail.
#include "common.h"
#include <cublas_v2.h>
#include <curand.h>
#include <dlfcn.h>
#include <string>

using std::vector;

int main(int, char **arguments) {
  std::string what = arguments[1];
  cublasHandle_t blas;
  curandGenerator_t generator;
  OK(cublasCreate(&blas) || curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_DEFAULT));
  float *x = put(vector<float>{1, 2, 3, 4}), three = 3;
  twice<<<1, 4>>>(x);
  const auto N = CUBLAS_OP_N;
  if (what == "open") {
    void *library = dlopen(arguments[2], RTLD_NOW);
    EXPECT(library && !dlsym(library, "cublasNoSuchFunction") && dlerror());
    auto scale = (decltype(&cublasSscal))dlsym(library, "cublasSscal_v2");
    EXPECT(!dlerror() && !scale(blas, 4, &three, x, 1) && get(x, 4)[3] == 24);
    // NVIDIA's cuBLAS brings in cuBLASLt, and Triton finds that through it.
    auto version = (size_t (*)())dlsym(library, "cublasLtGetVersion");
    EXPECT(version && version() && dlsym(library, "cublasLtMatmul") && dlsym(library, "cublasLtMatrixTransform"));
  } else if (what == "uncovered") {
    curandDiscreteDistribution_t distribution;
    EXPECT(cublasSrotm(blas, 1, x, 1, x, 1, x) == CUBLAS_STATUS_NOT_SUPPORTED);
    EXPECT(curandCreatePoissonDistribution(1, &distribution) == CURAND_STATUS_ARCH_MISMATCH);
    EXPECT(cublasSgemmEx(blas, N, N, 1, 1, 1, &three, x, CUDA_R_16F, 1, x, CUDA_R_32F, 1, &three, x, CUDA_R_32F, 1) == CUBLAS_STATUS_NOT_SUPPORTED);
  } else if (what == "bounds") {
    float on_host[4] = {}, *managed;
    OK(cudaMallocManaged(&managed, sizeof on_host));
    EXPECT(cublasSscal(blas, 5, &three, x, 1) == CUBLAS_STATUS_EXECUTION_FAILED);
    EXPECT(cublasScopy(blas, 4, x, 1, on_host, 1) == CUBLAS_STATUS_EXECUTION_FAILED && on_host[0] == 0);
    EXPECT(cublasSswap(blas, 1, x, 1, managed + 4, 1) == CUBLAS_STATUS_EXECUTION_FAILED);
    EXPECT(cublasSaxpy_64(blas, INT64_MAX, &three, x, INT64_MIN, x, 1) == CUBLAS_STATUS_EXECUTION_FAILED);
    EXPECT(cublasSnrm2(blas, 4, x, 1, x) == CUBLAS_STATUS_EXECUTION_FAILED);
    EXPECT(cublasSetVector(4, 4, &three, 1, on_host, 1) == CUBLAS_STATUS_EXECUTION_FAILED && on_host[0] == 0);
    EXPECT(curandGenerateUniform(generator, x + 1, 4) == CURAND_STATUS_LAUNCH_FAILURE);
    EXPECT(get(x, 4) == vector<float>{2, 4, 6, 8});
    // An address in a list is known only when the work runs.
    float **good = put(vector<float *>{x}), **bad = put(vector<float *>{on_host});
    OK(cublasSgemmBatched(blas, N, N, 1, 1, 1, &three, good, 1, good, 1, &three, bad, 1, 1));
    EXPECT(cudaDeviceSynchronize() == cudaErrorIllegalAddress && on_host[0] == 0);
  }
  puts("ok");
}
