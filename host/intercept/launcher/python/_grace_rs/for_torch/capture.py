"""Operators in CUDA graphs. Each becomes a host node, which computes it at every replay."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from .. import run
from . import memory
from .memory import Views, mapped, tensors

if TYPE_CHECKING:
    from .operator import Operator

# What each host node does, by the number that it is called with.
_steps: dict[int, Callable[[], None]] = {}
_numbers = itertools.count(1)
# What went wrong in host nodes, which have nobody to raise it to.
_errors: list[BaseException] = []


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # type: ignore[untyped-decorator]
def _run_step(number: int) -> None:
    try:
        with torch.inference_mode():
            _steps[number]()
    except BaseException as error:
        _errors.append(error)


def record(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """Adds a call to the graph that is being captured, and gives the tensors that it will fill."""
    tags = operator.overload.tags
    if torch.Tag.data_dependent_output in tags or operator.name in ("nonzero", "masked_select"):
        memory.wait()  # This fails, and ends the capture, as the operator does on a GPU.
    outputs = operator.outputs(args, kwargs)
    result = _allocate_results(operator, outputs, args, kwargs)
    fresh = [not any(tensor is output for output in outputs) for tensor in tensors(result)]
    # As on a GPU, the graph holds addresses. It must not keep tensors from being reused.
    arguments = mapped(_unowned, args)
    keywords = {name: mapped(_unowned, value) for name, value in kwargs.items()}
    targets = [_unowned(tensor) for tensor in tensors(result)]

    def step() -> None:
        view = Views().of
        values = operator.on_cpu(
            *mapped(view, arguments), **{k: mapped(view, v) for k, v in keywords.items()}
        )
        for target, value, is_fresh in zip(targets, tensors(values), fresh):
            if is_fresh:
                view(target).copy_(value)

    number = next(_numbers)
    _steps[number] = step
    stream = memory.current_stream()
    memory.check(run.runtime().cudaLaunchHostFunc(stream, _run_step, ctypes.c_void_p(number)))
    return result


def _allocate_results(
    operator: Operator, outputs: list[Any], args: Any, kwargs: dict[str, Any]
) -> Any:
    """Learns the shapes of the results from a trial on zeros, since the inputs do not exist yet."""
    trial = {
        id(t): torch.zeros_like(t, device=memory.CPU)
        for t in tensors([args, list(kwargs.values())])
    }

    def call(function: Callable[..., Any]) -> Any:
        keywords = {k: mapped(lambda t: trial[id(t)], v) for k, v in kwargs.items()}
        return function(*mapped(lambda t: trial[id(t)], args), **keywords)

    is_random = torch.Tag.nondeterministic_seeded in operator.overload.tags
    try:
        result = None if is_random else call(operator.on_cpu)
    except RuntimeError:  # Zeros are not valid for everything: a division of integers, say.
        result = None
    if result is None and (is_random or operator.overload._schema.returns):
        trial = {key: tensor.to("meta") for key, tensor in trial.items()}
        result = call(operator.overload)
    originals = {id(trial[id(output)]): output for output in outputs}
    for output in outputs:
        if output.shape != trial[id(output)].shape:
            output.resize_(trial[id(output)].shape)
    return mapped(
        lambda t: originals[id(t)] if id(t) in originals else memory.allocate_like(t), result
    )


def _unowned(tensor: Any) -> Any:
    """A tensor at the same address, which does not own its memory."""
    if not tensor.is_cuda:
        # A GPU's kernel takes a CPU scalar by value.
        return tensor.clone() if tensor.dim() == 0 and not tensor.is_pinned() else tensor
    own = tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        own.data_ptr(), tensor.device, own.nbytes()
    )
    alias = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    alias.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    torch._C._set_conj(alias, tensor.is_conj())
    torch._C._set_neg(alias, tensor.is_neg())
    return alias


def wait_after_replays() -> None:
    """Host nodes need the interpreter's lock, which a later call might hold as it waits for them."""
    replay = torch.cuda.CUDAGraph.replay

    @functools.wraps(replay)
    def replay_and_wait(graph: Any) -> None:
        replay(graph)
        if _steps and not torch._C._cuda_isCurrentStreamCapturing():
            memory.wait()
        if _errors:
            error = _errors[0]
            _errors.clear()
            raise error

    torch.cuda.CUDAGraph.replay = replay_and_wait
