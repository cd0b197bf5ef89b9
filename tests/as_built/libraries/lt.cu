// Holds cuBLASLt's products and epilogues to plain loops.
#include "common.h"
#include <cublasLt.h>
#include <cuda_fp8.h>

using std::vector;
const int m = 16, n = 3, k = 4;
cublasLtHandle_t lt;

vector<float> values(int count) {
  vector<float> all(count);
  for (float &x : all) x = (rand() % 9 - 4) / 4.f;
  return all;
}

bool near(const vector<float> &a, const vector<float> &b) {
  for (size_t i = 0; i < a.size(); i++)
    if (!(fabs(a[i] - b[i]) < 1e-4)) return false;
  return true;
}

double gelu(double x) { return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))); }

cublasLtMatrixLayout_t layout(cudaDataType type, int rows, int columns, int ld) {
  cublasLtMatrixLayout_t made;
  OK(cublasLtMatrixLayoutCreate(&made, type, rows, columns, ld));
  return made;
}

template <class T> void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute, T value) {
  OK(cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof value));
}

template <class T> void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t attribute, T value) {
  OK(cublasLtMatrixLayoutSetAttribute(layout, attribute, &value, sizeof value));
}

void epilogues() {
  auto a = values(k * m), b = values(k * n), c = values(m * n), bias = values(m);
  vector<float> sum(m * n), biased(m * n), wanted(m * n), a_sums(m), b_sums(n);
  for (int i = 0; i < m * n; i++) {
    for (int l = 0; l < k; l++) sum[i] += 2 * a[l + i % m * k] * b[l + i / m * k];
    sum[i] -= c[i], biased[i] = sum[i] + bias[i % m];
  }
  for (int i = 0; i < m * k; i++) a_sums[i / k] += a[i];
  for (int i = 0; i < n * k; i++) b_sums[i / k] += b[i];
  float *d = put(c), *saved = put(c), *vector_on_card = put(bias), alpha = 2, beta = -1;
  auto a_layout = layout(CUDA_R_32F, k, m, k), b_layout = layout(CUDA_R_32F, k, n, k), d_layout = layout(CUDA_R_32F, m, n, m);
  cublasLtMatmulDesc_t operation;
  cublasLtMatmulPreference_t preference;
  OK(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F) || cublasLtMatmulPreferenceCreate(&preference));
  set(operation, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, vector_on_card);
  set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, saved);
  auto gives = [&](cublasLtEpilogue_t epilogue, auto element) {
    set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    cublasLtMatmulHeuristicResult_t found[3];
    int count;
    OK(cublasLtMatmulAlgoGetHeuristic(lt, operation, a_layout, b_layout, d_layout, d_layout, preference, 3, found, &count));
    EXPECT(count > 0 && found->state == CUBLAS_STATUS_SUCCESS);
    OK(cublasLtMatmul(lt, operation, &alpha, put(a), a_layout, put(b), b_layout, &beta, put(c), d_layout, d, d_layout, &found->algo, nullptr, 0, 0));
    for (int i = 0; i < m * n; i++) wanted[i] = element(i);
    return near(get(d, m * n), wanted);
  };
#define GIVES(epilogue, element) EXPECT(gives(CUBLASLT_EPILOGUE_##epilogue, [&](int i) { return element; }))
  GIVES(DEFAULT, sum[i]);
  GIVES(BIAS, biased[i]);
  GIVES(RELU, fmax(sum[i], 0));
  set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, int64_t(128));
  GIVES(RELU_AUX_BIAS, fmax(biased[i], 0));
  GIVES(DRELU, biased[i] > 0 ? sum[i] : 0);
  set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, int64_t(m));
  GIVES(GELU_AUX_BIAS, gelu(biased[i]));
  EXPECT(get(saved, m * n) == biased);
  GIVES(DGELU_BGRAD, sum[i] * (gelu(biased[i] + 1e-6) - gelu(biased[i] - 1e-6)) / 2e-6);
  for (int i = 0; i < m; i++) bias[i] = wanted[i] + wanted[i + m] + wanted[i + 2 * m];
  EXPECT(near(get(vector_on_card, m), bias));
  GIVES(BGRADA, sum[i]);
  EXPECT(get(vector_on_card, m) == a_sums);
  GIVES(BGRADB, sum[i]);
  EXPECT(get(vector_on_card, n) == b_sums);

  EXPECT(cublasLtMatmul(lt, operation, &alpha, d, b_layout, d, b_layout, &beta, d, d_layout, d, d_layout, nullptr, nullptr, 0, 0) == CUBLAS_STATUS_INVALID_VALUE);
  int64_t ld;
  size_t written;
  OK(cublasLtMatrixLayoutGetAttribute(d_layout, CUBLASLT_MATRIX_LAYOUT_LD, &ld, sizeof ld, &written));
  EXPECT(ld == m && written == sizeof ld);
  EXPECT(cublasLtMatrixLayoutSetAttribute(d_layout, CUBLASLT_MATRIX_LAYOUT_LD, &ld, 4) == CUBLAS_STATUS_INVALID_VALUE);
  OK(cublasLtMatmulDescDestroy(operation) || cublasLtMatmulPreferenceDestroy(preference) || cublasLtMatrixLayoutDestroy(a_layout));
}

// A batch in row order, with a factor for each row, and a descriptor in the program's own memory.
void batches() {
  cublasLtMatmulDescOpaque_t operation;
  OK(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  set(&operation, CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_ZERO);
  auto square = layout(CUDA_R_32F, 2, 2, 2);
  set(square, CUBLASLT_MATRIX_LAYOUT_ORDER, CUBLASLT_ORDER_ROW);
  set(square, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 2);
  set(square, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t(4));
  float *a = put(vector<float>{1, 2, 3, 4, 0, 1, 1, 0}), *b = put(vector<float>{0, 1, 0, 0, 5, 6, 7, 8}), *d = put(values(8));
  OK(cublasLtMatmul(lt, &operation, put(vector<float>{1, 10}), a, square, b, square, nullptr, nullptr, square, d, square, nullptr, nullptr, 0, 0));
  twice<<<1, 1>>>(d + 1);
  EXPECT(get(d, 8) == vector<float>{0, 2, 0, 30, 7, 8, 50, 60});
}

void eight_bits() {
  using F8 = __nv_fp8_e4m3;
  cublasLtMatmulDesc_t operation;
  OK(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  float *scales = put(vector<float>{2, 0.125, -1}), one = 1, zero = 0;
  set(operation, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  set(operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, scales);
  set(operation, CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, scales + 1);
  set(operation, CUBLASLT_MATMUL_DESC_AMAX_D_POINTER, scales + 2);
  F8 *a = put(vector<F8>(16, F8(1.75))), *d = put(vector<F8>(1));
  auto column = layout(CUDA_R_8F_E4M3, 16, 1, 16);
  OK(cublasLtMatmul(lt, operation, &one, a, column, a, column, &zero, nullptr, layout(CUDA_R_16BF, 1, 1, 8), d, layout(CUDA_R_8F_E4M3, 1, 1, 16), nullptr, nullptr, 0, 0));
  EXPECT(get(scales, 3)[2] == 98 && get(d, 1)[0].__x == F8(12.25).__x);
}

int main() {
  OK(cublasLtCreate(&lt));
  epilogues(), batches(), eight_bits();
  OK(cublasLtDestroy(lt));
  puts("ok");
}
