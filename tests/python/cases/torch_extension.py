# racy: race
# A C++ extension, built as the script runs, that calls one of PyTorch's operators and then its own kernel.
import sys

import torch
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <ATen/ops/mul.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

__global__ void reverse(float *x) {
  __shared__ float tile[64];
  tile[threadIdx.x] = x[threadIdx.x];
#ifndef RACY
  __syncthreads();
#endif
  x[threadIdx.x] = tile[63 - threadIdx.x];
}

at::Tensor reversed_squares(const at::Tensor &x) {
  at::Tensor y = at::mul(x, x);
  reverse<<<1, 64, 0, c10::cuda::getCurrentCUDAStream()>>>(y.data_ptr<float>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}

TORCH_LIBRARY(extension, m) { m.def("reversed_squares", reversed_squares); }
"""
racy = "racy" in sys.argv
load_inline(f"grace_case_{racy}", "", SOURCE, extra_cuda_cflags=["-DRACY"] * racy, is_python_module=False, no_implicit_headers=True)
x = torch.randn(64, device="cuda")
print("ok" if torch.equal(torch.ops.extension.reversed_squares(x), (x * x).flip(0)) else "wrong")
