"""CuPy's memory comes from driver calls. This adds its arrays' names, and its pool's own limit."""

from __future__ import annotations

from typing import Any

from . import errors
from .frames import current_stack
from .link import Link
from .look import Looker, Sightings, add_variables


def follow(cupy: Any, link: Link) -> None:
    def fill(sightings: Sightings) -> None:
        def add(array: Any, **facts: str) -> None:
            sightings.add(array.data.mem.ptr, array, array.nbytes, **facts)

        add_variables(link, cupy.ndarray, add)

    looker = Looker(link, "CuPy", fill)
    out_of_memory = cupy.cuda.memory.OutOfMemoryError

    def report(error: BaseException) -> None:
        link.send("error", {"message": errors.message_of(error), "stack": current_stack()})
        looker.look()

    def notice(error: BaseException) -> None:
        if isinstance(error, out_of_memory) and errors.is_news(error):
            link.attempt("An error of CuPy's was not read", lambda: report(error))

    errors.watch_every_raise(notice)
