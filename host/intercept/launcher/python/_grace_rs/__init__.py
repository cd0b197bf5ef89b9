"""Readies PyTorch, Triton, Numba and CuPy for grace-rs, each as the program imports it.

This package lies in `python` under the run's folder, beside grace-rs's libraries. Every Python
process of a checked program loads it, so it imports nothing heavy itself.
"""

from __future__ import annotations

from . import imports

# After the module on the left is imported, `MODULE.FUNCTION` of this package is called with it.
# These give findings their lines and names, on every backend.
_EVERYWHERE = {
    "triton.compiler.compiler": "for_triton.keep_lines",
    "torch._inductor": "for_inductor.separate_cache",
    "torch.utils.cpp_extension": "for_extensions.keep_lines",
    "numba.cuda.dispatcher": "for_numba.keep_lines",
    "numba.cuda.cudaimpl": "for_numba.name_shared_arrays",
    "cupy.cuda.compiler": "for_cupy.keep_lines",
}
# These do without machine code and without timings, which the emulator has no use for.
_EMULATED = {
    "torch": "for_torch.run_operators_on_host",
    "torch._inductor.runtime.benchmarking": "for_inductor.try_each_choice_once",
    "triton.runtime.autotuner": "for_triton.try_each_configuration_once",
    "triton.backends.nvidia.driver": "for_triton.skip_cache_flush",
    "cuda.bindings.cyruntime": "for_bindings.use_stand_in",
    "cupy": "cupy_on_host.avoid_machine_code",
}

_has_started = False


def start() -> None:
    """Adapts the frameworks that have been imported, and the others once they are.

    A process that grace-rs did not start may call this once it has loaded the libraries of the
    run's folder. A second call does nothing.
    """
    global _has_started
    if not _has_started:
        _has_started = True
        imports.watch([*_EVERYWHERE, *_EMULATED], _adapt)


def _adapt(name: str, module: object) -> None:
    import importlib

    from . import run

    if name in _EVERYWHERE or run.is_emulated():
        file, function = {**_EVERYWHERE, **_EMULATED}[name].split(".")
        try:
            getattr(importlib.import_module(f"{__name__}.{file}"), function)(module)
        except (AttributeError, ImportError) as error:
            # The program goes on: a kernel that then cannot be run or checked is reported by name.
            import warnings

            message = f"grace-rs does not know this version of {name}: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
