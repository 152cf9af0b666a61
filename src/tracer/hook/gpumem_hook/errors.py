"""Notices exceptions that may report an OOM. The supervisor reads their messages."""

from __future__ import annotations

import ctypes
import sys
from functools import partial, wraps

from .frames import DEEPEST_STACK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import TracebackType
    from typing import Any

    from .channel import Channel
    from .frames import Stack

    Notice = Callable[[BaseException], None]

# Python assigns the other numbers to debuggers, coverage tools, profilers and optimizers.
MONITORING_TOOLS = (4, 3)
# The frameworks raise these types when they run out of memory.
OOM_TYPES = (RuntimeError, ValueError, MemoryError)
# XLA's errors can go on for pages.
LONGEST_MESSAGE = 64_000
# Every out-of-memory message has one of these, in lower case.
OOM_WORDS = ("memory", "alloc")
# One error is met again in each frame that it passes through.
MARK = "_gpumem_seen"
# An exception can be made its own cause.
LONGEST_CHAIN = 16


def chain_of(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(LONGEST_CHAIN):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def message_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:LONGEST_MESSAGE]


def may_be_oom(error: BaseException) -> bool:
    message = message_of(error).lower()
    return any(word in message for word in OOM_WORDS)


def mark_seen(error: BaseException) -> bool:
    """Marks an exception as seen, and returns whether this was the first time."""
    if hasattr(error, MARK):
        return False
    setattr(error, MARK, True)
    return True


class RaiseMonitor:
    """Receives `sys.monitoring`'s RAISE events, under a tool id that it yields to any claimant."""

    def __init__(self, monitoring: Any, channel: Channel) -> None:
        self.monitoring = monitoring
        self.use_tool_id = monitoring.use_tool_id
        self.get_tool = monitoring.get_tool
        self.tool: int | None = None
        # Each callback comes with the fallback to install once no tool id is left.
        self.watchers: list[tuple[Notice, Callable[[], None]]] = []
        signature = ctypes.PYFUNCTYPE(None, *[ctypes.py_object] * 5)
        self.on_raise = partial(
            signature(("gpumem_on_raise", channel.library)), OOM_TYPES, self.notify
        )

        @wraps(self.use_tool_id)
        def use_tool_id(tool: int, name: str, /) -> None:
            is_ours = tool == self.tool
            if is_ours:
                self.leave()
            self.use_tool_id(tool, name)
            if is_ours:
                self.claim_tool_id()

        @wraps(self.get_tool)
        def get_tool(tool: int, /) -> Any:
            name = self.get_tool(tool)
            return None if tool == self.tool else name

        monitoring.use_tool_id, monitoring.get_tool = use_tool_id, get_tool
        self.claim_tool_id()

    def notify(self, error: BaseException) -> None:
        for notice, _ in self.watchers:
            notice(error)

    def claim_tool_id(self) -> None:
        monitoring = self.monitoring
        self.tool = next((it for it in MONITORING_TOOLS if self.get_tool(it) is None), None)
        if self.tool is None:
            while self.watchers:
                self.watchers.pop()[1]()
            return
        self.use_tool_id(self.tool, "gpumem-tui")
        monitoring.register_callback(self.tool, monitoring.events.RAISE, self.on_raise)
        monitoring.set_events(self.tool, monitoring.events.RAISE)

    def leave(self) -> None:
        if self.tool is None:
            return
        self.monitoring.set_events(self.tool, 0)
        self.monitoring.register_callback(self.tool, self.monitoring.events.RAISE, None)
        self.monitoring.free_tool_id(self.tool)
        self.tool = None


# The list holds at most one monitor.
monitors: list[RaiseMonitor] = []
# Each entry is a watched exception class, its own `__init__`, and ours.
constructors: list[tuple[Any, object, object]] = []


def watch(kind: Any, notice: Notice, channel: Channel) -> None:
    """From Python 3.12 on, `notice` gets all of `OOM_TYPES`. Otherwise it gets only `kind`."""
    monitoring = getattr(sys, "monitoring", None)
    if monitoring and channel.has_api and not monitors:
        monitors.append(RaiseMonitor(monitoring, channel))
        # A forked child still has the id that its parent had.
        channel.on_attach += [monitors[0].leave, monitors[0].claim_tool_id]
        channel.on_detach.append(monitors[0].leave)
    if monitors and monitors[0].tool is not None:
        monitors[0].watchers.append((notice, partial(watch_constructor, kind, notice)))
    else:
        watch_constructor(kind, notice)


def watch_constructor(kind: Any, notice: Notice) -> None:
    """Calls `notice` for each exception of a framework's own class, as it is constructed."""
    make = kind.__init__

    def make_and_notice(error: BaseException, *arguments: object, **named: object) -> None:
        make(error, *arguments, **named)
        notice(error)

    kind.__init__ = make_and_notice
    constructors.append((kind, make, make_and_notice))


class UnpatchedExceptions:
    """Restores the exceptions' own constructors during a heap scan, which must run no Python.

    The scan can meet an array whose computation failed, and that raises its error again.
    """

    def __enter__(self) -> None:
        for kind, original, _ in constructors:
            kind.__init__ = original

    def __exit__(self, *_error: object) -> None:
        for kind, _, watching in constructors:
            kind.__init__ = watching


def uncaught() -> BaseException | None:
    """Returns the exception that is ending the program, which Python keeps after printing it."""
    return getattr(sys, "last_value", None)


def steps_of(error: BaseException) -> list[TracebackType]:
    """Returns the entries of an exception's traceback, innermost first."""
    steps = []
    step = error.__traceback__
    while step is not None:
        steps.append(step)
        step = step.tb_next
    return steps[::-1]


def stack_of(error: BaseException) -> Stack:
    places = [(step.tb_frame.f_code, step.tb_lineno or 0) for step in steps_of(error)]
    return [(code.co_name, code.co_filename, line) for code, line in places[:DEEPEST_STACK]]


def at_exit(channel: Channel) -> None:
    """Reports the exception that ended the program, with those that led to it."""
    ooms = [error for error in chain_of(uncaught()) if may_be_oom(error)]
    if ooms and not any(hasattr(error, MARK) for error in ooms):
        message = "\n".join(message_of(error) for error in reversed(ooms))
        channel.send("error", {"message": message, "stack": stack_of(ooms[-1])})
