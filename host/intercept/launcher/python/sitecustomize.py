"""Python imports this as it starts, since grace-rs puts this folder first on its path."""

import os
import sys


def _start() -> None:
    import importlib.machinery
    import importlib.util

    import _grace_rs

    _grace_rs.start()
    # This file hides any other of its name, which must still run.
    here = os.path.dirname(os.path.abspath(__file__))
    others = [entry for entry in sys.path if os.path.abspath(entry) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if sys.version_info >= (3, 9):  # noqa: UP036
    _start()
