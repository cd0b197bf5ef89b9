"""CuPy's compiler."""

from __future__ import annotations

import functools
from typing import Any

from . import run, sources


def keep_lines(compiler: Any) -> None:
    """Compiles with line information, which leads to the kernel's source.

    The option is part of the cache's key, so entries that lack PTX are neither used nor replaced.
    """
    compile_with_cache = compiler._compile_with_cache_cuda

    @functools.wraps(compile_with_cache)
    def with_lines(source: str, options: tuple[str, ...], *args: Any, **kwargs: Any) -> Any:
        options = sources.with_line_option(options)
        return compile_with_cache(sources.located(_mended(source)), options, *args, **kwargs)

    compiler._compile_with_cache_cuda = with_lines


def _mended(source: str) -> str:
    """Adds the warp barrier that CuPy's kernel for `nonzero` and for masks lacks.

    It counts on a shuffle to order a read before this write. That is a race in the memory model, but
    not one that the user can mend, and the barrier changes no result.
    """
    if "void cupy_nonzero_kernel_incomplete_scan(" not in source or not run.is_emulated():
        return source
    write = "smem[(lane_id + 1) % 32] ="
    return source.replace(write, f"__syncwarp(); {write}")
