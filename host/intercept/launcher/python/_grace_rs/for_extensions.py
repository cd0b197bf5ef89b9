"""The C++ extensions that PyTorch builds as a program runs: `load` and `load_inline`."""

from __future__ import annotations

import functools
import inspect
import os
from typing import Any

from .sources import with_line_option


def keep_lines(cpp_extension: Any) -> None:
    """Builds with line information, in a folder of its own so that ordinary builds stay fresh."""
    compile_now = cpp_extension._jit_compile
    default_folder = cpp_extension._get_build_directory

    @functools.wraps(compile_now)
    def with_lines(*args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(compile_now).bind(*args, **kwargs)
        flags = call.arguments["extra_cuda_cflags"] or []
        call.arguments["extra_cuda_cflags"] = list(with_line_option(flags))
        return compile_now(*call.args, **call.kwargs)

    @functools.wraps(default_folder)
    def own_folder(*args: Any, **kwargs: Any) -> str:
        folder = os.path.join(default_folder(*args, **kwargs), "grace-rs")
        os.makedirs(folder, exist_ok=True)
        return folder

    cpp_extension._jit_compile = with_lines
    cpp_extension._get_build_directory = own_folder
