"""CuPy's memory comes from driver calls. This adds its arrays' names, and its pool's own limit."""

from __future__ import annotations

from functools import lru_cache
from operator import attrgetter
from typing import Any

from . import debugging, errors, measuring
from .channel import Channel
from .frames import current_stack
from .scan import ArrayGetters, HeapScanner


@lru_cache(maxsize=None)
def scanner_for(cupy: Any, channel: Channel) -> HeapScanner:
    arrays = ArrayGetters(
        cupy.ndarray,
        address=attrgetter("data.mem.ptr"),
        item_size=attrgetter("dtype.itemsize"),
        shape=attrgetter("shape"),
        dtype=attrgetter("dtype"),
        unless_overridden=("__getattribute__", "data", "shape", "dtype"),
    )
    return HeapScanner(channel, "CuPy", lambda is_routine=False: arrays)


def install(cupy: Any, channel: Channel) -> None:
    scanner = scanner_for(cupy, channel)
    debugging.list_variables_of(scanner, channel)
    channel.call("hook_pauses_at_oom")
    out_of_memory = cupy.cuda.memory.OutOfMemoryError

    def report(error: BaseException) -> None:
        channel.send("error", {"message": errors.message_of(error), "stack": current_stack()})
        scanner.scan()

    def notice(error: BaseException) -> None:
        if isinstance(error, out_of_memory) and errors.mark_seen(error):
            channel.attempt("A CuPy OOM was not read", lambda: report(error))
            debugging.pause_at_oom(channel)
            measuring.hold_if_fatal(error, channel)

    errors.watch(out_of_memory, notice, channel)
