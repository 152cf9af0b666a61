"""Puts a program's PyTorch on the simulated GPU, and stops a program that cannot run there."""

from __future__ import annotations

import ctypes
import os
import sys
from functools import partial
from importlib import import_module

from . import dry_network, imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from .channel import Channel

# The supervisor's dry_run/mod.rs writes the simulated library here, in the run's folder.
LIBRARY = "lib/libcuda.so.1"
# This starts with the number of GPUs, as protocol/simulated.rs writes it.
NODE_VARIABLE = "GPUMEM_SIMULATED_GPUS"
CUDA_VERSIONS = ("12", "13")
OLDEST_PYTORCH = (2, 6)
# This is the exit code of a program that a dry run cannot follow.
UNSUPPORTED = 2
ONLY_PYTORCH = "A dry run simulates the GPU only for PyTorch, and this program uses {}."
NO_COMPILER = (
    "A dry run does not support torch.compile. Set TORCHDYNAMO_DISABLE=1 to run the program "
    "without it, which tends to need more memory."
)


def problem_with(version: Any) -> str | None:
    """Returns why a dry run cannot use the PyTorch with this `torch.version`, if it cannot."""
    name = f"PyTorch {version.__version__}"
    if (version.cuda or "").partition(".")[0] not in CUDA_VERSIONS:
        built_for = "ROCm" if getattr(version, "hip", None) else "the CPU only"
        built_for = f"CUDA {version.cuda}" if version.cuda else built_for
        return (
            f"A dry run needs a PyTorch for CUDA 12 or 13, and {name} is built for {built_for}. "
            "The one on PyPI will do, and needs no driver: pip install --force-reinstall torch"
        )
    if imports.release_of(version) < OLDEST_PYTORCH:
        return f"A dry run needs PyTorch 2.6 or later, and this is {name}."
    return None


class DryRun:
    """Acts on each module that matters to a dry run, as the program imports it."""

    def __init__(self, channel: Channel, iterations: int) -> None:
        self.channel = channel
        self.iterations = iterations
        self.actions: dict[str, imports.Action] = {
            "torch": self.follow_torch,
            "torch._C": lambda _: self.redirect(),
            "torch._dynamo.output_graph": self.forbid_compiling,
            "triton.runtime.jit": partial(skip_kernels, "JITFunction"),
            "triton.runtime.autotuner": partial(skip_kernels, "Autotuner"),
            "jax._src.xla_bridge": self.forbid_jax,
        }

    def stop(self, reason: str) -> NoReturn:
        """Ends the process, because an exception could be caught and the run go on in silence."""
        from .dry_ending import exit_now

        print(f"gpumem-tui: {reason}", file=sys.stderr)
        self.channel.send("note", reason)
        exit_now(UNSUPPORTED)

    def action_for(self, name: str) -> imports.Action | None:
        # The runtime is loaded by now, and PyTorch's libraries call it as they load.
        if name == "torch._C":
            problem = problem_with(import_module("torch.version"))
            if problem:
                self.stop(problem)
            self.redirect()
        return self.actions.get(name)

    def redirect(self) -> None:
        self.library = ctypes.PyDLL(os.path.join(self.channel.folder, LIBRARY))
        if not self.library.gpumem_redirect_libraries() & 1:
            self.stop("This system does not let a dry run redirect CUDA's libraries (mprotect).")

    def follow_torch(self, torch: Any) -> None:
        # Another import hook may import the module itself, and then let it run a second time.
        if self.actions.pop("torch", None) is None:
            return
        from .dry_ending import Ending
        from .dry_operations import Interceptor

        ending = Ending(torch, self.channel, self.iterations)
        self.interceptor = Interceptor(torch, self.library, self.channel, ending.after_operations)
        torch.cuda._lazy_call(self.interceptor.install)
        ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
        if ranks.isdecimal() and int(ranks) > int(os.environ[NODE_VARIABLE].partition(",")[0]):
            advice = f"--devices {ranks} gives each its own"
            self.channel.send("doubt", f"There are more ranks than simulated GPUs; {advice}.")

    def forbid_compiling(self, module: Any) -> None:
        """Dynamo makes an `OutputGraph` when it first traces a function, not for a decorator."""
        module.OutputGraph.__init__ = lambda *_, **__: self.stop(NO_COMPILER)

    def forbid_jax(self, module: Any) -> None:
        """A PyTorch program may import JAX, so long as it starts no backend."""
        module.backends = lambda: self.stop(ONLY_PYTORCH.format("JAX"))


def skip_kernels(kind: str, module: Any) -> None:
    """A Triton kernel would do nothing, so it need not be compiled or tuned."""
    getattr(module, kind).run = lambda *_, **__: None


def install(channel: Channel, iterations: int) -> None:
    dry_network.install()
    imports.watch(DryRun(channel, iterations).action_for)
