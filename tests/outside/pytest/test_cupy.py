"""CuPy. A test with `races` in its name does."""

import cupy as cp

SOURCE = r"""
extern "C" __global__ void reverse(int *data) {
  __shared__ int tile[64];
  tile[threadIdx.x] = data[threadIdx.x];
#ifdef WAITS
  __syncthreads();
#endif
  data[threadIdx.x] = tile[63 - threadIdx.x];
}
"""


def test_cupy_races():
    cp.RawKernel(SOURCE, "reverse")((1,), (64,), (cp.arange(64, dtype=cp.int32),))


def test_cupy_waits():
    data = cp.arange(64, dtype=cp.int32)
    cp.RawKernel(SOURCE, "reverse", options=("-DWAITS",))((1,), (64,), (data,))
    assert int(data[0]) == 63 and int(data.sum()) == 2016
