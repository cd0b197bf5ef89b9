"""The run that this process belongs to: its folder, its backend and its libraries."""

from __future__ import annotations

import ctypes
import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).absolute().parents[2]


@functools.cache
def is_emulated() -> bool:
    """Whether kernels run on the emulator, and not on a GPU."""
    return bool(json.loads((FOLDER / "settings.json").read_bytes())["mode"] != "Gpu")


@functools.cache
def checks_streams() -> bool:
    """Whether races between streams are looked for."""
    return "streams" in json.loads((FOLDER / "settings.json").read_bytes())["checks"]


@functools.cache
def runtime() -> ctypes.CDLL:
    """The stand-in for NVIDIA's runtime. Other Python threads run during a call of it."""
    return ctypes.CDLL(str(FOLDER / "libcudart.so.13"))


@functools.cache
def _library() -> ctypes.CDLL:
    """The stand-in's functions for these files. Other Python threads run during a call of one."""
    library = ctypes.CDLL(str(FOLDER / "libgrace.so"))
    address, size, pointer = ctypes.c_uint64, ctypes.c_size_t, ctypes.c_void_p
    library.grace_session_host_address.argtypes = [address, size]
    library.grace_session_host_address.restype = size
    library.grace_session_pinned_returned.argtypes = [address, size]
    library.grace_session_reach_operator.argtypes = [pointer]
    library.grace_session_ran_operator.argtypes = [
        pointer,
        ctypes.c_char_p,
        pointer,
        size,
        ctypes.c_bool,
    ]
    return library


def is_reachable(address: int) -> bool:
    """Whether the emulated card can reach this address."""
    return bool(_library().grace_session_host_address(address, 1))


def host_address(address: int, size: int) -> int:
    """Where the host has `size` bytes of the emulated card's memory, until they are freed.

    The caller must wait for the work that uses them.
    """
    found: int = _library().grace_session_host_address(address, size)
    if not found:
        raise RuntimeError(
            f"CUDA error: an illegal memory access was encountered: {size} bytes at "
            f"{address:#x} are not within one allocation"
        )
    return found


class Array(NamedTuple):
    """Memory that an operator has used. Strides are in elements."""

    address: int
    is_written: bool
    element_bytes: int
    shape: Sequence[int]
    strides: Sequence[int]


def reach_operator(stream: ctypes.c_void_p) -> int:
    """Waits for a stream on an operator's behalf, and not the program's. Gives CUDA's error."""
    return int(_library().grace_session_reach_operator(stream))


def ran_operator(stream: ctypes.c_void_p, name: str, arrays: list[Array], host_waits: bool) -> int:
    """Says that the host has done what a GPU would do on this stream. Gives CUDA's error."""
    words = []
    for array in arrays:
        words += [array.address, array.is_written, array.element_bytes, len(array.shape)]
        words += [number for dimension in zip(array.shape, array.strides) for number in dimension]
    packed = (ctypes.c_uint64 * len(words))(*words)
    return int(
        _library().grace_session_ran_operator(stream, name.encode(), packed, len(words), host_waits)
    )


def pinned_returned(address: int, size: int) -> None:
    """Says that pinned memory is back with an allocator that does not reuse it too early."""
    _library().grace_session_pinned_returned(address, size)
