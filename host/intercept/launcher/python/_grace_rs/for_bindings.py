"""cuda.bindings, through which CuPy and cuda.core call the runtime."""

from __future__ import annotations

import ctypes
from typing import Any

from . import run


def use_stand_in(cyruntime: Any) -> None:
    """Points the table that other Cython modules import at the stand-in runtime.

    The package holds a static runtime with no symbols, which cannot start on the stand-in driver.
    """
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
    set_pointer = prototype(("PyCapsule_SetPointer", ctypes.pythonapi))
    for name, capsule in cyruntime.__pyx_capi__.items():
        if name.startswith("cuda") and hasattr(run.runtime(), name):
            set_pointer(capsule, ctypes.cast(getattr(run.runtime(), name), ctypes.c_void_p))
