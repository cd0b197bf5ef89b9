// Holds cuBLAS to plain loops. The elements are small integers, so every result is exact.
#include "common.h"
#include <complex>
#include <cublas_v2.h>

using Z = std::complex<double>;
using std::vector;
cublasHandle_t blas;
const auto N = CUBLAS_OP_N, T_ = CUBLAS_OP_T, C_ = CUBLAS_OP_C;

template <class T> Z wide(T x) { return double(x); }
Z wide(cuComplex x) { return {x.x, x.y}; }
Z wide(cuDoubleComplex x) { return {x.x, x.y}; }
template <class T> T narrow(Z x) { return T(x.real()); }
template <> cuComplex narrow(Z x) { return {float(x.real()), float(x.imag())}; }
template <> cuDoubleComplex narrow(Z x) { return {x.real(), x.imag()}; }

// Random elements, on the card and as they were at first.
template <class T> struct Data {
  vector<Z> old;
  T *on_card;
  Data(int count = 256) {
    vector<T> values;
    for (int i = 0; i < count; i++) values.push_back(narrow<T>(Z(rand() % 7 - 3, rand() % 5 - 2)));
    for (T x : values) old.push_back(wide(x));
    on_card = put(values);
  }
  operator T *() { return on_card; }
  Z at(cublasOperation_t op, int i, int j, int ld, int start = 0) {
    Z x = old[start + (op == N ? i + j * ld : j + i * ld)];
    return op == C_ ? conj(x) : x;
  }
  bool is(const vector<Z> &wanted) {
    vector<Z> now;
    for (T x : get(on_card, old.size())) now.push_back(wide(x));
    return now == wanted;
  }
};

const int m = 5, n = 3, k = 4, ld = 7, stride = 60;

// `call` multiplies `count` matrices. What lies between and around them must not change.
template <class In, class Out, class Factor, class Call> void products(int count, Call call) {
  for (auto p : {N, T_, C_})
    for (auto q : {N, T_, C_}) {
      Data<In> a, b;
      Data<Out> c;
      Factor alpha = narrow<Factor>({2, 1}), beta = narrow<Factor>({-1, 3});
      OK(call(p, q, &alpha, a.on_card, b.on_card, &beta, c.on_card));
      auto wanted = c.old;
      for (int s = 0; s < count * stride; s += stride)
        for (int i = 0; i < m; i++)
          for (int j = 0; j < n; j++) {
            Z sum, &x = wanted[s + i + j * ld];
            for (int l = 0; l < k; l++) sum += a.at(p, i, l, ld, s) * b.at(q, l, j, ld, s);
            x = wide(alpha) * sum + wide(beta) * x;
          }
      EXPECT(c.is(wanted));
    }
}

template <class T> T **list(T *first) { return put(vector<T *>{first, first + stride}); }

