"""Runs first on the agent, which is our thread in a program that we attach to.

It is no part of the package, which it loads. Until the guard is up it imports only modules that are
built into Python, which `__future__` is not. A child that was forked during an import would wait
for it for ever.
"""

import _thread
import atexit
import gc
import posix
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PACKAGE = "gpumem_hook"
FRAMEWORKS = ("torch", "jax", "cupy")
# These are in seconds. An earlier agent needs the GIL to end, and on a busy machine a program that
# releases it only for moments can keep it from any other thread for seconds.
WAIT_FOR_OTHER_AGENT = 20.0
WAIT_FOR_IMPORT = 20.0
NAP = 0.005
# Each system call gives the GIL away, and a busy program would keep it for 5 ms every time.
SWITCH_INTERVAL = 0.0003
FORK_WARNING = r"This process \(pid=\d+\) is multi-threaded"


class Declined(Exception):
    """Says why the program is left alone. The text follows "it"."""


class Guard:
    """While the agent works within this, the program neither forks, ends nor collects garbage.

    A collection on our thread would run the program's finalizers where it does not expect them.
    """

    def __init__(self) -> None:
        self.lock: Any = _thread.RLock()
        # The agent holds this for as long as it is attached.
        self.session: Any = _thread.allocate_lock()
        self.was_collecting = False
        self.interval = self.own_interval = 0.0

    def install(self) -> None:
        # The exiting thread keeps the lock, so the agent never works while Python finalizes.
        atexit.register(self.lock.acquire)
        posix.register_at_fork(before=self.lock.acquire, after_in_parent=self.after_fork)
        for lock in (self.lock, self.session):
            posix.register_at_fork(after_in_child=lock._at_fork_reinit)
        # A fork that has passed its handlers already gets the time to happen.
        time.sleep(NAP)

    def after_fork(self) -> None:
        if self.lock._is_owned():
            self.lock.release()

    def __enter__(self) -> None:
        self.lock.acquire()
        self.was_collecting = gc.isenabled()
        gc.disable()
        self.interval = sys.getswitchinterval()
        sys.setswitchinterval(min(self.interval, SWITCH_INTERVAL))
        self.own_interval = sys.getswitchinterval()

    def __exit__(self, *_error: object) -> None:
        if sys.getswitchinterval() == self.own_interval:
            # Python truncates this to microseconds.
            sys.setswitchinterval(self.interval + 1e-7)
        if self.was_collecting:
            gc.enable()
        self.lock.release()


def is_ending() -> bool:
    """Returns whether Python may have begun its exit handlers, and so would not run ours."""
    threading: Any = sys.modules.get("threading")
    if not getattr(threading, "_SHUTTING_DOWN", False):
        return False
    others = (it for it in threading.enumerate() if it is not threading.main_thread())
    return all(thread.daemon for thread in others)


def await_imports() -> None:
    deadline = time.monotonic() + WAIT_FOR_IMPORT
    for name in FRAMEWORKS:
        while getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            if time.monotonic() > deadline:
                raise Declined(f"is still importing {name}; try again when that is done")
            time.sleep(NAP)


def hide_fork_warning() -> None:
    """From 3.12 on, a fork warns of other threads, and the only one may be ours."""
    if sys.version_info >= (3, 12) and len(posix.listdir("/proc/self/task")) <= 2:
        import warnings

        warnings.filterwarnings("ignore", FORK_WARNING, DeprecationWarning)


def package_of(build: int) -> "Any":
    """Returns the hook's package, which is made empty at the first attachment."""
    new: Any = type(sys)(PACKAGE)
    new.build, new.guard = build, Guard()
    package: Any = sys.modules.setdefault(PACKAGE, new)
    if package is new:
        new.guard.install()
    elif not hasattr(package, "build"):
        raise Declined("was started by `gpumem-tui run`, whose library cannot be loaded twice")
    elif package.build != build:
        raise Declined(
            "holds the library of another build of gpumem-tui, which cannot be unloaded; attach "
            "with that build"
        )
    return package


def serve(folder: str, pid: int, build: int, traces: bool, with_uses: bool) -> None:
    if "t" in sys.abiflags:
        raise Declined("runs a free-threaded Python, and `attach` needs the GIL")
    package = package_of(build)
    if is_ending():
        raise Declined("is ending")
    if not package.guard.session.acquire(timeout=WAIT_FOR_OTHER_AGENT):
        raise Declined("is being traced by another `gpumem-tui attach`")
    try:
        await_imports()
        with package.guard:
            hide_fork_warning()
            package.__path__ = [f"{folder}/{PACKAGE}"]
            if not hasattr(package, "load"):
                with open(f"{folder}/{PACKAGE}/__init__.py", "rb") as file:
                    code = compile(file.read(), f"<{PACKAGE}/__init__.py>", "exec")
                exec(code, vars(package))  # noqa: S102
            agent = package.load("agent").Agent(folder, pid, traces, with_uses)
            agent.begin()
        agent.serve(package.guard)
    finally:
        package.guard.session.release()


def enter(path: bytes, pid: int, build: int, traces: bool, with_uses: bool) -> None:
    """Nothing may reach the program from here, so any error goes to the supervisor as a file."""
    folder = path.decode(sys.getfilesystemencoding(), "surrogateescape")
    try:
        serve(folder, pid, build, traces, with_uses)
    except Exception as error:  # noqa: BLE001
        is_plain = isinstance(error, Declined) or type(error).__name__ == "Unsupported"
        reason = str(error) if is_plain else f"could not load the hook ({error!r})"
        with open(f"{folder}/{pid}.declining", "wb") as file:
            file.write(reason.encode(errors="replace"))
        posix.rename(f"{folder}/{pid}.declining", f"{folder}/{pid}.declined")
