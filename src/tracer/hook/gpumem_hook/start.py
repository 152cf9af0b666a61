"""Waits for the program to import a framework, and to end."""

from __future__ import annotations

import atexit
from importlib import import_module

from . import collector, errors, frames, imports
from .link import Link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

# This maps a framework's module to the hook's module whose `install` hooks it.
FOLLOWERS = {"torch": "torch_hook", "jax": "jax_hook", "cupy": "cupy_hook"}
# The rest of a plugin's name is its version of CUDA.
XLA_PLUGIN = "jax_plugins.xla_cuda"


def follower_of(name: str) -> str | None:
    if name.startswith(XLA_PLUGIN) and name[len(XLA_PLUGIN) :].isdigit():
        return "xla_plugin"
    return FOLLOWERS.get(name)


class Frameworks:
    """Installs the hook for each framework once, after the program has imported it."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.followed: set[str] = set()

    def action_for(self, name: str) -> imports.Action | None:
        follower = follower_of(name)
        if follower is None or name in self.followed:
            return None

        def follow(module: ModuleType) -> None:
            # Another import hook may import the module itself, and then let it run a second time.
            if name not in self.followed:
                self.followed.add(name)
                self.link.attempt(
                    f"The Python hook could not follow {name}",
                    lambda: import_module(f".{follower}", __package__).follow(module, self.link),
                )

        return follow

    def finish(self) -> None:
        """This is registered first, so it runs after the program's own exit handlers."""
        try:
            self.link.attempt("The last exception was not read", lambda: errors.at_exit(self.link))
            if self.followed and self.link.is_open():
                self.link.send("end", None)
        finally:
            self.link.call("python_ends")


def install(folder: str) -> None:
    link = Link(folder)
    frameworks = Frameworks(link)
    atexit.register(frameworks.finish)
    if link.has_api:
        frames.let_library_read(link)
        link.generations = collector.generations(link)
    imports.watch(frameworks.action_for)
    link.call("hook_loaded")
