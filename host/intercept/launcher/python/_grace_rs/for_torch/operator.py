"""One operator's replacement for its CUDA kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from . import capture, cuda_only, memory, order, precision, seeds
from .memory import Views, mapped, tensors

_KEYS = torch._C.DispatchKey
# The program's autocast and dispatch modes have had their say on the CUDA call already.
_SKIPPED = torch._C.DispatchKeySet(_KEYS.AutocastCPU).add(_KEYS.Python).add(_KEYS.PythonTLSSnapshot)


class Operator:
    """Called by the dispatcher with the operator's arguments. It is looked up at its first call."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.title = "aten::" + name.partition(".")[0]

    @functools.cached_property
    def overload(self) -> Any:
        packet, _, overload = self.name.partition(".")
        return getattr(getattr(torch.ops.aten, packet), overload or "default")

    @functools.cached_property
    def written(self) -> list[tuple[int, str]]:
        """The position and the name of each argument that it writes to."""
        arguments = enumerate(self.overload._schema.arguments)
        return [(i, a.name) for i, a in arguments if a.alias_info and a.alias_info.is_write]

    @functools.cached_property
    def strict_tensors(self) -> list[int]:
        """Where the dispatcher may hand over a number for a tensor, but will not take one back."""
        if torch._C._should_allow_numbers_as_tensors(self.name.partition(".")[0]):
            return []
        arguments = enumerate(self.overload._schema.arguments)
        return [i for i, a in arguments if str(a.type) in ("Tensor", "Optional[Tensor]")]

    @functools.cached_property
    def needs_one_device(self) -> bool:
        return torch.Tag.pointwise in self.overload.tags or self.name in (
            "mm",
            "bmm",
            "addmm",
            "cat",
        )

    @functools.cached_property
    def on_cpu(self) -> Callable[..., Any]:
        """The operator for CPU tensors, with the types of results that CUDA's has."""
        function = cuda_only.on_cpu(self.name, self.overload)
        function = precision.widened(self.name, function, self.outputs)
        return seeds.seeded(self.overload, function)

    def outputs(self, args: Any, kwargs: dict[str, Any]) -> list[Any]:
        """The tensors among these arguments that it writes to."""
        return tensors([args[i] if i < len(args) else kwargs.get(n) for i, n in self.written])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(_SKIPPED):
            if self.needs_one_device:
                _require_one_device([args, list(kwargs.values())])
            args = _with_tensors_at(self.strict_tensors, args)
            if kwargs.get("device") is not None:
                kwargs["device"] = memory.CPU
            if torch._C._cuda_isCurrentStreamCapturing():
                return capture.record(self, args, kwargs)
            memory.wait()
            result = self._run(args, kwargs)
            order.note(self, args, kwargs, result)
            return result

    def _run(self, args: Any, kwargs: dict[str, Any]) -> Any:
        outputs = self.outputs(args, kwargs)
        try:
            return self._run_on(Views().of, outputs, args, kwargs)
        except RuntimeError as error:
            if "not resizable" not in str(error):
                raise
        # A view cannot grow, so an output that has to is given memory of its own.
        views = Views()

        def growable(tensor: Any) -> Any:
            view = views.of(tensor)
            return view.clone() if any(tensor is output for output in outputs) else view

        return self._run_on(growable, outputs, args, kwargs)

    def _run_on(
        self, to_cpu: Callable[[Any], Any], outputs: list[Any], args: Any, kwargs: dict[str, Any]
    ) -> Any:
        on_cpu: dict[int, Any] = {}

        def once(tensor: Any) -> Any:
            if id(tensor) not in on_cpu:
                on_cpu[id(tensor)] = to_cpu(tensor)
            return on_cpu[id(tensor)]

        result = self.on_cpu(*mapped(once, args), **{k: mapped(once, v) for k, v in kwargs.items()})
        originals = {}
        for output in outputs:
            originals[id(on_cpu[id(output)])] = output
            if output.is_cuda:
                _write_back(on_cpu[id(output)], output)
        return mapped(
            lambda t: originals[id(t)] if id(t) in originals else memory.upload(t), result
        )


def _with_tensors_at(positions: list[int], args: tuple[Any, ...]) -> tuple[Any, ...]:
    """`args` with each number at these positions as a tensor that promotes types as it would."""
    numbers = [i for i in positions if i < len(args) and isinstance(args[i], (int, float, complex))]
    if not numbers:
        return args
    other, changed = tensors(args)[-1], list(args)
    for i in numbers:
        changed[i] = torch.tensor(args[i], dtype=torch.result_type(other, args[i]), device="cpu")
    return tuple(changed)


def _write_back(on_cpu: Any, output: Any) -> None:
    """Gives `output` the shape and the values of what stood for it, if that was no plain view."""
    is_reshaped = on_cpu.shape != output.shape
    if is_reshaped:
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEYS.ADInplaceOrView)):
            output.resize_(on_cpu.shape)
            output.as_strided_(on_cpu.shape, torch.empty_like(on_cpu, device="meta").stride())
        memory.wait()  # Growing a storage copies it.
    if is_reshaped or on_cpu.untyped_storage().resizable():
        Views().of(output).copy_(on_cpu.clone())


def _require_one_device(arguments: Any) -> None:
    """The CPU's operator would take the mixture that CUDA's refuses."""
    if any(not tensor.is_cuda and tensor.dim() > 0 for tensor in tensors(arguments)):
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            "cuda:0 and cpu!"
        )
