"""Reads the garbage collector's view of the heap, without letting it collect anything."""

from __future__ import annotations

import gc
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, compress, repeat, starmap
from operator import is_not
from types import CellType, FunctionType

# More than the wrappers that PyTorch makes, and keeps, when a large model is looked at.
BALLAST = 30_000
# How far up from a tensor the owner of its cycle is sought.
LONGEST_CLIMB = 8

# A collection starts when so many more objects have been made than freed. Freeing these takes
# back what a look adds to that count, so the next collection comes when it would have anyway.
ballast = [CellType() for _ in range(BALLAST)]
# Not empty while a look has turned the collector off.
pauses: list[None] = []


def resume() -> None:
    if pauses:
        pauses.clear()
        gc.enable()


# Another thread may fork in the middle of a look.
os.register_at_fork(after_in_child=resume)


@contextmanager
def undisturbed() -> Iterator[None]:
    if not gc.isenabled():
        yield
        return
    count = gc.get_count()[0]
    pauses.append(None)
    gc.disable()
    try:
        yield
    finally:
        while ballast and gc.get_count()[0] >= max(count, 1):
            ballast.pop()
        resume()


def tracked_objects() -> list[object]:
    """All but tuples. A thread that is still filling a tuple fails if anyone else holds it.

    So they are dropped before another thread can run: these iterators all loop in C, and Python
    switches threads only between its own instructions.
    """
    everything: list[object] = []
    fill = map(everything.extend, starmap(gc.get_objects, [()]))
    sift = compress(everything, map(is_not, map(type, everything), repeat(tuple)))
    empty = starmap(everything.clear, [()])
    found = list(chain(fill, sift, empty))
    # The list has found itself, and would seem to keep everything alive.
    others = [each for each in found if each is not found and each is not None]
    found.clear()
    return others


def count_references(objects: list[object]) -> Counter[int]:
    """By id, among the objects. It adds the tuples that they hold to the list."""
    counts: Counter[int] = Counter()
    level = objects
    while level:
        referents = gc.get_referents(*level)
        tuples = {id(each): each for each in referents if type(each) is tuple}
        level = [each for key, each in tuples.items() if key not in counts]
        counts.update(map(id, referents))
        objects.extend(level)
    return counts


def garbage_among(objects: list[object]) -> dict[int, object]:
    """What a collection would free, by id. Only this list may hold the objects for us.

    As in the collector: an object with more references than the others account for is held from
    outside, and whatever those do not lead to is garbage.
    """
    # Nothing else holds this one, so its count is what the counting itself adds.
    yardstick = len(objects)
    objects.append([])
    inside = count_references(objects)
    outside = list(map(sys.getrefcount, objects))
    for index, key in enumerate(map(id, objects)):
        outside[index] -= inside[key]
    our_own = outside[yardstick]
    unreached = {id(each): each for each in objects}
    level = [unreached.pop(id(objects[i])) for i, count in enumerate(outside) if count > our_own]
    while level:
        referents = map(id, gc.get_referents(*level))
        level = [unreached.pop(key) for key in referents if key in unreached]
    return unreached


def holders_in(garbage: dict[int, object]) -> dict[int, object]:
    """For each piece of garbage, by id, one that refers to it."""
    return {id(held): holder for holder in garbage.values() for held in gc.get_referents(holder)}


def describe_cycle(key: int, holders: dict[int, object]) -> str:
    """Names the nearest holder that a programmer would recognise."""
    for _ in range(LONGEST_CLIMB):
        holder = holders.get(key)
        if type(holder) is FunctionType:
            return f"a reference cycle through the function {holder.__qualname__}"
        if type(holder).__module__ != "builtins":
            return f"a reference cycle through an object of class {type(holder).__name__}"
        key = id(holder)
    return "a reference cycle"
