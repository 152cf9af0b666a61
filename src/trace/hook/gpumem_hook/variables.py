"""Follows the program's variables to the arrays that they hold, without running any of its code."""

from __future__ import annotations

import os
import sys
from collections import Counter, deque
from collections.abc import Iterator
from types import BuiltinFunctionType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from . import errors
from .frames import program_frames, running_locals
from .link import Link

# These bound the time of a look, in a program that holds a data set in lists.
MOST_VISITS = 100_000
DEEPEST_PATH = 8
LONGEST_KEY = 30
# Nothing of interest lies behind these, or else the whole interpreter does.
DEAD_ENDS = (
    (type(None), int, float, str, bytes)  # Values.
    + (type, ModuleType, FunctionType, BuiltinFunctionType, MethodType, FrameType)
)
SEQUENCES: tuple[Any, ...] = (list, tuple, deque, set, frozenset)
# `CO_OPTIMIZED`: the code is a function's, and not a module's or a class's.
IS_FUNCTION = 1
STANDARD_LIBRARY = os.path.dirname(os.__file__)


def is_own(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return "-packages/" not in file and not file.startswith((STANDARD_LIBRARY, "<frozen"))


def scopes(link: Link) -> list[dict[str, object]]:
    """The variables of the program's own code, outermost first: those live longest."""
    found: list[dict[str, object]] = []
    calls: Counter[int] = Counter()
    running = list(filter(is_own, program_frames()))
    for frame in running:
        code = frame.f_code
        if code.co_flags & IS_FUNCTION:
            found.append(running_locals(link, code, calls[id(code)]))
            calls[id(code)] += 1
    error = errors.uncaught()
    steps = errors.steps_of(error) if error else []
    ended = [step.tb_frame for step in steps if is_own(step.tb_frame)]
    found.extend(dict(frame.f_locals) for frame in ended)
    modules = {id(frame.f_globals): frame.f_globals for frame in running + ended}
    main = getattr(sys.modules.get("__main__"), "__dict__", {})
    modules[id(main)] = main
    found.extend(dict(each) for each in modules.values())
    return found[::-1]


def parts_of(thing: Any) -> Iterator[tuple[str, object]]:
    """Each with what is written after `thing` to get it. Base classes' methods do the reading."""
    kind = type(thing)
    if issubclass(kind, dict):
        for key, value in list(dict.items(thing))[:MOST_VISITS]:
            is_plain = type(key) in (str, int) and len(repr(key)) <= LONGEST_KEY
            yield (f"[{key!r}]" if is_plain else "[...]"), value
        return
    for base in SEQUENCES:
        if issubclass(kind, base):
            for index, value in enumerate(list(base.__iter__(thing))[:MOST_VISITS]):
                yield f"[{index}]", value
            return
    try:
        attributes = dict(object.__getattribute__(thing, "__dict__"))
    except (AttributeError, TypeError):
        return
    # PyTorch keeps a module's parts in a dictionary, but they are written as attributes.
    if type(attributes.get("_modules")) is dict:
        attributes.update(attributes.pop("_modules"))
    for name, value in attributes.items():
        yield f".{name}", value


def paths_to(kinds: tuple[type, ...], link: Link) -> Iterator[tuple[str, Any]]:
    """The shortest expression for each object of those kinds that a variable leads to."""
    waiting = deque((name, thing, 0) for scope in scopes(link) for name, thing in scope.items())
    seen: set[int] = set()
    while waiting and len(seen) < MOST_VISITS:
        path, thing, depth = waiting.popleft()
        if id(thing) in seen or issubclass(type(thing), DEAD_ENDS) or path.startswith("__"):
            continue
        seen.add(id(thing))
        if issubclass(type(thing), kinds):
            yield path, thing
        elif depth < DEEPEST_PATH and len(waiting) < MOST_VISITS:
            for step, part in parts_of(thing):
                if not issubclass(type(part), DEAD_ENDS):
                    waiting.append((path + step, part, depth + 1))
