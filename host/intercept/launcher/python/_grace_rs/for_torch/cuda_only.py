"""Operators, and options of operators, that PyTorch has only for CUDA, in terms of others."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

aten = torch.ops.aten

_CPU_KEYS = (
    "CPU",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
    "CompositeImplicitAutograd",
)


def on_cpu(name: str, overload: Any) -> Callable[..., Any]:
    """What computes this operator from CPU tensors."""
    if name in _OWN:
        return _OWN[name]
    if name.endswith((".dtype", ".dtype_out")) and name.partition(".")[0].endswith("mm"):
        return functools.partial(_product_with_type, getattr(torch, name.partition(".")[0]))
    if any(torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", k) for k in _CPU_KEYS):
        return overload  # type: ignore[no-any-return]
    from torch._decomp import decomposition_table

    return decomposition_table.get(overload) or functools.partial(_refuse, name)


def _refuse(name: str, *_args: object, **_kwargs: object) -> None:
    raise NotImplementedError(
        f"grace-rs cannot run aten::{name} with no GPU: PyTorch has neither PTX nor a CPU kernel for it"
    )


def _product_with_type(product: Any, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    *factors, dtype = args
    wide = torch.promote_types(dtype, torch.float32)
    result = product(*(factor.to(wide) for factor in factors), **kwargs).to(dtype)
    return result if out is None else out.resize_(result.shape).copy_(result)


def _softmax(overload: Any) -> Callable[..., Any]:
    return lambda x, dim, half_to_float: overload(x.float() if half_to_float else x, dim, False)


def _softmax_gradient(overload: Any) -> Callable[..., Any]:
    return lambda grad, y, dim, input_dtype: overload(grad, y.to(grad.dtype), dim, grad.dtype).to(input_dtype)


def _layer_norm_gradient(grad: Any, x: Any, shape: Any, mean: Any, rstd: Any, *rest: Any) -> Any:
    statistics = mean.to(x.dtype), rstd.to(x.dtype)
    return aten.native_layer_norm_backward.default(grad, x, shape, *statistics, *rest)


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        allowed = attn_mask
        attn_mask = torch.zeros_like(allowed, dtype=query.dtype).masked_fill(~allowed, -torch.inf)
    plain = aten._scaled_dot_product_attention_math
    return plain(query, key, value, attn_mask, dropout_p, is_causal, **options)[0]


def _with_bias(gates: Any, bias: Any) -> Any:
    return gates if bias is None else gates + bias


def _lstm_cell(given: Any, hidden: Any, cell: Any, bias: Any = None, hidden_bias: Any = None) -> Any:
    gates = _with_bias(given, bias) + _with_bias(hidden, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(given: Any, hidden: Any, state: Any, bias: Any = None, hidden_bias: Any = None) -> Any:
    reset, update, new = _with_bias(given, bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = _with_bias(hidden, hidden_bias).chunk(3, 1)
    candidate = (new + (reset + hidden_reset).sigmoid() * hidden_new).tanh()
    return candidate + (update + hidden_update).sigmoid() * (state - candidate), candidate


_OWN: dict[str, Callable[..., Any]] = {
    "_softmax": _softmax(aten._softmax.default),
    "_log_softmax": _softmax(aten._log_softmax.default),
    "_softmax_backward_data": _softmax_gradient(aten._softmax_backward_data.default),
    "_log_softmax_backward_data": _softmax_gradient(aten._log_softmax_backward_data.default),
    "native_layer_norm_backward": _layer_norm_gradient,
    # PyTorch asks these before it calls cuDNN or MIOpen.
    "_use_cudnn_ctc_loss": lambda *_: False,
    "_use_cudnn_ctc_loss.Tensor": lambda *_: False,
    "_use_miopen_ctc_loss": lambda *_: False,
    "_use_miopen_ctc_loss.Tensor": lambda *_: False,
}

# These take tensors on the card, above autograd, which then differentiates their parts.
COMPOSITES: dict[str, Callable[..., Any]] = {
    "scaled_dot_product_attention": _attention,
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_gru_cell": _gru_cell,
}
