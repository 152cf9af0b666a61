"""Tells the heap scan where the program's references start. The library adds the running calls.

No code here may copy a scope: another thread's `del` would free nothing.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from types import FrameType, MethodType, ModuleType
from typing import Any, NamedTuple

from . import errors
from .channel import Channel
from .frames import program_frames

# With this flag the code is a function's, and not a module's or a class's.
CO_OPTIMIZED = 1
STANDARD_LIBRARY = os.path.dirname(os.__file__)
# Python 3.11.0 leaves half-freed frames in a stack.
READS_THREADS = sys.version_info[:3] != (3, 11, 0)
LAST_ERROR = "sys.last_traceback = sys.last_value = sys.last_exc"
# IPython keeps the traceback too, and its own frames in that make a reference cycle.
RELEASE_IPYTHONS_ERROR = (
    f"import gc, sys; {LAST_ERROR} = get_ipython().InteractiveTB.tb = None; "
    "get_ipython().last_execution_result = None; gc.collect()"
)


class HolderScope(NamedTuple):
    """Variables that are searched after the ordinary ones. Each text has `{}` for a key."""

    variables: dict[Any, Any]
    # This is a `HolderKind` in snake case.
    kind: str
    name: str
    held: str
    # This is `None` where `del` releases a variable, and empty where nothing is known to.
    release: str | None


class Roots(NamedTuple):
    """The library's `ScanRequest` describes the fields."""

    scopes: list[object]
    holders: Sequence[HolderScope] = ()
    ignored: Sequence[object] = ()
    hidden: dict[str, object] | None = None
    standard_library: str = STANDARD_LIBRARY
    reads_threads: bool = READS_THREADS


def is_own_file(file: str) -> bool:
    return "-packages/" not in file and not file.startswith((STANDARD_LIBRARY, "<frozen"))


def is_own(frame: FrameType) -> bool:
    return is_own_file(frame.f_code.co_filename)


def is_function(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & CO_OPTIMIZED)


def file_of(module: object) -> str:
    """Any attribute of a lazy module can set off an import, so only plain ones are asked."""
    file = vars(module).get("__file__") if type(module) is ModuleType else None
    return file if type(file) is str else ""


class OwnModules:
    """Lists the user's modules, and looks again only when more have been imported."""

    def __init__(self) -> None:
        self.count = 0
        self.names: list[str] = []

    def scopes(self) -> Iterator[HolderScope]:
        modules = sys.modules.copy()
        if len(modules) != self.count:
            self.count = len(modules)
            # Most modules are parts of a few installed packages, and need no look of their own.
            files = {name: file_of(modules[name]) for name in modules if "." not in name}
            foreign = {name for name in files if files[name] and not is_own_file(files[name])}
            foreign.add(str(__package__))
            names = (name for name in modules if name.partition(".")[0] not in foreign)
            self.names = [
                it for it in names if (file := file_of(modules[it])) and is_own_file(file)
            ]
        for name in self.names:
            if type(modules.get(name)) is ModuleType:
                yield HolderScope(
                    vars(modules[name]), "variable", f"{name}.{{}}", f"`{name}.{{}}`", None
                )


own_modules = OwnModules()


def ipython_shell() -> Any:
    module = sys.modules.get("IPython.core.interactiveshell")
    return getattr(getattr(module, "InteractiveShell", None), "_instance", None)


def cell_numbers() -> dict[str, int]:
    """Maps the file name of each cell that IPython has run to the cell's number."""
    return dict(getattr(getattr(ipython_shell(), "compile", None), "_filename_map", {}))


def cell_title(number: int) -> str:
    """This is how IPython's own tracebacks name a cell."""
    return f"Cell In[{number}]"


def ipython_history(shell: Any) -> Iterator[HolderScope]:
    """Only `del_var`, which `%xdel` calls, drops all of IPython's references to a result."""
    results = shell.user_ns_hidden.get("Out", {})
    release = "get_ipython().del_var('_{}')"
    yield HolderScope(results, "history", "Out[{}]", "IPython's `Out[{}]`", release)
    release = "get_ipython().del_var('{}')"
    yield HolderScope(shell.user_ns_hidden, "history", "{}", "IPython's `{}`", release)


def pytest_finalizers() -> list[object]:
    """pytest's import hook has the session, whose stack has a list for each node that is set up."""
    for finder in sys.meta_path:
        if type(finder).__module__ == "_pytest.assertion.rewrite":
            state = getattr(getattr(finder, "session", None), "_setupstate", None)
            stack = getattr(state, "stack", None)
            if isinstance(stack, dict):
                return [it for finalizers, *_ in list(stack.values()) for it in finalizers]
    return []


def pytest_fixtures() -> Iterator[HolderScope]:
    """Each live fixture has a finalizer, and its cached result starts with its value."""
    for finalizer in pytest_finalizers():
        if type(finalizer) is partial and type(finalizer.func) is MethodType:
            fixture: Any = finalizer.func.__self__
            if type(fixture).__module__ == "_pytest.fixtures" and getattr(
                fixture, "cached_result", None
            ):
                value = {fixture.argname: fixture.cached_result[0]}
                yield HolderScope(value, "fixture", "{}", "the fixture `{}`", "")


def where_raised() -> str:
    """Returns the last error's type, and the innermost line of the user's that it passed."""
    error = errors.uncaught()
    own = [it for it in (errors.steps_of(error) if error else ()) if is_own(it.tb_frame)]
    if not own:
        return ""
    file, cells = own[0].tb_frame.f_code.co_filename, cell_numbers()
    name = cell_title(cells[file]) if file in cells else os.path.basename(file)
    return f" ({type(error).__name__} at {name}:{own[0].tb_lineno})"


def last_error(has_shell: bool) -> HolderScope:
    names = ("last_traceback", "last_value", "last_exc")
    return HolderScope(
        {name: getattr(sys, name, None) for name in names},
        "traceback",
        "sys.{}",
        f"the traceback in `sys.last_traceback`{where_raised()}",
        RELEASE_IPYTHONS_ERROR if has_shell else f"import sys; {LAST_ERROR} = None",
    )


def find_roots(channel: Channel, is_at_exit: bool = False) -> Roots:
    shell = ipython_shell()
    # The calls that an uncaught exception has ended are where the program was last, so their
    # variables are ordinary ones.
    fatal = errors.uncaught() if is_at_exit and shell is None else None
    ended = [it.tb_frame for it in (errors.steps_of(fatal) if fatal else ()) if is_own(it.tb_frame)]
    frames = [*filter(is_own, program_frames()), *ended]
    main = getattr(sys.modules.get("__main__"), "__dict__", {})
    modules = {id(main): main, **{id(it.f_globals): it.f_globals for it in reversed(frames)}}
    calls = filter(is_function, reversed(ended))
    scopes = [*modules.values(), *(it if channel.reads_python else it.f_locals for it in calls)]
    holders = [it for it in own_modules.scopes() if id(it.variables) not in modules]
    holders.extend(pytest_fixtures())
    if fatal is None:
        holders.append(last_error(shell is not None))
    handled = "the traceback of the exception that is being handled"
    holders.append(
        HolderScope({1: sys.exc_info()[1]}, "traceback", "sys.exc_info()[{}]", handled, "")
    )
    if shell is None:
        return Roots(scopes, holders)
    history = list(ipython_history(shell))
    ignored = [shell, *(it.variables for it in history)]
    return Roots(scopes, history + holders, ignored, shell.user_ns_hidden)
