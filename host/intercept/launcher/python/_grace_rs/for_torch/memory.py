"""Tensors on the emulated card, as CPU tensors over the same bytes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import torch

from .. import run

CPU = torch.device("cpu")


def current_stream() -> ctypes.c_void_p:
    return ctypes.c_void_p(torch._C._cuda_getCurrentRawStream(0))


def check(code: int) -> None:
    """Raises an error of the runtime's, as PyTorch would."""
    if code != 0:
        run.runtime().cudaGetLastError()
        raise torch.cuda.CudaError(code)


def wait() -> None:
    """Waits for the current stream, so that an operator may use what its kernels did.

    The program has not waited, so this orders nothing. In a capture it fails, as a wait does.
    """
    if torch._C._cuda_isCurrentStreamCapturing():
        code = run.runtime().cudaStreamSynchronize(current_stream())
    else:
        code = run.reach_operator(current_stream())
    if code != 0:
        torch.cuda.current_stream().synchronize()  # For PyTorch's own exception and advice.
    check(code)


def is_pinned(tensor: Any) -> bool:
    """Whether a CPU tensor has elements, and the card can reach them."""
    has_memory = tensor.layout == torch.strided and tensor.numel() > 0 and tensor.is_cpu
    return bool(has_memory and run.is_reachable(tensor.data_ptr()))


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `function` applied to each tensor. Operators nest them only in sequences."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, (list, tuple)):
        items = [mapped(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def tensors(value: Any) -> list[Any]:
    """The tensors in `value`, in order."""
    found: list[Any] = []
    mapped(found.append, value)
    return found


class Views:
    """Makes CPU views for one call. Tensors that share a storage still do, as operators check."""

    def __init__(self) -> None:
        self._storages: dict[int, Any] = {}

    def of(self, tensor: Any) -> Any:
        """A view of `tensor`, which does not keep it alive. A pageable tensor is its own view.

        A pinned one is seen as the card sees it, since the program may have to wait for it.
        """
        if not tensor.is_cuda and not is_pinned(tensor):
            return tensor
        view = torch.empty(0, dtype=tensor.dtype, device=CPU)
        if tensor.numel() == 0:
            return view.resize_(tensor.shape)
        if tensor._is_zerotensor():
            return view.new_zeros(tensor.shape)
        storage = self._storage(tensor.untyped_storage())
        view.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
        if tensor.is_conj():
            torch._C._set_conj(view, True)
        if tensor.is_neg():
            torch._C._set_neg(view, True)
        return view

    def _storage(self, on_card: Any) -> Any:
        address, size = on_card.data_ptr(), on_card.nbytes()
        storage = self._storages.get(address)
        if storage is None or storage.nbytes() < size:
            host = run.host_address(address, size)
            storage = torch._C._construct_storage_from_data_pointer(host, CPU, size)
            self._storages[address] = storage
        return storage


def allocate_like(tensor: Any) -> Any:
    """A new tensor on the card, with the same type and shape, and the same strides if dense."""
    return torch.empty_like(tensor, device="cuda")


def upload(tensor: Any) -> Any:
    """A copy of a CPU tensor on the card. The stream must be idle."""
    on_card = allocate_like(tensor)
    Views().of(on_card).copy_(tensor)
    return on_card
