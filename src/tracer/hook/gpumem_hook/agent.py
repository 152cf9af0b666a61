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
WAIT_FOR_QUIET = 0.04
NAP = 0.0005
NEVER_QUIET = (
    "The program kept allocating while its allocator was read, so the blocks from before attaching "
    "may be off by those of that moment."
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


def loaded_frameworks() -> dict[Any, Any]:
    """Maps the hook's module for each framework that the program has imported to that one."""
    loaded = {name: imports.finished(name) for name in start.FRAMEWORK_HOOKS}
    return {
        import_module(f".{start.FRAMEWORK_HOOKS[name]}", __package__): module
        for name, module in loaded.items()
        if module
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

    def without_gil(self, name: str, *arguments: Any) -> int:
        kinds = [ctypes.c_size_t] * len(arguments)
        function = ctypes.CFUNCTYPE(ctypes.c_size_t, *kinds)((f"gpumem_{name}", self.channel.library))
        return int(function(*arguments))

    def scanners(self) -> list[HeapScanner]:
        found = [it.scanner_for(module, self.channel) for it, module in loaded_frameworks().items()]
        return [scanner for scanner in found if scanner]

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

        routine.scans.submit(job, self.channel)
        if not done.acquire(timeout=WAIT_FOR_MAIN_THREAD) and not routine.scans.take_job():
            done.acquire()
        if not has_succeeded:
            self.channel.attempt("The program's arrays were not read", work)

    def read_allocators(self, frameworks: dict[Any, Any]) -> dict[str, Any]:
        """Returns their state at the point from which the library reports their events."""

        def read() -> dict[str, Any]:
            state: dict[str, Any] = {}
            for hook, module in frameworks.items():
                state |= hook.existing_state(module)
            return state

        deadline = time.monotonic() + WAIT_FOR_QUIET
        while True:
            ticket = self.channel.call("gate_ticket", result=ctypes.c_size_t)
            state = read()
            if self.channel.call("open_gate_with", ticket):
                return state
            if time.monotonic() > deadline:
                self.channel.call("open_gate")
                self.channel.send("note", NEVER_QUIET)
                return read()
            time.sleep(NAP)

    def list_what_exists(self) -> None:
        frameworks, scanners = loaded_frameworks(), self.scanners()

        def work() -> None:
            self.channel.send("existing", self.read_allocators(frameworks))
            for scanner in scanners:
                found = re.findall(rb'"address":(\d+)', scanner.scan_as_we_attach())
                self.addresses.extend(map(int, found))

        self.on_main_thread(work)
        self.channel.call("open_gate")
        # A free would go unseen between the list and the subscription, so that comes first.
        self.without_gil("subscribe")
        addresses = words(self.addresses)
        self.without_gil("list_existing", ctypes.addressof(addresses), len(addresses))

    def begin(self) -> None:
        channel = self.channel
        require(channel.reads_python, f"runs a Python whose frames cannot be read ({sys.version})")
        with open(os.path.join(channel.folder, "cupti"), "rb") as file:
            settings = (os.fsencode(channel.folder), file.read(), channel.pid)
        has_ring = channel.call("attach", *settings, self.traces, self.with_uses)
        try:
            require(has_ring, "has no room for a ring buffer of 16 MiB, on disk or under its limits")
            if self.traces:
                self.resident.follow_frameworks()
            self.list_what_exists()
            channel.send("attached", None)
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
                request = self.without_gil("await_request")
                with guard:
                    if request == SUBSCRIBE:
                        self.without_gil("subscribe")
                    elif request != END:
                        self.scan()
        finally:
            with guard:
                self.end()
