"""Numba's CUDA target."""

from __future__ import annotations

import functools
import sys
from typing import Any


def keep_lines(dispatcher: Any) -> None:
    """Compiles as if every function had `lineinfo=True`, under keys of their own in the cache."""
    initialise = dispatcher.CUDADispatcher.__init__
    index_key = dispatcher.CUDACache._index_key

    @functools.wraps(initialise)
    def initialise_with_lines(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        if not self.targetoptions.get("debug"):
            self.targetoptions["lineinfo"] = True

    dispatcher.CUDADispatcher.__init__ = initialise_with_lines
    dispatcher.CUDACache._index_key = lambda *args: (*index_key(*args), "grace-rs")


def name_shared_arrays(cudaimpl: Any) -> None:
    """Names a shared array after the variable that it is assigned to, and not only by a number."""
    numbered = cudaimpl._get_unique_smem_id

    def named(prefix: str) -> str:
        unique: str = numbered(prefix)
        name = _assigned_variable()
        # This is how C++ mangles `unique::name`, of which reports show the last part.
        return f"_ZN{len(unique)}{unique}{len(name)}{name}E" if name else unique

    cudaimpl._get_unique_smem_id = named


def _assigned_variable() -> str | None:
    """The target of the assignment that Numba is lowering, if the program's source names it."""
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_name != "lower_assign":
        frame = frame.f_back
    target = getattr(frame.f_locals.get("inst"), "target", None) if frame else None
    # Numba numbers the versions of a variable after a dot, and starts temporaries with `$`.
    name: str = getattr(target, "name", "").partition(".")[0]
    return name if name.isascii() and name.isidentifier() else None
