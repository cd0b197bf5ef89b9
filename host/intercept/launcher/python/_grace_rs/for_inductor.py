"""Inductor, which writes and tunes the Triton kernels of `torch.compile`."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from . import run

_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"


def separate_cache(_inductor: object) -> None:
    """Moves the cache into a folder of its own within the user's.

    Its keys tell neither whether a cubin has its PTX, nor whether a GPU made the tuner's choice.
    """
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    own = "grace-rs-emulated" if run.is_emulated() else "grace-rs"
    folder = os.environ.get(_VARIABLE) or default_cache_dir()
    if os.path.basename(folder) != own:  # A child process inherits it.
        os.environ[_VARIABLE] = os.path.join(folder, own)


def try_each_choice_once(benchmarking: Any) -> None:
    """Launches each candidate once, in place of hundreds of times, and calls them equally fast."""

    def run_once(_benchmarker: object, launch: Callable[[], object], **options: Any) -> Any:
        launch()
        if options.get("quantiles"):
            return [1.0] * len(options["quantiles"])
        return [1.0] if options.get("return_mode") == "all" else 1.0

    type(benchmarking.benchmarker).benchmark_gpu = run_once
    benchmarking.TritonBenchmarker.benchmark_gpu = run_once
