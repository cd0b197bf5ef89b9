"""CuPy's compiler."""

from __future__ import annotations

import functools
from typing import Any

from . import sources


def keep_lines(compiler: Any) -> None:
    """Compiles with line information, which leads to the kernel's source.

    The option is part of the cache's key, so entries that lack PTX are neither used nor replaced.
    """
    compile_with_cache = compiler._compile_with_cache_cuda

    @functools.wraps(compile_with_cache)
    def with_lines(source: str, options: tuple[str, ...], *args: Any, **kwargs: Any) -> Any:
        options = sources.with_line_option(options)
        return compile_with_cache(sources.located(source), options, *args, **kwargs)

    compiler._compile_with_cache_cuda = with_lines
