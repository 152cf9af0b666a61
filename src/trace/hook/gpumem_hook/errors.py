"""Notices exceptions that may be about memory. The supervisor reads their messages."""

from __future__ import annotations

import sys

from .frames import DEEPEST_STACK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import TracebackType
    from typing import Any

    from .frames import Stack
    from .link import Link

    Notice = Callable[[BaseException], None]

# Python leaves tool numbers 3 and 4 unassigned.
MONITORING_TOOL = 4
# XLA's errors can go on for pages.
LONGEST_MESSAGE = 64_000
# Every message about running out has one of these, in lower case.
SIGNS = ("memory", "alloc")
# One error is met again in each frame that it passes through.
MARK = "_gpumem_seen"
# An exception can be made its own cause.
LONGEST_CHAIN = 16

watchers: list[Notice] = []


def chain_of(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(LONGEST_CHAIN):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def message_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:LONGEST_MESSAGE]


def may_be_about_memory(error: BaseException) -> bool:
    message = message_of(error).lower()
    return any(sign in message for sign in SIGNS)


def is_news(error: BaseException) -> bool:
    """True once for each error."""
    if hasattr(error, MARK):
        return False
    setattr(error, MARK, True)
    return True


def on_raise(_code: object, _offset: int, error: BaseException) -> None:
    if isinstance(error, (RuntimeError, ValueError, MemoryError)):
        for notice in watchers:
            notice(error)


def watch_every_raise(notice: Notice) -> bool:
    """Says whether it can: that takes Python 3.12, and a tool number that is free."""
    monitoring: Any = getattr(sys, "monitoring", None)
    if not watchers:
        if monitoring is None or monitoring.get_tool(MONITORING_TOOL) is not None:
            return False
        monitoring.use_tool_id(MONITORING_TOOL, "gpumem-tui")
        monitoring.register_callback(MONITORING_TOOL, monitoring.events.RAISE, on_raise)
        monitoring.set_events(MONITORING_TOOL, monitoring.events.RAISE)
    watchers.append(notice)
    return True


def watch_making(kind: Any, notice: Notice) -> None:
    """The most that can be seen otherwise: the errors of a framework's own class."""
    make = kind.__init__

    def make_and_notice(error: BaseException, *arguments: object, **named: object) -> None:
        make(error, *arguments, **named)
        notice(error)

    kind.__init__ = make_and_notice


def uncaught() -> BaseException | None:
    """The exception that is ending the program, which Python keeps after it has printed it."""
    return getattr(sys, "last_value", None)


def steps_of(error: BaseException) -> list[TracebackType]:
    """Innermost first."""
    steps = []
    step = error.__traceback__
    while step is not None:
        steps.append(step)
        step = step.tb_next
    return steps[::-1]


def stack_of(error: BaseException) -> Stack:
    places = [(step.tb_frame.f_code, step.tb_lineno or 0) for step in steps_of(error)]
    return [(code.co_name, code.co_filename, line) for code, line in places[:DEEPEST_STACK]]


def at_exit(link: Link) -> None:
    """Reports the exception that ended the program, with those that led to it."""
    suspects = [error for error in chain_of(uncaught()) if may_be_about_memory(error)]
    if suspects and not any(hasattr(error, MARK) for error in suspects):
        message = "\n".join(message_of(error) for error in reversed(suspects))
        link.send("error", {"message": message, "stack": stack_of(suspects[-1])})
