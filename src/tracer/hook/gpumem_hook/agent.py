"""Attaches the hook to a program that is already running, serves the supervisor, and detaches."""

from __future__ import annotations

import _thread
import ctypes
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

from . import imports, routine, start
from .channel import Channel, is_from_signal_handler, require, standard_module, words
from .scan import HeapScanner

# These are the values of the library's `AgentRequest`.
SCAN, DETACH, SUBSCRIBE, END = 1, 2, 3, 4
# These are in seconds.
WAIT_FOR_MAIN_THREAD = 0.25
IDLE_CPU_TIME = 0.01
WAIT_FOR_QUIET = 0.04
NAP = 0.0005
NEVER_QUIET = (
    "XLA kept allocating while its use was read, so that may be off by the buffers of that moment."
)


class Resident:
    """What stays in the program from one attachment to the next."""

    instance: Resident | None = None

    def __init__(self, folder: str) -> None:
        for name in ("functools", "json", "signal"):
            standard_module(name)
        self.channel = Channel(folder)
        self.frameworks = start.prepare(self.channel)
        self.is_watching_imports = False

    def follow_frameworks(self) -> None:
        for resume in self.channel.on_attach:
            self.channel.attempt("Tracing was not resumed", resume)
        if not self.is_watching_imports:
            self.is_watching_imports = True
            imports.watch(self.frameworks.action_for)
        imports.catch_up(self.frameworks.action_for)


def loaded_hooks() -> dict[str, Any]:
    """Returns the hook's module for each framework that the program has imported, by its name."""
    hooks = start.FRAMEWORK_HOOKS.items()
    return {
        it: import_module(f".{hook}", __package__) for it, hook in hooks if imports.finished(it)
    }


class Agent:
    """One attachment. All of it runs on our own thread, but for what it hands to the main one."""

    def __init__(self, folder: str, pid: int, traces: bool, with_uses: bool) -> None:
        self.resident = Resident.instance = Resident.instance or Resident(folder)
        self.channel = channel = self.resident.channel
        self.traces, self.with_uses = traces, with_uses
        channel.folder, channel.pid = folder, pid
        channel.find_main_thread()
        # These are the addresses of the arrays that the first scan has found.
        self.addresses: list[int] = []
        # The whole program slept while we last waited for its main thread.
        self.is_idle = False

    def without_gil(self, name: str, *arguments: Any, result: Any = ctypes.c_bool) -> Any:
        """Works like `Channel.call`, while the program's threads run on."""
        signature = ctypes.CFUNCTYPE(result, *[ctypes.c_void_p] * len(arguments))
        return signature((f"gpumem_{name}", self.channel.library))(*arguments)

    def scanners(self) -> list[HeapScanner]:
        hooks = loaded_hooks().items()
        return [hook.scanner_for(sys.modules[name], self.channel) for name, hook in hooks]

    def on_main_thread(self, work: Callable[[], None]) -> None:
        """Between two of its own instructions the main thread is changing nothing, so a scan there
        can read more. If it does not come to that in time, as when it is idle, or fails there, we
        do the work."""
        done = _thread.allocate_lock()
        done.acquire()
        has_succeeded = False

        def job() -> None:
            nonlocal has_succeeded
            try:
                work()
                has_succeeded = True
            except Exception as error:
                if is_from_signal_handler(error):
                    raise
            finally:
                done.release()

        self.is_idle, used = False, time.process_time()
        routine.scans.submit(job, self.channel)
        if not done.acquire(timeout=WAIT_FOR_MAIN_THREAD):
            if routine.scans.take_job():
                self.is_idle = time.process_time() - used < IDLE_CPU_TIME
            else:
                done.acquire()
        if not has_succeeded:
            self.channel.attempt("The program's arrays were not read", work)

    def read_in_quiet(self, read: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Reads at a moment when nothing allocates, and has the library report from there on."""
        deadline = time.monotonic() + WAIT_FOR_QUIET
        while True:
            ticket = self.channel.call("gate_ticket", result=ctypes.c_size_t)
            state = read()
            if self.channel.call("open_gate_with", ticket):
                return state
            if time.monotonic() > deadline:
                self.channel.send("note", NEVER_QUIET)
                return state
            time.sleep(NAP)

    def read_allocators(self, hooks: dict[str, Any]) -> dict[str, Any]:
        """XLA gives only a total, so no event may come between that and the first one reported.
        PyTorch lists its blocks, so an event that its list shows too does no harm."""
        state = self.read_in_quiet(hooks["jax"].existing_state) if "jax" in hooks else {}
        self.channel.call("open_gate")
        return state | (
            hooks["torch"].existing_state(sys.modules["torch"]) if "torch" in hooks else {}
        )

    def list_what_exists(self) -> None:
        hooks, scanners = loaded_hooks(), self.scanners()

        def work() -> None:
            self.channel.send("existing", self.read_allocators(hooks))
            for scanner in scanners:
                found = re.findall(rb'"address":(\d+)', scanner.scan_as_we_attach(self.is_idle))
                self.addresses.extend(map(int, found))

        self.on_main_thread(work)
        self.channel.call("open_gate")
        # A free would go unseen between the list and the subscription, so that comes first.
        self.without_gil("subscribe")
        addresses = words(self.addresses)
        # CuPy's pool keeps small allocations that no array leads to.
        self.without_gil("list_existing", addresses, len(addresses), "cupy" in hooks)
        # That list may have segments that PyTorch has made since its state was read.
        segments = hooks["torch"].segments_of(sys.modules["torch"]) if "torch" in hooks else []
        self.channel.send("attached", segments)

    def begin(self) -> None:
        channel = self.channel
        require(channel.reads_python, f"runs a Python whose frames cannot be read ({sys.version})")
        with open(os.path.join(channel.folder, "cupti"), "rb") as file:
            settings = (os.fsencode(channel.folder), file.read(), channel.pid)
        has_ring = self.without_gil("attach", *settings, self.traces, self.with_uses)
        try:
            require(
                has_ring, "has no room for a ring buffer of 16 MiB, on disk or under its limits"
            )
            if self.traces:
                self.resident.follow_frameworks()
            self.list_what_exists()
        except BaseException:
            self.end()
            raise

    def scan(self) -> None:
        scanners = self.scanners()

        def work() -> None:
            for scanner in scanners:
                scanner.scan_routinely()
            for report in self.channel.on_report:
                report()

        self.on_main_thread(work)
        self.channel.send("scanned", None)

    def end(self) -> None:
        self.channel.call("detach")
        for pause in self.channel.on_detach:
            pause()

    def serve(self, guard: AbstractContextManager[None]) -> None:
        try:
            request = SCAN if self.traces else END
            while request not in (DETACH, END):
                request = self.without_gil("await_request", result=ctypes.c_size_t)
                with guard:
                    if request == SUBSCRIBE:
                        self.without_gil("subscribe")
                    elif request != END:
                        self.scan()
        finally:
            with guard:
                self.end()
