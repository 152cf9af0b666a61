"""Waits for the program to import a framework, and to end."""

from __future__ import annotations

import atexit
import os
import sys
from importlib import import_module

from . import collector, errors, frames, imports
from .channel import Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

# This maps a framework's module to the hook's module whose `install` hooks it.
FRAMEWORK_HOOKS = {"torch": "torch_hook", "jax": "jax_hook", "cupy": "cupy_hook"}
HOOK_MODULES = {
    **FRAMEWORK_HOOKS,
    "_pytest.runner": "pytest_hook",
    "IPython.core.compilerop": "ipython_hook",
}
# In a dry run, the supervisor sets this variable to the number of iterations.
DRY_RUN = "GPUMEM_DRY_RUN"
EXAMPLES = "gpumem_examples"
# The rest of a plugin's name is its version of CUDA.
XLA_PLUGIN = "jax_plugins.xla_cuda"


def hook_module_of(name: str) -> str | None:
    if name.startswith(XLA_PLUGIN) and name[len(XLA_PLUGIN) :].isdigit():
        return "xla_plugin"
    return HOOK_MODULES.get(name)


class FrameworkHooks:
    """Installs the hook for each framework once, after the program has imported it."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.followed: set[str] = set()

    def action_for(self, name: str) -> imports.Action | None:
        hook_module = hook_module_of(name)
        if hook_module is None or name in self.followed or self.channel.is_detached():
            return None

        def follow(module: ModuleType) -> None:
            # Another import hook may import the module itself, and then let it run a second time.
            if name not in self.followed and not self.channel.is_detached():
                self.followed.add(name)
                self.channel.attempt(
                    f"The Python hook could not follow {name}",
                    lambda: import_module(f".{hook_module}", __package__).install(
                        module, self.channel
                    ),
                )

        return follow

    def finish(self) -> None:
        """Under `run` this is registered first, so it runs after the program's exit handlers."""
        try:
            self.channel.attempt(
                "The last exception was not read", lambda: errors.at_exit(self.channel)
            )
            if self.followed & FRAMEWORK_HOOKS.keys() and self.channel.is_open():
                self.channel.send("end", None)
        finally:
            self.channel.call("python_ends")


def offer_examples() -> None:
    """The supervisor's folder.rs has put the examples beside sitecustomize.py."""
    package = sys.modules[EXAMPLES] = type(sys)(EXAMPLES)
    package.__path__ = [os.path.join(os.environ.get("GPUMEM_TRACE_SITE", ""), EXAMPLES)]


def prepare(channel: Channel) -> FrameworkHooks:
    """Tests this Python's private structures, and hands them to the library."""
    frameworks = FrameworkHooks(channel)
    atexit.register(frameworks.finish)
    if channel.has_api:
        frames.let_library_read(channel)
        channel.generations = collector.generations(channel)
    channel.call("hook_loaded")
    return frameworks


def install(folder: str) -> None:
    offer_examples()
    channel = Channel(folder)
    frameworks = prepare(channel)
    if DRY_RUN in os.environ:
        import_module(".dry_run", __package__).install(channel, int(os.environ[DRY_RUN]))
    imports.watch(frameworks.action_for)
    # A .pth file may have imported a framework.
    imports.catch_up(frameworks.action_for)
