"""Lets a report show the lines of CUDA C++ that a Python program compiles."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import sysconfig
from collections.abc import Sequence

from . import run


def with_line_option(options: Sequence[str]) -> tuple[str, ...]:
    """Options of nvcc or NVRTC, with one that keeps lines and PTX in the machine code."""
    if {"-G", "--device-debug", "-lineinfo", "--generate-line-info"} & set(options):
        return tuple(options)
    return (*options, "--generate-line-info")


def located(source: str) -> str:
    """`source` after a `#line` directive: for the Python file that spells it, or else for a copy."""
    for path in _own_files():
        text = _read(path)
        start = text.find(source)
        if start >= 0 and source.strip():
            line = text.count("\n", 0, start) + 1
            return f'#line {line} "{path}"\n{source}'
    return f'#line 1 "{_keep(source)}/kernel.cu"\n{source}'


def _own_files() -> list[str]:
    """The files of the modules that are neither Python's nor installed."""
    installed = (sysconfig.get_path("stdlib"), str(run.FOLDER))
    # Reading an attribute would make a lazy module load.
    modules = [module for module in list(sys.modules.values()) if type(module) is type(sys)]
    paths = (vars(module).get("__file__") for module in modules)
    return [
        os.path.abspath(path)
        for path in paths
        if isinstance(path, str)
        and path.endswith(".py")
        and "-packages/" not in path
        and not path.startswith(installed)
        and not set(path) & set('"\\\n')
    ]


@functools.cache
def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8") as file:
            return file.read()
    except (OSError, ValueError):
        return ""


def _keep(source: str) -> str:
    """Leaves `source` in the run's folder, as the hook on NVRTC does, and gives its name there."""
    data = source.encode(errors="replace")
    name = f"nvrtc-{hashlib.sha256(data).hexdigest()[:12]}"
    with contextlib.suppress(OSError):  # The report then has line numbers without their text.
        with open(run.FOLDER / f"{name}.source", "xb") as file:
            file.write(data)
    return name
