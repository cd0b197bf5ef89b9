# Four racy kernels, whose sources reach a compiler in four ways.
import cupy as cp
from cuda.core import Device, LaunchConfig, Program, ProgramOptions, launch
from numba import cuda, float32

x = cp.zeros(64, cp.float32)


def outer():
    @cuda.jit(cache=True)
    def flip(x):
        staged = cuda.shared.array(64, float32)
        t = cuda.threadIdx.x
        staged[t] = x[t]
        x[t] = staged[63 - t]

    flip[1, 64](x)


outer()

# The report names the line of this file.
cp.RawKernel(
    r"""
extern "C" __global__ void literal(float *x) {
  __shared__ float spelled[64];
  spelled[threadIdx.x] = 7;
  x[threadIdx.x] = spelled[63 - threadIdx.x];
}""",
    "literal",
)((1,), (64,), (x,))

TEMPLATE = """extern "C" __global__ void generated(float *x) {
  __shared__ float NAME[64];
  NAME[threadIdx.x] = 7;
  x[threadIdx.x] = NAME[63 - threadIdx.x];
}"""
cp.RawKernel(TEMPLATE.replace("NAME", "filled"), "generated")((1,), (64,), (x,))

device = Device()
device.set_current()
source = TEMPLATE.replace("NAME", "direct").replace("generated", "by_nvrtc")
cubin = Program(source, "c++", ProgramOptions(arch=f"sm_{device.arch}")).compile("cubin")
launch(
    device.default_stream, LaunchConfig(grid=1, block=64), cubin.get_kernel("by_nvrtc"), x.data.ptr
)
device.sync()
