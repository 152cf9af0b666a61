"""Lets the owner attach to this Python without ptrace. `attach --allow` has it loaded at the start.

One thread sleeps until it is sent a signal of its own. It then runs the request that the supervisor
has left in a folder which only the owner can write.
"""

from __future__ import annotations

import _signal
import _thread
import os
import stat
import sys

# The supervisor's attach/standby.rs has the same values.
THREAD_NAME = b"gpumem-standby"
SIGNAL = 61
FOLDER_PREFIX = "gpumem-attach-"
PLACES = ("/dev/shm", "/tmp", "/var/tmp")
PLACE_VARIABLES = ("XDG_RUNTIME_DIR", "TMPDIR", "HOME")
FORK_WARNING = r"This process \(pid=\d+\) is multi-threaded"

places = [*PLACES, *filter(None, map(os.environ.get, PLACE_VARIABLES))]


def take_request(folder: str) -> bytes:
    found = os.lstat(folder)
    is_private = stat.S_ISDIR(found.st_mode) and not found.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    if not is_private or found.st_uid != os.geteuid():
        raise PermissionError(folder)
    path = os.path.join(folder, f"{os.getpid()}.request")
    with open(path, "rb") as file:
        os.remove(path)
        return file.read()


def run_quietly(request: bytes) -> None:
    try:
        exec(request, {})  # noqa: S102
    except Exception:  # noqa: BLE001, S110 - The supervisor has gone, and its folder with it.
        pass


def serve_requests(place: str) -> None:
    try:
        names = [name for name in os.listdir(place) if name.startswith(FOLDER_PREFIX)]
    except OSError:
        return
    for name in names:
        try:
            _thread.start_new_thread(run_quietly, (take_request(os.path.join(place, name)),))
        except (OSError, RuntimeError):
            continue


def stand_by() -> None:
    try:
        with open("/proc/thread-self/comm", "wb") as file:
            file.write(THREAD_NAME)
    except OSError:
        return
    while True:
        _signal.sigwait([SIGNAL])
        for place in places:
            serve_requests(place)


def start() -> None:
    """The thread inherits a mask that blocks every signal, so the program's go to its own."""
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    try:
        _thread.start_new_thread(stand_by, ())
    except RuntimeError:
        pass
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


if sys.version_info >= (3, 12):
    import warnings

    # A fork would warn of our thread.
    warnings.filterwarnings("ignore", FORK_WARNING, DeprecationWarning)
os.register_at_fork(after_in_child=start)
start()
