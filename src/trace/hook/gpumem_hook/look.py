"""One look at the live arrays: what they are called, and what holds them. It frees nothing."""

from __future__ import annotations

import atexit
import json  # noqa: F401 - To import it during a look would add to the collector's count.
import time
from collections.abc import Callable
from typing import Any

from . import heap, variables
from .link import Link

# A program may run out again and again, as when it searches for a batch size. Looks then take at
# most this share of its time.
SHARE_OF_TIME = 0.05


class Sightings:
    """By address. Several arrays can share a buffer: the first name and the largest shape win."""

    def __init__(self) -> None:
        self.by_address: dict[int, dict[str, Any]] = {}

    def add(self, address: int, array: Any, size: int, **facts: str) -> None:
        known = self.by_address.setdefault(address, {"address": address, "size": -1, **facts})
        if size > known["size"]:
            dtype = str(array.dtype).rpartition(".")[2]
            known.update(size=size, shape=list(array.shape), dtype=dtype)


def facts_of(path: str) -> dict[str, str]:
    """What a variable's path says. It is a container that can pile arrays up."""
    container, bracket, _ = path.partition("[")
    return {"name": path, "held": f"`{container}`"} if bracket else {"name": path}


class Looker:
    def __init__(self, link: Link, framework: str, fill: Callable[[Sightings], None]) -> None:
        self.link = link
        self.loss = f"{framework}'s live arrays could not be listed"
        self.fill = fill
        self.due = 0.0
        # The latest handler runs first, so this one comes before the framework shuts down.
        atexit.register(self.at_exit)

    def gather_and_send(self) -> None:
        sightings = Sightings()
        self.fill(sightings)
        if sightings.by_address:
            self.link.send("arrays", list(sightings.by_address.values()))

    def look(self) -> None:
        began = time.monotonic()
        if began < self.due:
            return
        # Another thread that fails meanwhile needs no look of its own.
        self.due = float("inf")
        try:
            with heap.undisturbed():
                self.link.attempt(self.loss, self.gather_and_send)
        finally:
            self.due = began + (time.monotonic() - began) / SHARE_OF_TIME

    def at_exit(self) -> None:
        """A leak need not end in a failure."""
        if self.link.is_open():
            self.due = 0.0
            self.look()


def add_variables(link: Link, kind: type, add: Callable[..., None]) -> None:
    for path, array in variables.paths_to((kind,), link):
        add(array, **facts_of(path))
