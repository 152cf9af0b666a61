"""Reaches the supervisor through the injected library, and files that its ring announces."""

from __future__ import annotations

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

standard_modules: dict[str, Any] = {}


class Unsupported(Exception):
    """Raised when a private interface of Python or a framework fails the hook's self-test."""


def require(holds: object, what: str) -> None:
    if not holds:
        raise Unsupported(what)


def standard_module(name: str) -> Any:
    """Imports a module at its first use, since most Pythons never need it, and keeps it. A later
    import could find it half made, if the hook has interrupted the program's own import of it."""
    if name not in standard_modules:
        standard_modules[name] = __import__(name)
    return standard_modules[name]


def words(values: Iterable[int]) -> ctypes.Array[ctypes.c_ssize_t]:
    """Builds one of the library's structures, all of whose fields are words."""
    listed = list(values)
    return (ctypes.c_ssize_t * len(listed))(*listed)


def immortal(thing: object) -> int:
    """Leaks a reference to an object that the library is to keep, and returns its address."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return id(thing)


def as_c_text(text: object) -> bytes:
    return text.encode(errors="replace") if isinstance(text, str) else b""


def thread_state() -> int:
    state: int = ctypes.PYFUNCTYPE(ctypes.c_size_t)(("PyThreadState_Get", ctypes.pythonapi))()
    return state


def code_of(handler: Any) -> object:
    """Returns the code of a function, a method, a `partial` of one, or a callable object."""
    while isinstance(handler, standard_module("functools").partial):
        handler = handler.func
    function = handler if hasattr(handler, "__code__") else type(handler).__call__
    return getattr(function, "__code__", None)


def is_from_signal_handler(error: Exception) -> bool:
    """Python runs the program's handlers wherever it happens to be, which can be in here."""
    signal = standard_module("signal")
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
        # This is the PID by which an attaching supervisor knows the process. It is `None` in `run`.
        self.pid: int | None = None
        self.library = ctypes.PyDLL(os.path.join(folder, LIBRARY_NAME))
        self.has_api: bool = sys.implementation.name == "cpython" and self.call("load_api")
        self.reads_python = False
        # These are the main thread's id and the address of its `PyThreadState`.
        self.main_thread = (0, 0)
        self.find_main_thread()
        # These are the heads of the garbage collector's lists, if the library can read those.
        self.generations: list[int] = []
        # These are called as we attach again, before a report, and as we detach.
        self.on_attach: list[Callable[[], object]] = []
        self.on_report: list[Callable[[], object]] = []
        self.on_detach: list[Callable[[], object]] = []

    def find_main_thread(self) -> None:
        """Python lists its threads from the newest to the oldest."""
        if self.has_api:
            threads = getattr(sys, "_current_exceptions", sys._current_frames)()
            self.main_thread = (list(threads)[-1], self.call("main_thread", result=ctypes.c_size_t))

    def patch(self, owner: object, name: str, replacement: object) -> None:
        """Replaces an attribute while we trace, unless someone else has replaced it since."""
        original = vars(owner)[name]

        def exchange(old: object, new: object) -> None:
            if vars(owner).get(name) is old:
                setattr(owner, name, new)

        exchange(original, replacement)
        self.on_attach.append(lambda: exchange(original, replacement))
        self.on_detach.append(lambda: exchange(replacement, original))

    def call(self, name: str, *arguments: Any, result: Any = ctypes.c_bool) -> Any:
        """Calls one of the library's functions. Integers are passed as words."""
        function = getattr(self.library, "gpumem_" + name)
        function.restype = result
        passed = [ctypes.c_size_t(each) if isinstance(each, int) else each for each in arguments]
        return function(*passed)

    def is_open(self) -> bool:
        """Returns whether this process has a ring: it has started CUDA, or sent a message."""
        return bool(self.call("is_open"))

    def is_detached(self) -> bool:
        """Returns whether `attach` has left, so that the hook must do nothing."""
        return bool(self.call("is_detached"))

    def send(
        self,
        kind: str,
        body: object,
        attachment: bytes = b"",
        only_at: int = 0,
        needs_ring: bool = True,
    ) -> bool:
        """The supervisor's message.rs lists the kinds. Returns whether it was sent: with `only_at`,
        a position in the ring, it is dropped as stale if anything has been reported since. Without
        `needs_ring`, it waits until the process has a ring for another reason."""
        json = standard_module("json")
        if not self.call("open") if needs_ring else self.is_detached():
            return False
        number = time.monotonic_ns()
        path = os.path.join(self.folder, f"{self.pid or os.getpid()}-{number}.message")
        # A lone surrogate, as in a file name that is not UTF-8, becomes a question mark.
        line = json.dumps({kind: body}, ensure_ascii=False).encode(errors="replace") + b"\n"
        try:
            with open(path, "wb") as file:
                file.write(line)
                file.write(attachment)
            if not needs_ring:
                self.call("post_when_open", number)
                return True
            if self.call("post", number, only_at):
                return True
            os.remove(path)
        except OSError:
            # The disk is full, or the supervisor has gone.
            pass
        return False

    def attempt(self, loss: str, work: Callable[[], object]) -> bool:
        """Returns whether the work succeeded. If not, the report will say what is lost, and why."""
        if self.is_detached():
            return False
        try:
            work()
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            reason = error if isinstance(error, Unsupported) else f"{type(error).__name__}: {error}"
            self.send("note", f"{loss} ({reason}).")
            return False
        return True
