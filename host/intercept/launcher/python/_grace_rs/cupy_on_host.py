"""Does with NumPy what CuPy does with machine code, which the emulator cannot run.

CuPy compiles most of its operations as they are needed, and those run and are checked like any
kernel. The rest are built into it or into NVIDIA's libraries.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy

from . import run

_LINEAR_ALGEBRA = (
    "cholesky det eig eigh eigvals eigvalsh inv lstsq matrix_rank pinv qr slogdet solve svd"
)
_TRANSFORMS = "fft ifft fft2 ifft2 fftn ifftn rfft irfft rfft2 irfft2 rfftn irfftn hfft ihfft"


def avoid_machine_code(_cupy: object) -> None:
    """Replaces CuPy's uses of CUB, Thrust, cuSOLVER and cuFFT, and its `Generator`."""
    _avoid_cub()
    thrust = importlib.import_module("cupy.cuda.thrust")
    vars(thrust).update(sort=_sort, argsort=_argsort, lexsort=_lexsort)
    for module, names in (("linalg", _LINEAR_ALGEBRA), ("fft", _TRANSFORMS)):
        own, hosts = (importlib.import_module(f"{top}.{module}") for top in ("cupy", "numpy"))
        for name in filter(vars(own).__contains__, names.split()):
            # CuPy's other functions, such as `norm`, find it in the module that defines it.
            for holder in (sys.modules[getattr(own, name).__module__], own):
                setattr(holder, name, _on_host(getattr(hosts, name)))
    for name in ("BitGenerator", "XORWOW", "MRG32k3a", "Philox4x3210"):
        setattr(cupy.random, name, BitGenerator)
    cupy.random.Generator = Generator
    cupy.random.default_rng = default_rng


def _avoid_cub() -> None:
    """Without accelerators CuPy compiles its own reductions and scans."""
    accelerator = cupy._core._accelerator
    for kind in ("routine", "reduction", "elementwise"):
        name = f"set_{kind}_accelerators"
        choose = getattr(accelerator, name, None)
        if choose is not None:
            choose([])
            for module in (accelerator, cupy._core):
                setattr(module, name, lambda _accelerators: None)
    # CuPy ignores the errors of these kernels, and returns memory that nothing wrote.
    cub = importlib.import_module("cupy.cuda.cub")
    for name in list(vars(cub)):
        if name.startswith(("device_", "cub_")) and callable(getattr(cub, name)):
            setattr(cub, name, functools.partial(_refuse, f"cupy.cuda.cub.{name}"))


def _refuse(name: str, *_args: object, **_kwargs: object) -> None:
    raise RuntimeError(f"grace-rs cannot run {name} with no GPU: its kernels have no PTX")


def _view(address: int, dtype: Any, shape: Sequence[int], is_written: bool) -> Any:
    """Device memory as a NumPy array for a sort, once the stream's work is done."""
    stream = cupy.cuda.get_current_stream()
    stream.synchronize()
    size = math.prod(shape) * numpy.dtype(dtype).itemsize
    if size == 0:
        return numpy.empty(shape, dtype)
    used = run.Array(address, is_written, size, [], [])
    run.ran_operator(ctypes.c_void_p(stream.ptr), "cupy.sort", [used], host_waits=True)
    memory = (ctypes.c_char * size).from_address(run.host_address(address, size))
    return numpy.frombuffer(memory, dtype).reshape(shape)


def _order(values: Any, descending: bool) -> Any:
    """The stable order of the last axis, with NaNs at its end."""
    if not descending:
        return values.argsort(kind="stable")
    order = values.shape[-1] - 1 - values[..., ::-1].argsort(kind="stable")[..., ::-1]
    is_nan = numpy.take_along_axis(values != values, order, -1)
    return numpy.take_along_axis(order, is_nan.argsort(kind="stable"), -1)


def _sort(
    dtype: Any, data: int, _keys: int, shape: Sequence[int], descending: bool = False
) -> None:
    values = _view(data, dtype, shape, is_written=True)
    values[...] = numpy.take_along_axis(values, _order(values, descending), -1)


def _argsort(
    dtype: Any, indices: int, data: int, _keys: int, shape: Sequence[int], descending: bool = False
) -> None:
    order = _order(_view(data, dtype, shape, is_written=False), descending)
    _view(indices, numpy.int64, shape, is_written=True)[...] = order


def _lexsort(dtype: Any, indices: int, keys: int, count: int, length: int) -> None:
    order = numpy.lexsort(_view(keys, dtype, [count, length], is_written=False))
    _view(indices, numpy.int64, [length], is_written=True)[...] = order


def _on_host(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of NumPy's, for arrays on the device."""

    def download(value: Any) -> Any:
        return value.get() if isinstance(value, cupy.ndarray) else value

    def upload(value: Any) -> Any:
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(upload, value))
        return None if value is None else cupy.asarray(value)

    @functools.wraps(function)
    def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        result = upload(
            function(*map(download, args), **{k: download(v) for k, v in kwargs.items()})
        )
        if out is None:
            return result
        out[...] = result
        return out

    return call


class Generator:
    """`cupy.random.Generator`, with NumPy's numbers: the same distributions, other draws."""

    def __init__(self, bit_generator: Any) -> None:
        self.bit_generator = bit_generator
        self._host = numpy.random.Generator(bit_generator.host)

    def random(self, size: Any = None, dtype: Any = numpy.float64, out: Any = None) -> Any:
        return self._draw("random", size, dtype, out)

    def standard_normal(self, size: Any = None, dtype: Any = numpy.float64, out: Any = None) -> Any:
        return self._draw("standard_normal", size, dtype, out)

    def uniform(
        self, low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = numpy.float64
    ) -> Any:
        return _on_host(self._host.uniform)(low, high, size).astype(dtype)

    def _draw(self, name: str, size: Any, dtype: Any, out: Any) -> Any:
        if out is not None:
            size, dtype = out.shape, out.dtype
        return _on_host(getattr(self._host, name))(size, dtype, out=out)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return _on_host(getattr(self._host, name))


class BitGenerator:
    """Stands for each of CuPy's, whose state a kernel with no PTX would set up."""

    def __init__(self, seed: Any = None, *, size: int = -1) -> None:
        self.host = numpy.random.PCG64(seed)


def default_rng(seed: Any = None) -> Generator:
    """`cupy.random.default_rng`."""
    if isinstance(seed, Generator):
        return seed
    return Generator(seed if isinstance(seed, BitGenerator) else BitGenerator(seed))
