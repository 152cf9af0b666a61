"""CuPy's memory comes from driver calls. This adds its arrays' names, and its pool's own limit."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

from . import errors, measuring
from .frames import current_stack
from .link import Link
from .scan import Arrays, Scanner


def follow(cupy: Any, link: Link) -> None:
    arrays = Arrays(
        cupy.ndarray,
        address=attrgetter("data.mem.ptr"),
        item_size=attrgetter("dtype.itemsize"),
        shape=attrgetter("shape"),
        dtype=attrgetter("dtype"),
        unless_overridden=("__getattribute__", "data", "shape", "dtype"),
    )
    scanner = Scanner(link, "CuPy", lambda: arrays)
    out_of_memory = cupy.cuda.memory.OutOfMemoryError

    def report(error: BaseException) -> None:
        link.send("error", {"message": errors.message_of(error), "stack": current_stack()})
        scanner.scan()

    def notice(error: BaseException) -> None:
        if isinstance(error, out_of_memory) and errors.is_news(error):
            link.attempt("A CuPy OOM was not read", lambda: report(error))
            measuring.hold_if_fatal(error, link)

    errors.watch(out_of_memory, notice, link)
