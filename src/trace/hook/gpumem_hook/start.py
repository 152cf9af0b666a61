"""Waits for the program to import a framework, and to end."""

from __future__ import annotations

import atexit
import sys
from importlib import import_module

from . import errors, frames
from .link import Link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# For each module that is awaited, ours with the `follow` for it.
FOLLOWERS = {"torch": "torch_hook", "jax": "jax_hook", "cupy": "cupy_hook"}
# The rest of a plugin's name is its version of CUDA.
XLA_PLUGIN = "jax_plugins.xla_cuda"


def follower_of(name: str) -> str | None:
    if name.startswith(XLA_PLUGIN) and name[len(XLA_PLUGIN) :].isdigit():
        return "xla_plugin"
    return FOLLOWERS.get(name)


class ImportWatcher:
    """Calls a function after a module's import, and leaves the import itself as it was."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.followed: set[str] = set()

    def ask_other_finders(
        self,
        name: str,
        path: Sequence[str] | None,
        target: ModuleType | None,
    ) -> ModuleSpec | None:
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path, target)
                if spec:
                    return spec
        return None

    def find_spec(
        self,
        name: str,
        path: Sequence[str] | None = None,
        target: ModuleType | None = None,
    ) -> ModuleSpec | None:
        follower = follower_of(name)
        if follower is None or name in self.followed:
            return None
        spec = self.ask_other_finders(name, path, target)
        if spec is None:
            return None
        loader: Any = spec.loader
        # A loader that is a class serves other modules too, so it cannot be patched for one.
        if not hasattr(loader, "exec_module") or isinstance(loader, type):
            return spec
        execute = loader.exec_module

        def execute_and_follow(module: ModuleType) -> None:
            del loader.exec_module
            execute(module)
            self.followed.add(name)
            self.link.attempt(
                f"The Python hook could not follow {name}",
                lambda: import_module("." + follower, __package__).follow(module, self.link),
            )

        loader.exec_module = execute_and_follow
        return spec

    def finish(self) -> None:
        """Registered first, so it runs after the program's own exit handlers."""
        try:
            self.link.attempt("The last exception was not read", lambda: errors.at_exit(self.link))
            if self.followed and self.link.is_open():
                self.link.send("end", None)
        finally:
            self.link.call("python_ends")


def install(folder: str) -> None:
    link = Link(folder)
    link.call("hook_loaded")
    watcher = ImportWatcher(link)
    atexit.register(watcher.finish)
    frames.let_library_read(link)
    sys.meta_path.insert(0, watcher)
