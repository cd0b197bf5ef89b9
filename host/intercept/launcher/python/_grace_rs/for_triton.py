"""Triton and Gluon."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any


def keep_lines(compiler: Any) -> None:
    """Overrides `TRITON_DISABLE_LINE_INFO`, without which a cubin holds no PTX.

    The variable is part of the cache's key, so entries that lack lines are neither used nor replaced.
    """
    read_variables = compiler.get_cache_invalidating_env_vars

    def with_lines() -> Any:
        os.environ.pop("TRITON_DISABLE_LINE_INFO", None)
        if hasattr(compiler, "knobs"):
            vars(compiler.knobs.compilation).pop("disable_line_info", None)
        return read_variables()

    compiler.get_cache_invalidating_env_vars = with_lines


def try_each_configuration_once(autotuner: Any) -> None:
    """Launches every configuration once, so that all are checked, and takes the first that runs.

    The emulator's timings say nothing of a GPU's, so none is taken, and none is stored on disk.
    """

    def run_once(launch: Callable[[], object], quantiles: Sequence[float]) -> list[float]:
        launch()
        return [1.0] * len(quantiles)

    def skip_disk(_tuner: object, _key: object, _configs: object, tune: Callable[[], None]) -> bool:
        tune()
        return False

    initialise = autotuner.Autotuner.__init__

    @functools.wraps(initialise)
    def initialise_untimed(tuner: Any, *args: Any, **kwargs: Any) -> None:
        initialise(tuner, *args, **kwargs)
        tuner.do_bench = run_once

    autotuner.Autotuner.__init__ = initialise_untimed
    autotuner.Autotuner.check_disk_cache = skip_disk


def skip_cache_flush(driver: Any) -> None:
    """`do_bench` clears 256 MiB before each launch, to empty a cache that the emulator lacks."""

    def small_buffer(_driver: object) -> Any:
        import torch

        return torch.empty(1, dtype=torch.int, device="cuda")

    driver.CudaDriver.get_empty_cache_for_benchmark = small_buffer
