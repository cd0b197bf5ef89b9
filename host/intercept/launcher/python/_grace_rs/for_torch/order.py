"""Tells the check of streams what an operator would have done on its stream."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

import torch

from .. import run
from . import memory
from .memory import tensors

if TYPE_CHECKING:
    from .operator import Operator

# An operator with one of these in its name uses only some elements of its first argument. Which
# they are is not worked out, so that argument is left out.
_SELECTING = ("index", "gather", "scatter", "embedding", "take", "put_", "masked")

# The addresses of the pinned storages that operators have used, and that are alive.
_pinned: set[int] = set()


def note(operator: Operator, args: Any, kwargs: dict[str, Any], result: Any) -> None:
    """Says that `operator` has been computed, and has given `result`."""
    if not run.checks_streams():
        return
    is_selecting = any(word in operator.name for word in _SELECTING)
    skipped = {id(tensor) for tensor in tensors(args[:1])} if is_selecting else set()
    written = {id(tensor): tensor for tensor in operator.outputs(args, kwargs) + tensors(result)}
    used = {id(tensor): tensor for tensor in tensors([args, list(kwargs.values())])} | written
    arrays = [
        run.Array(t.data_ptr(), key in written, t.element_size(), t.shape, t.stride())
        for key, t in used.items()
        if key not in skipped and _is_reached_by_card(t)
    ]
    host_waits = _host_waits(operator, args, kwargs)
    memory.check(run.ran_operator(memory.current_stream(), operator.title, arrays, host_waits))


def _is_reached_by_card(tensor: Any) -> bool:
    if tensor.layout != torch.strided or tensor.numel() == 0 or tensor._is_zerotensor():
        return False
    if tensor.is_cuda:
        return True
    # A GPU's kernel takes a CPU scalar by value.
    if tensor.dim() == 0 or not memory.is_pinned(tensor):
        return False
    # PyTorch's own copy keeps a pinned block from being reused until the stream is done with it.
    storage = tensor.untyped_storage()
    if storage.data_ptr() not in _pinned:
        _pinned.add(storage.data_ptr())
        finalizer = weakref.finalize(storage, _returned, storage.data_ptr(), storage.nbytes())
        finalizer.atexit = False  # type: ignore[misc]  # The stubs do not declare this property's setter.
    return True


def _returned(address: int, size: int) -> None:
    _pinned.discard(address)
    run.pinned_returned(address, size)


def _host_waits(operator: Operator, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether PyTorch waits for the stream in this call, since the host needs a result."""
    if operator.name == "copy_":
        target, source = args[:2]
        is_blocking = not (args[2] if len(args) > 2 else kwargs.get("non_blocking"))
        if target.is_cuda:
            return bool(is_blocking and not source.is_cuda)
        return is_blocking or not memory.is_pinned(target)
    if operator.name.startswith(("index.", "index_put", "_index_put")):
        # The host counts a mask's elements, and uploads indices that are its own.
        masks = (torch.bool, torch.uint8)
        return any(index.dtype in masks or not index.is_cuda for index in tensors(args[1]))
    tags = operator.overload.tags
    return torch.Tag.data_dependent_output in tags or torch.Tag.dynamic_output_shape in tags
