"""Calls a function after a module's import, and leaves the import itself as it was.

It takes no place in `sys.meta_path`, where one finder can get ahead of another or ask it again. It
wraps the function that asks all of them, and so sees their final answer.
"""

from __future__ import annotations

import sys
from functools import wraps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Action = Callable[[ModuleType], None]

# The second has its own name for the function, if it has been imported by now.
HOLDERS = ("_frozen_importlib", "importlib.util")


class WatchedLoader:
    """Wraps a module's loader until the module has run, since the loader may serve others too."""

    def __init__(self, spec: ModuleSpec, action: Action) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._action = action

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._loader.__class__

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        if id(self._spec.loader) == id(self):
            self._spec.loader = self._loader
        if getattr(module, "__loader__", None) is self:
            module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._action(module)


def watch(action_for: Callable[[str], Action | None]) -> None:
    """`action_for` is asked about each module that is looked for from now on."""
    find_spec = vars(sys.modules[HOLDERS[0]])["_find_spec"]

    @wraps(find_spec)
    def find_and_watch(name: str, *more: Any, **named: Any) -> Any:
        spec = find_spec(name, *more, **named)
        action = action_for(name)
        if action and spec and hasattr(spec.loader, "exec_module"):
            spec.loader = WatchedLoader(spec, action)
        return spec

    for holder in map(sys.modules.get, HOLDERS):
        if getattr(holder, "_find_spec", None) is find_spec:
            vars(holder)["_find_spec"] = find_and_watch


def finished(name: str) -> ModuleType | None:
    """Returns a module if the program has imported it, and no thread is still doing so."""
    module = sys.modules.get(name)
    return None if getattr(getattr(module, "__spec__", None), "_initializing", False) else module


def catch_up(action_for: Callable[[str], Action | None]) -> None:
    """Acts on the modules that have been imported already."""
    for name in list(sys.modules):
        action = action_for(name)
        module = action and finished(name)
        if action and module:
            action(module)


def release_of(module: Any) -> tuple[int, ...]:
    """Returns the major and minor numbers of a module's `__version__`."""
    return tuple(map(int, module.__version__.split(".")[:2]))
