"""Calls a function right after chosen modules are imported."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:  # Importing `typing` would slow the start of every process.
    from collections.abc import Callable, Iterable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def watch(names: Iterable[str], then: Callable[[str, ModuleType], None]) -> None:
    """Calls `then` for each of these modules: now if it is imported, or else when it is."""
    names = list(names)
    present = [name for name in names if sys.modules.get(name) is not None]
    sys.meta_path.insert(0, _Finder(set(names) - set(present), then))
    for name in present:
        then(name, sys.modules[name])


class _Finder:
    """Lets the other finders find a module, and wraps its loader."""

    def __init__(self, names: set[str], then: Callable[[str, ModuleType], None]) -> None:
        self.names = names
        self.then = then
        self.searching: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another finder may ask all finders in its turn, as numba-cuda's does.
        if name not in self.names or name in self.searching:
            return None
        self.searching.add(name)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self.searching.discard(name)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, name, self)  # type: ignore[assignment]
        return spec

    def imported(self, name: str, module: ModuleType) -> None:
        if name in self.names:
            self.names.discard(name)
            self.then(name, module)


class _Loader:
    """Stands for a module's loader until the module runs."""

    def __init__(self, loader: Any, name: str, finder: _Finder) -> None:
        self._loader = loader
        self._name = name
        self._finder = finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._finder.imported(self._name, module)
