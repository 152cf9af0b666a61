"""Lists a paused program's variables for the debugger, and pauses it at an OOM.

The library calls `VariableLister.send` on a thread of its own, which gets the GIL only where any
thread of the program could. So Python's objects are consistent, wherever the paused thread is.
"""

from __future__ import annotations

import _thread
import atexit
import ctypes
import sys
import time
from collections import Counter
from types import FrameType
from typing import Any

from . import OWN_CODE, collector
from .channel import Channel, Unsupported, immortal, require
from .frames import walk_outwards
from .roots import READS_THREADS, Roots, is_function, is_own
from .scan import HeapScanner

# A thread with one of these functions in its stack has started a backward pass.
BACKWARD_CALLS = ("backward", "_engine_run_backward", "grad")
IN_BACKWARD = "Gradients and saved tensors cannot be read in a backward pass."
INCOMPLETE = "The search stopped at its limit of time, so some may be missing."
SECONDS_BETWEEN_CHECKS = 0.001


def is_in_backward(frame: FrameType) -> bool:
    code = frame.f_code
    return code.co_name in BACKWARD_CALLS and "torch/autograd/" in code.co_filename


class VariableLister:
    """Finds the scopes of the paused thread and of the main one, and has the library scan them."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.scanners: list[HeapScanner] = []
        channel.call("set_variable_lister", immortal(self.send))
        atexit.register(self.finish)

    def finish(self) -> None:
        """Lets a listing that had to wait for the GIL end, before Python finalizes."""
        while self.channel.call("is_listing_variables"):
            time.sleep(SECONDS_BETWEEN_CHECKS)

    def scopes(self, paused: tuple[int, int]) -> tuple[list[object], list[object], bool]:
        """Returns the scopes, outermost first, a description of each, and whether any thread is in
        a backward pass. No frame is kept, since one that returns would keep its variables."""
        innermost = sys._current_frames()
        stacks = {ident: list(walk_outwards(frame)) for ident, frame in innermost.items()}
        # This thread's own frame holds `stacks`, which would make a cycle.
        del innermost, stacks[_thread.get_ident()]
        functions: list[tuple[object, object]] = []
        main = getattr(sys.modules.get("__main__"), "__dict__", {})
        modules = {id(main): main}
        for ident, state in dict([paused, self.channel.main_thread]).items():
            calls: Counter[int] = Counter()
            for frame in stacks.get(ident, ()):
                code = frame.f_code
                if is_own(frame) and not code.co_filename.startswith(OWN_CODE):
                    modules[id(frame.f_globals)] = frame.f_globals
                if is_function(frame) and not code.co_filename.startswith(OWN_CODE):
                    scope = (code, calls[id(code)], state)
                    functions.append((scope, (code.co_name, code.co_filename, is_own(frame))))
                calls[id(code)] += 1
        found: list[tuple[object, object]] = [
            (names, ("<module>", str(names.get("__file__", "")), True))
            for names in modules.values()
        ]
        found.extend(reversed(functions))
        has_backward = any(is_in_backward(frame) for stack in stacks.values() for frame in stack)
        return [scope for scope, _ in found], [label for _, label in found], has_backward

    def scan(self, paused: tuple[int, int], body: dict[str, Any], rows: list[bytes]) -> None:
        require(getattr(sys, "_is_gil_enabled", lambda: True)(), "it runs without the GIL")
        require(READS_THREADS, "3.11.0 leaves half-freed frames in a stack")
        scopes, body["scopes"], has_backward = self.scopes(paused)
        body["note"] = IN_BACKWARD if has_backward else None
        for scanner in self.scanners:
            arrays = scanner.describe()
            results: list[Any] = []
            if arrays and not scanner.request(
                "scan_variables", arrays, Roots(scopes), results, int(not has_backward)
            ):
                body["note"] = INCOMPLETE
            if results:
                rows.append(results[0])
                body["dtypes"].append([str(it).rpartition(".")[2] for it in results[1:]])

    def send(self) -> None:
        number, ident, state = (
            self.channel.call("variable_request", index, result=ctypes.c_size_t)
            for index in range(3)
        )
        body: dict[str, Any] = {"number": number, "scopes": [], "dtypes": [], "note": None}
        rows: list[bytes] = []
        # A collection would free tensors, and so wait for the paused thread.
        with collector.PausedCollector(beside_threads=True):
            try:
                self.scan((ident, state), body, rows)
            except Exception as error:  # noqa: BLE001 - The debugger is owed an answer.
                reason = error if isinstance(error, Unsupported) else repr(error)
                body["note"] = f"Python cannot be asked: {reason}."
            self.channel.send("variables", body, b"[" + b",".join(rows) + b"]")


# The list holds at most one lister.
listers: list[VariableLister] = []


def list_variables_of(scanner: HeapScanner, channel: Channel) -> None:
    """Adds a framework's arrays to what the debugger can list."""
    if channel.reads_python and not listers:
        listers.append(VariableLister(channel))
    for lister in listers:
        lister.scanners.append(scanner)


def pause_at_oom(channel: Channel) -> None:
    """Call this once an OOM has been reported. It waits without the GIL."""
    if channel.call("is_debugged"):
        ctypes.CFUNCTYPE(None)(("gpumem_pause_at_oom", channel.library))()
