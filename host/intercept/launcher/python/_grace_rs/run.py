"""The run that this process belongs to: its folder, its backend and its libraries."""

from __future__ import annotations

import ctypes
import functools
import json
from collections.abc import Callable
from pathlib import Path

FOLDER = Path(__file__).absolute().parents[2]


@functools.cache
def is_emulated() -> bool:
    """Whether kernels run on the emulator, and not on a GPU."""
    return bool(json.loads((FOLDER / "settings.json").read_bytes())["mode"] != "Gpu")


@functools.cache
def runtime() -> ctypes.CDLL:
    """The stand-in for NVIDIA's runtime. Other Python threads run during a call of it."""
    return ctypes.CDLL(str(FOLDER / "libcudart.so.13"))


@functools.cache
def _host_address() -> Callable[[int, int], int]:
    function = ctypes.CDLL(str(FOLDER / "libgrace.so")).grace_session_host_address
    function.argtypes = [ctypes.c_uint64, ctypes.c_size_t]
    function.restype = ctypes.c_size_t
    return function


def host_address(address: int, size: int) -> int:
    """Where the host has `size` bytes of the emulated card's memory, until they are freed.

    The caller must wait for the work that uses them.
    """
    found = _host_address()(address, size)
    if not found:
        raise RuntimeError(
            f"CUDA error: an illegal memory access was encountered: {size} bytes at "
            f"{address:#x} are not within one allocation"
        )
    return found