#define CALL [&](auto p, auto q, auto alpha, auto a, auto b, auto beta, auto c)
#define HEAD blas, p, q, m, n, k, alpha
#define GEMMS(T, X, END) \
  products<T, T, T>(1, CALL { return cublas##X##gemm##END(HEAD, a, ld, b, ld, beta, c, ld); }); \
  products<T, T, T>(2, CALL { return cublas##X##gemmBatched##END(HEAD, list(a), ld, list(b), ld, beta, list(c), ld, 2); }); \
  products<T, T, T>(3, CALL { return cublas##X##gemmStridedBatched##END(HEAD, a, ld, stride, b, ld, stride, beta, c, ld, stride, 3); })

template <class In, class Out, class Factor> void mixed(cudaDataType in, cudaDataType out, cublasComputeType_t compute) {
  const auto any = CUBLAS_GEMM_DEFAULT;
  products<In, Out, Factor>(1, CALL { return cublasGemmEx(HEAD, a, in, ld, b, in, ld, beta, c, out, ld, compute, any); });
  products<In, Out, Factor>(2, CALL {
    return cublasGemmBatchedEx(HEAD, (void **)list(a), in, ld, (void **)list(b), in, ld, beta, (void **)list(c), out, ld, 2, compute, any);
  });
  products<In, Out, Factor>(3, CALL {
    return cublasGemmStridedBatchedEx_64(HEAD, a, in, ld, stride, b, in, ld, stride, beta, c, out, ld, stride, 3, compute, any);
  });
}

// The functions of vectors and matrices, in the type that has the most to get wrong.
void others() {
  using T = cuDoubleComplex;
  const Z alpha{2, 1}, beta{-1, 3};
  const T al = narrow<T>(alpha), be = narrow<T>(beta);
  Data<T> a, x;
  // Calls `call` on new data, which must change as `change` changes a copy.
  auto holds = [](auto call, auto change) {
    Data<T> y;
    auto wanted = y.old;
    for (int i = 0; i < m; i++)
      for (int j = 0; j < m; j++) change(wanted, y.old, i, j);
    return call(y.on_card) == 0 && y.is(wanted);
  };
#define HOLDS(call, ...) EXPECT(holds([&](T *y) { return call; }, [&](auto &y, auto &old, int i, int j) { __VA_ARGS__; }))
  HOLDS(cublasZaxpy(blas, m, &al, x, -2, y, 3), y[3 * i] = old[3 * i] + alpha * x.old[2 * (m - 1 - i)]);
  HOLDS(cublasZscal_64(blas, m, &al, y, 2), y[2 * i] = alpha * old[2 * i]);
  HOLDS(cublasZdscal(blas, m, &al.x, y, 1), y[i] = 2.0 * old[i]);
  HOLDS(cublasZcopy(blas, m, x, 0, y, -1), y[i] = x.old[0]);
  HOLDS(cublasZswap(blas, m, y, 1, y + 9, 2), y[i] = old[9 + 2 * i], y[9 + 2 * i] = old[i]);
  HOLDS(cublasZgemv(blas, C_, m, n, &al, a, ld, x, 2, &be, y, -1),
        if (j < n) y[n - 1 - j] = (i ? 1. : beta) * y[n - 1 - j] + alpha * a.at(C_, j, i, ld) * x.old[2 * i]);
  HOLDS(cublasZgerc(blas, m, n, &al, x, 1, a, 2, y, ld), if (j < n) y[i + j * ld] += alpha * x.old[i] * conj(a.old[2 * j]));
  HOLDS(cublasZgeru(blas, m, n, &al, x, 3, a, 1, y, ld), if (j < n) y[i + j * ld] += alpha * x.old[3 * i] * a.old[j]);
  HOLDS(cublasZgeam(blas, C_, N, m, n, &al, a, ld, &be, y, ld, y, ld),
        if (j < n) y[i + j * ld] = alpha * a.at(C_, i, j, ld) + beta * old[i + j * ld]);
  HOLDS(cublasZdgmm(blas, CUBLAS_SIDE_RIGHT, m, n, a, ld, x, 2, y, ld), if (j < n) y[i + j * ld] = a.at(N, i, j, ld) * x.old[2 * j]);
  HOLDS(cublasZsyrk(blas, CUBLAS_FILL_MODE_UPPER, T_, m, 1, &al, a, ld, &be, y, ld),
        if (i <= j) y[i + j * ld] = alpha * a.old[i * ld] * a.old[j * ld] + beta * old[i + j * ld]);

  T plain, conjugated;
  Z wanted_plain, wanted_conjugated;
  for (int i = 0; i < m; i++) wanted_plain += x.old[i] * a.old[2 * i], wanted_conjugated += conj(x.old[i]) * a.old[2 * i];
  OK(cublasZdotu(blas, m, x, 1, a, 2, &plain) || cublasZdotc(blas, m, x, 1, a, 2, &conjugated));
  EXPECT(wide(plain) == wanted_plain && wide(conjugated) == wanted_conjugated);

  // A solution, put back into its triangular system, gives the right-hand side.
  for (auto side : {CUBLAS_SIDE_LEFT, CUBLAS_SIDE_RIGHT})
    for (auto fill : {CUBLAS_FILL_MODE_LOWER, CUBLAS_FILL_MODE_UPPER})
      for (auto op : {N, C_}) {
        Data<T> b;
        OK(cublasZtrsm(blas, side, fill, op, CUBLAS_DIAG_UNIT, m, m, &al, a, ld, b, ld));
        auto solved = get(b.on_card, 256);
        auto t = [&](int i, int j) { return i == j ? 1 : (i > j) == ((fill == CUBLAS_FILL_MODE_LOWER) == (op == N)) ? a.at(op, i, j, ld) : 0; };
        for (int i = 0; i < m; i++)
          for (int j = 0; j < m; j++) {
            Z sum;
            for (int l = 0; l < m; l++) sum += side == CUBLAS_SIDE_LEFT ? t(i, l) * wide(solved[l + j * ld]) : wide(solved[i + l * ld]) * t(l, j);
            EXPECT(sum == alpha * b.old[i + j * ld]);
          }
      }
  T *one = put(vector<T>{{0, 2}, {4, 0}});
  OK(cublasZtrsm(blas, CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_LOWER, N, CUBLAS_DIAG_NON_UNIT, 1, 1, &al, one, 1, one + 1, 1));
  EXPECT(wide(get(one, 2)[1]) == Z(2, -4));
}

void reductions() {
  float *x = put(vector<float>{3, -12, 4, 12, 0}), result;
  int position;
  int64_t wide_position;
  EXPECT(!cublasSnrm2(blas, 3, x, 1, &result) && result == 13);
  EXPECT(!cublasSasum(blas, 2, x, 2, &result) && result == 7);
  EXPECT(!cublasSasum(blas, 2, x, -1, &result) && result == 0);
  EXPECT(!cublasSdot(blas, 0, nullptr, 1, nullptr, 1, &result) && result == 0);
  EXPECT(!cublasIsamax(blas, 5, x, 1, &position) && position == 2);
  EXPECT(!cublasIsamin_64(blas, 5, x, 1, &wide_position) && wide_position == 5);
  EXPECT(!cublasScasum(blas, 2, (cuComplex *)x, 1, &result) && result == 31);
  double norm;
  EXPECT(!cublasDnrm2(blas, 2, put(vector<double>{0x3p1000, 0x4p1000}), 1, &norm) && norm == 0x5p1000);
  __half *halves = put(vector<__half>{2, 3}), square;
  OK(cublasDotEx(blas, 2, halves, CUDA_R_16F, 1, halves, CUDA_R_16F, 1, &square, CUDA_R_16F, CUDA_R_32F));
  EXPECT(float(square) == 13);
}

void copies() {
  vector<int> from{1, 2, 3, 4, 5, 6}, to(6);
  int *middle = put(vector<int>(12));
  OK(cublasSetMatrix(2, 2, 4, from.data(), 3, middle, 4) || cublasSetVector(2, 4, from.data(), 5, middle + 2, 4));
  OK(cublasGetMatrixAsync(3, 2, 4, middle, 4, to.data(), 3, 0) || cudaDeviceSynchronize());
  EXPECT(to == vector<int>{1, 2, 1, 4, 5, 6});
  OK(cublasGetVector_64(3, 4, middle + 4, 1, to.data(), 1));
  EXPECT(to[0] == 4 && to[2] == 6);
}

// Factors and results on the card are used in stream order, and at each launch of a graph.
void streams() {
  cudaStream_t stream, same;
  OK(cudaStreamCreate(&stream) || cublasSetStream(blas, stream) || cublasGetStream(blas, &same));
  OK(cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE));
  EXPECT(same == stream);
  float *x = put(vector<float>{1, 1, 0});
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  twice<<<1, 2, 0, stream>>>(x);
  OK(cublasSasum(blas, 2, x, 1, x + 2) || cublasSscal(blas, 2, x + 2, x, 1));
  OK(cudaStreamEndCapture(stream, &graph) || cudaGraphInstantiate(&executable, graph));
  EXPECT(get(x, 3) == vector<float>{1, 1, 0});
  OK(cudaGraphLaunch(executable, stream) || cudaGraphLaunch(executable, stream));
  EXPECT(get(x, 3) == vector<float>{512, 512, 32});
  OK(cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_HOST) || cublasSetStream(blas, 0));
}

__device__ float variable[2] = {3, 4};

void edges() {
  float one = 1, zero = 0, *x = put(vector<float>{NAN, 2, INFINITY}), norm, *address;
  OK(cublasSgemm(blas, N, N, 1, 1, 1, &one, x + 1, 1, x + 1, 1, &zero, x, 1));
  OK(cublasSgemm(blas, N, N, 1, 1, 1, &zero, nullptr, 1, nullptr, 1, &one, x + 2, 1));
  OK(cublasSgemm(blas, N, N, 1, 1, 0, &one, nullptr, 1, nullptr, 1, &zero, x + 1, 1));
  EXPECT(get(x, 3) == vector<float>{4, 0, INFINITY});
  OK(cudaGetSymbolAddress((void **)&address, variable));
  EXPECT(!cublasSnrm2(blas, 2, address, 1, &norm) && norm == 5);
  EXPECT(cublasSgemm(blas, N, N, 2, 1, 1, &one, x, 1, x, 1, &one, x, 2) == CUBLAS_STATUS_INVALID_VALUE);
  EXPECT(cublasSgemm(blas, N, N, 1, -1, 1, &one, x, 1, x, 1, &one, x, 1) == CUBLAS_STATUS_INVALID_VALUE);
  EXPECT(cublasSgemm(blas, N, N, 1, 1, 1, nullptr, x, 1, x, 1, &one, x, 1) == CUBLAS_STATUS_INVALID_VALUE);
  EXPECT(cublasSgemv(blas, N, 1, 1, &one, x, 1, x, 0, &one, x, 1) == CUBLAS_STATUS_INVALID_VALUE);
  EXPECT(cublasSscal(nullptr, 1, &one, x, 1) == CUBLAS_STATUS_NOT_INITIALIZED);
  cublasMath_t mode;
  int version;
  OK(cublasSetMathMode(blas, CUBLAS_TF32_TENSOR_OP_MATH) || cublasGetMathMode(blas, &mode) || cublasGetVersion(blas, &version));
  EXPECT(mode == CUBLAS_TF32_TENSOR_OP_MATH && version / 10000 == CUBLAS_VER_MAJOR);
  EXPECT(std::string(cublasGetStatusName(CUBLAS_STATUS_NOT_SUPPORTED)) == "CUBLAS_STATUS_NOT_SUPPORTED");
}

int main() {
  OK(cublasCreate(&blas));
  GEMMS(float, S, );
  GEMMS(double, D, _64);
  GEMMS(__half, H, );
  GEMMS(cuComplex, C, _64);
  GEMMS(cuDoubleComplex, Z, );
  products<__half, float, float>(1, CALL { return cublasSgemmEx(HEAD, a, CUDA_R_16F, ld, b, CUDA_R_16F, ld, beta, c, CUDA_R_32F, ld); });
  mixed<__half, __half, float>(CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_32F);
  mixed<__nv_bfloat16, __nv_bfloat16, float>(CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F);
  mixed<float, float, float>(CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32);
  mixed<int8_t, int, int>(CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I);
  others(), reductions(), copies(), streams(), edges();
  OK(cublasDestroy(blas));
  puts("ok");
}
