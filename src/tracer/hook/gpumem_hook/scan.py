"""Has the library scan the heap for live arrays: what they are called, and what holds them.

No code here may hold an array, or a copy of a scope: another thread's `del` would free nothing.
"""

from __future__ import annotations

import atexit
import ctypes
import gc
import json  # noqa: F401 - To import it during a scan would add to the collector's count.
import os
import sys
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import nullcontext
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from . import collector, errors
from .channel import Channel, require, words
from .frames import program_frames, slot_of

# A program may hit many OOMs, as when it searches for a batch size. Heap scans then take at most
# this share of its time.
SHARE_OF_TIME = 0.05
SKIPPED_TYPES = (type, ModuleType, FunctionType, BuiltinFunctionType, MethodType, FrameType)
COLLECTIONS = (deque, set, frozenset)
# With this flag the code is a function's, and not a module's or a class's.
CO_OPTIMIZED = 1
STANDARD_LIBRARY = os.path.dirname(os.__file__)
STOPPED_EARLY = (
    "The heap scan stopped at its limit of time or memory, so some blocks may lack a name, a shape "
    "or what holds them."
)
ONLY_VARIABLES = (
    "The heap scan cannot read this Python's lists of objects, so it names only what the program's "
    "variables lead to, and finds no reference cycles."
)


class ArrayGetters(NamedTuple):
    """The getters for one framework's arrays. The library's `ScanRequest` describes the fields.

    Each function must be written in C, and must keep the GIL.
    """

    kind: type
    address: object
    item_size: object
    shape: object
    dtype: object
    offset: object = None
    shards: object = None
    unless_overridden: tuple[str, ...] = ()
    conditions: dict[tuple[object, ...], int] | None = None


def is_own(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return "-packages/" not in file and not file.startswith((STANDARD_LIBRARY, "<frozen"))


def is_function(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & CO_OPTIMIZED)


def function_scope(code: CodeType, skipped: int, thread: int = 0) -> object:
    """Describes a running function's variables, as the library's `offer_scope` reads them."""
    slots = {name: slot_of(code, name) for name in code.co_varnames + code.co_cellvars}
    return (code, skipped, slots, thread)


def scopes(channel: Channel) -> list[object]:
    """Returns the scopes of the program's own code, outermost first, since those live longest.

    The library reads a running function's from its frame. Before 3.13, `f_locals` would leave a
    copy there, and so keep alive what the program goes on to delete.
    """
    found: list[object] = []
    calls: Counter[int] = Counter()
    running = list(filter(is_own, program_frames()))
    for frame in filter(is_function, running if channel.reads_python else ()):
        code = frame.f_code
        found.append(function_scope(code, calls[id(code)]))
        calls[id(code)] += 1
    error = errors.uncaught()
    steps = errors.steps_of(error) if error else []
    ended = [step.tb_frame for step in steps if is_own(step.tb_frame)]
    # The exception holds these anyway.
    found.extend(dict(frame.f_locals) for frame in ended if is_function(frame))
    modules = {id(frame.f_globals): frame.f_globals for frame in running + ended}
    main = getattr(sys.modules.get("__main__"), "__dict__", {})
    modules[id(main)] = main
    found.extend(modules.values())
    return found[::-1]


class HeapScanner:
    """Runs heap scans for one framework's arrays, after an OOM and at exit."""

    def __init__(
        self,
        channel: Channel,
        framework: str,
        describe: Callable[[], ArrayGetters | None],
        owners: tuple[object, ...] = (),
        mode: Callable[[], Any] = nullcontext,
    ) -> None:
        """`describe` gives nothing until the framework has started. `owners` is the library's
        `TorchClasses`, and the scan runs inside `mode`."""
        self.channel = channel
        self.loss = f"{framework}'s live arrays could not be listed"
        self.describe = describe
        self.owners = owners
        self.mode = mode
        self.due = 0.0
        collector.fill_gc_padding()
        # The latest handler runs first, so this one comes before the framework shuts down.
        atexit.register(self.at_exit)

    def request(
        self, kind: str, arrays: ArrayGetters, roots: list[object], results: list[Any], *more: int
    ) -> bool:
        """Calls one of the library's scans, and returns whether it ran to its end."""
        heads = self.channel.generations or [0] * collector.MOST_LISTS
        functions = (gc.isenabled, gc.disable, gc.enable)
        objects = (*functions, roots, results, *SKIPPED_TYPES, *COLLECTIONS, *arrays)
        owners = words(map(id, self.owners))
        torch = ctypes.addressof(owners) if self.owners else 0
        with self.mode():
            return bool(self.channel.call(kind, words([*heads, *map(id, objects), torch]), *more))

    def scan_and_send(self) -> None:
        arrays = self.describe()
        if arrays is None:
            return
        require(self.channel.has_api, "this Python lacks a function")
        has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
        require(
            has_gil or collector.is_single_threaded(),
            "without the GIL, other threads cannot be held",
        )
        results: list[Any] = []
        if not self.request("scan", arrays, scopes(self.channel), results):
            self.channel.send("note", STOPPED_EARLY)
        if not self.channel.generations:
            self.channel.send("note", ONLY_VARIABLES)
        if len(results) > 1:
            dtypes = [str(dtype).rpartition(".")[2] for dtype in results[1:]]
            self.channel.send("arrays", {"dtypes": dtypes}, results[0])

    def scan(self) -> None:
        began = time.monotonic()
        if began < self.due:
            return
        # Another thread that fails meanwhile needs no scan of its own.
        self.due = float("inf")
        try:
            with collector.PausedCollector():
                self.channel.attempt(self.loss, self.scan_and_send)
        finally:
            self.due = began + (time.monotonic() - began) / SHARE_OF_TIME

    def at_exit(self) -> None:
        """Scans once more, because a leak need not end in an OOM."""
        if self.channel.is_open():
            self.due = 0.0
            self.scan()
