"""Reaches the supervisor through the injected library, and files that its ring announces."""

from __future__ import annotations

import _thread
import ctypes
import os
import sys
import time

TYPE_CHECKING = False  # Importing typing would slow every Python's start.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

LIBRARY_NAME = "libgpumem_inject.so"
# This stands for an offset that a version lacks. The library reads it as the largest word.
ABSENT = -1


class Unsupported(Exception):
    """Raised when a private interface of Python or a framework fails the hook's self-test."""


def require(holds: object, what: str) -> None:
    if not holds:
        raise Unsupported(what)


def words(values: Iterable[int]) -> ctypes.Array[ctypes.c_ssize_t]:
    """Builds one of the library's structures, all of whose fields are words."""
    listed = list(values)
    return (ctypes.c_ssize_t * len(listed))(*listed)


def immortal(thing: object) -> int:
    """Leaks a reference to an object that the library is to keep, and returns its address."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return id(thing)


def thread_state() -> int:
    state: int = ctypes.PYFUNCTYPE(ctypes.c_size_t)(("PyThreadState_Get", ctypes.pythonapi))()
    return state


def code_of(handler: Any) -> object:
    """Returns the code of a function, a method, a `partial` of one, or a callable object."""
    from functools import partial

    while isinstance(handler, partial):
        handler = handler.func
    function = handler if hasattr(handler, "__code__") else type(handler).__call__
    return getattr(function, "__code__", None)


def is_from_signal_handler(error: Exception) -> bool:
    """Python runs the program's handlers wherever it happens to be, which can be in here."""
    import signal

    handlers = [
        code_of(each) for each in map(signal.getsignal, range(1, signal.NSIG)) if callable(each)
    ]
    step = error.__traceback__
    while step is not None:
        if step.tb_frame.f_code in handlers:
            return True
        step = step.tb_next
    return False


class Channel:
    """The hook's handle on the injected library, through which it also sends its messages."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.library = ctypes.PyDLL(os.path.join(folder, LIBRARY_NAME))
        self.has_api: bool = sys.implementation.name == "cpython" and self.call("load_api")
        self.reads_python = False
        # These are the main thread's id and the address of its `PyThreadState`.
        self.main_thread = (_thread.get_ident(), thread_state() if self.has_api else 0)
        # These are the heads of the garbage collector's lists, if the library can read those.
        self.generations: list[int] = []

    def call(self, name: str, *arguments: Any, result: Any = ctypes.c_bool) -> Any:
        """Calls one of the library's functions. Integers are passed as words."""
        function = getattr(self.library, "gpumem_" + name)
        function.restype = result
        passed = [ctypes.c_size_t(each) if isinstance(each, int) else each for each in arguments]
        return function(*passed)

    def is_open(self) -> bool:
        """Returns whether this process has a ring: it has started CUDA, or sent a message."""
        return bool(self.call("is_open"))

    def send(self, kind: str, body: object, attachment: bytes = b"", only_at: int = 0) -> bool:
        """The supervisor's message.rs lists the kinds. Returns whether it was sent: with `only_at`,
        a position in the ring, it is dropped as stale if anything has been reported since."""
        import json

        if not self.call("open"):
            return False
        number = time.monotonic_ns()
        path = os.path.join(self.folder, f"{os.getpid()}-{number}.message")
        # A lone surrogate, as in a file name that is not UTF-8, becomes a question mark.
        line = json.dumps({kind: body}, ensure_ascii=False).encode(errors="replace") + b"\n"
        try:
            with open(path, "wb") as file:
                file.write(line)
                file.write(attachment)
            if self.call("post", number, only_at):
                return True
            os.remove(path)
        except OSError:
            # The disk is full, or the supervisor has gone.
            pass
        return False

    def attempt(self, loss: str, work: Callable[[], object]) -> bool:
        """Returns whether the work succeeded. If not, the report will say what is lost, and why."""
        try:
            work()
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            reason = error if isinstance(error, Unsupported) else f"{type(error).__name__}: {error}"
            self.send("note", f"{loss} ({reason}).")
            return False
        return True
