"""One kernel, launched through the driver's API, so that these tests need no framework."""

import ctypes
import functools

# Each thread writes its cell of `tile`, and reads the one `distance` further on. It then stores to
# `address` unless that is 0. With `spins` it never ends.
PTX = b"""
.version 8.0
.target sm_75
.address_size 64
.file 1 "rotate.cu"
.visible .entry rotate(.param .u32 distance, .param .u64 address, .param .u32 spins) {
  .reg .pred %p;
  .reg .b32 %r<6>;
  .reg .b64 %a;
  .shared .align 4 .b8 tile[256];
  .loc 1 1 0
  ld.param.u32 %r0, [distance];
  ld.param.u64 %a, [address];
  ld.param.u32 %r5, [spins];
  mov.u32 %r1, %tid.x;
  mov.u32 %r2, tile;
  mad.lo.u32 %r3, %r1, 4, %r2;
  .loc 1 2 0
  st.shared.u32 [%r3], %r1;
  .loc 1 3 0
  add.u32 %r1, %r1, %r0;
  and.b32 %r1, %r1, 63;
  mad.lo.u32 %r3, %r1, 4, %r2;
  ld.volatile.shared.u32 %r4, [%r3];
  .loc 1 4 0
  setp.ne.u64 %p, %a, 0;
  @%p st.global.u32 [%a], %r4;
  setp.ne.u32 %p, %r5, 0;
again:
  @%p bra again;
  ret;
}
"""


@functools.cache
def _load():
    driver = ctypes.CDLL("libcuda.so.1")
    context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    assert driver.cuInit(0) == 0
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxSetCurrent(context) == 0
    assert driver.cuModuleLoadData(ctypes.byref(module), PTX) == 0
    assert driver.cuModuleGetFunction(ctypes.byref(kernel), module, b"rotate") == 0
    return driver, context, kernel


def rotate(distance=0, address=0, spins=0, threads=64):
    """Launches the kernel, and returns the driver's answer without waiting."""
    driver, context, kernel = _load()
    driver.cuCtxSetCurrent(context)
    values = [ctypes.c_uint32(distance), ctypes.c_uint64(address), ctypes.c_uint32(spins)]
    pointers = (ctypes.c_void_p * 3)(*map(ctypes.addressof, values))
    return driver.cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, None, pointers, None)


def wait():
    return _load()[0].cuCtxSynchronize()
