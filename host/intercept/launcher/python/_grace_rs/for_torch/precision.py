"""Computes in `float32` what the CPU cannot do, or does slowly, in a narrower type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .memory import mapped, tensors

_WIDER = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.complex32: torch.complex64,
}
# A GPU accumulates these in `float32` too. Most CPUs take a hundred times as long without it.
_PRODUCTS = {
    "_addmm_activation",
    "_convolution",
    "addbmm",
    "addmm",
    "addmv",
    "baddbmm",
    "bmm",
    "convolution",
    "convolution_backward",
    "dot",
    "mm",
}
# CUDA's kernels give their statistics, the results after the first, in `float32`.
_NORMS = {"native_layer_norm", "native_batch_norm", "_native_batch_norm_legit"}
_NORM_GRADIENTS = {"native_layer_norm_backward", "native_batch_norm_backward"}


def widened(
    name: str,
    function: Callable[..., Any],
    outputs: Callable[[Any, dict[str, Any]], list[Any]],
) -> Callable[..., Any]:
    """`function`, for narrow types too. `outputs` picks the arguments that it writes to."""
    packet, _, overload = name.partition(".")
    is_always_wide = packet.rstrip("_") in _PRODUCTS | _NORMS | _NORM_GRADIENTS
    is_always_wide &= not overload.startswith("dtype")

    def call(*args: Any, **kwargs: Any) -> Any:
        if not is_always_wide:
            try:
                return function(*args, **kwargs)
            except RuntimeError as error:
                if not any(word in str(error) for word in ("Half", "BFloat16")):
                    raise
                if not any(word in str(error) for word in ("not implemented", "support")):
                    raise
        given = tensors([args, list(kwargs.values())])
        narrow = next((tensor.dtype for tensor in given if tensor.dtype in _WIDER), None)
        is_mixed = packet in _PRODUCTS and any(tensor.dtype != narrow for tensor in given)
        if narrow is None or is_mixed:
            return function(*args, **kwargs)
        wide = {id(t): t.to(_WIDER[t.dtype]) if t.dtype in _WIDER else t for t in given}
        wide_kwargs = {k: mapped(lambda t: wide[id(t)], v) for k, v in kwargs.items()}
        result = function(*mapped(lambda t: wide[id(t)], args), **wide_kwargs)
        written = {id(wide[id(output)]): output for output in outputs(args, kwargs)}
        if packet in _NORMS:  # The schemas do not say that running statistics are written.
            written.update({id(wide[id(t)]): t for t in tensors(args[3:5])})
        for output in written.values():
            if output is not wide[id(output)]:
                output.resize_(wide[id(output)].shape).copy_(wide[id(output)])

        def narrowed(tensor: Any) -> Any:
            if id(tensor) in written:
                return written[id(tensor)]
            if tensor.dtype == torch.complex64 and narrow != torch.bfloat16:
                return tensor.to(torch.complex32)
            real = torch.float16 if narrow == torch.complex32 else narrow
            return tensor.to(real) if tensor.dtype == torch.float32 else tensor

        if packet in _NORMS and not overload.endswith("out"):
            return (narrowed(result[0]), *result[1:])
        return mapped(narrowed, result)

    return call
