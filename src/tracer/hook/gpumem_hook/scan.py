"""Has the library scan the heap for live arrays: what they are called, and what holds them.

No code here may hold an array, or a copy of a scope: another thread's `del` would free nothing.
"""

from __future__ import annotations

import atexit
import ctypes
import gc
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache, partial
from types import BuiltinFunctionType, CodeType, FrameType, MethodType, ModuleType, TracebackType
from typing import Any, NamedTuple

from . import collector
from .channel import Channel, require, standard_module, words
from .roots import Roots, find_roots

# A program may hit many OOMs, as when it searches for a batch size. Heap scans then take at most
# this share of its time.
SHARE_OF_TIME = 0.05
# These follow the order of the library's `PythonTypes`.
PYTHON_TYPES = (
    ModuleType,
    CodeType,
    MethodType,
    BuiltinFunctionType,
    type(lru_cache(len)),
    TracebackType,
    FrameType,
)
COLLECTIONS = (deque, set, frozenset)
STOPPED_EARLY = (
    "The heap scan stopped at its limit of time or memory, so some blocks may lack a name, a shape "
    "or what holds them."
)
ONLY_VARIABLES = (
    "The heap scan cannot read this Python's lists of objects, so it names only what the program's "
    "variables lead to, and finds no reference cycles."
)

# To import it during a scan would add to the collector's count.
standard_module("json")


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


def can_hold_threads() -> bool:
    """Without the GIL, nothing keeps other threads from running during a scan."""
    return getattr(sys, "_is_gil_enabled", lambda: True)() or collector.is_single_threaded()


class HeapScanner:
    """Runs heap scans for one framework's arrays, after an OOM, at exit and routinely."""

    def __init__(
        self,
        channel: Channel,
        framework: str,
        describe: Callable[..., ArrayGetters | None],
        owners: tuple[object, ...] = (),
        mode: Callable[[], Any] = nullcontext,
    ) -> None:
        """`describe` gives nothing until the framework has started, and is told if the scan is a
        routine one. `owners` is the library's `TorchClasses`, and the scan runs inside `mode`."""
        self.channel = channel
        self.framework = framework
        self.loss = f"{framework}'s live arrays could not be listed"
        self.describe = describe
        self.owners = owners
        self.mode = mode
        self.due = 0.0
        collector.fill_gc_padding()
        # The latest handler runs first, so this one comes before the framework shuts down.
        atexit.register(self.at_exit)

    def request(
        self, kind: str, arrays: ArrayGetters, roots: Roots, results: list[Any], *more: int
    ) -> bool:
        """Calls one of the library's scans, and returns whether it ran to its end."""
        heads = self.channel.generations or [0] * collector.MOST_LISTS
        functions = (gc.isenabled, gc.disable, gc.enable)
        objects = (*functions, *roots, results, *PYTHON_TYPES, *COLLECTIONS, *arrays)
        owners = words(map(id, self.owners))
        torch = ctypes.addressof(owners) if self.owners else 0
        with self.mode():
            return bool(self.channel.call(kind, words([*heads, *map(id, objects), torch]), *more))

    def send(self, occasion: str, results: list[Any]) -> None:
        if len(results) > 1:
            dtypes = [str(dtype).rpartition(".")[2] for dtype in results[1:]]
            body = {"occasion": occasion, "dtypes": dtypes, "are_xlas": self.framework == "JAX"}
            self.channel.send("arrays", body, results[0])

    def scan_and_send(self, occasion: str, kind: str = "scan", *more: int) -> bytes:
        """Returns the rows that it has sent, as JSON."""
        arrays = self.describe()
        if arrays is None:
            return b""
        require(self.channel.has_api, "this Python lacks a function")
        require(can_hold_threads(), "without the GIL, other threads cannot be held")
        results: list[Any] = []
        roots = find_roots(self.channel, occasion == "exit")
        is_whole = self.request(kind, arrays, roots, results, *more)
        if not is_whole and occasion != "exit":
            self.channel.send("note", STOPPED_EARLY)
        if not self.channel.generations:
            self.channel.send("note", ONLY_VARIABLES)
        self.send(occasion, results)
        return results[0] if results else b""

    def scan_as_we_attach(self, is_idle: bool) -> bytes:
        rows: list[bytes] = []
        self.channel.attempt(
            self.loss, lambda: rows.append(self.scan_and_send("attach", "scan_attached", is_idle))
        )
        return b"".join(rows)

    def scan_routinely(self) -> None:
        is_scanning = self.due == float("inf")
        arrays = None if is_scanning or not can_hold_threads() else self.describe(is_routine=True)
        if arrays is not None:
            results: list[Any] = []
            self.request("scan_routine", arrays, find_roots(self.channel), results)
            self.send("routine", results)

    def scan(self, occasion: str = "oom") -> None:
        began = time.monotonic()
        if began < self.due:
            return
        # Another thread that fails meanwhile needs no scan of its own.
        self.due = float("inf")
        try:
            with collector.PausedCollector():
                self.channel.attempt(self.loss, partial(self.scan_and_send, occasion))
        finally:
            self.due = began + (time.monotonic() - began) / SHARE_OF_TIME

    def at_exit(self) -> None:
        """Scans once more, because a leak need not end in an OOM."""
        if self.channel.is_open():
            self.due = 0.0
            self.scan("exit")
