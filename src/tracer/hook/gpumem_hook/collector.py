"""Finds the garbage collector's lists, and keeps the hook from setting off a collection."""

from __future__ import annotations

import _thread
import ctypes
import gc
import os
from functools import partial
from itertools import repeat, starmap
from operator import methodcaller
from types import CellType

from .binary import WORD, peek_word
from .channel import Channel, Unsupported, require, words

# The library's `GcLists` has room for three generations and the frozen objects.
MOST_LISTS = 4
# A list's head is two links, and then its threshold. The heads lie within so many words.
GC_HEAD = 2 * WORD
STATE_WORDS = 12
GC_FLAGS = 3
# The count of objects changes by a few while it is checked.
COUNT_MARGIN = 16
# A scan may leave this many objects behind, such as PyTorch's wrappers for a model's gradients.
GC_PADDING = 30_000

# Beside other threads, a test can fail only because one of them ran in the middle of it.
TRIES = 20

gc_padding: list[CellType] = []


def is_head(address: int) -> bool:
    try:
        return peek_word(peek_word(address) + WORD) & ~GC_FLAGS == address
    except Unsupported:
        return False


def find_heads(channel: Channel) -> list[int]:
    # A debug build and one without the GIL have longer objects, and the latter has no lists.
    require(object.__basicsize__ == 2 * WORD, "header")
    memory = ctypes.cast(WORD, ctypes.POINTER(ctypes.c_size_t))
    # The newest object comes last in the youngest list, so it links to the head of that.
    newest = Exception()
    youngest = memory[(id(newest) - GC_HEAD) // WORD - 1]
    require(peek_word(youngest + GC_HEAD, 4) == gc.get_threshold()[0], "threshold")
    heads = list(filter(is_head, range(youngest, youngest + STATE_WORDS * WORD, WORD)))
    require(len(heads) == MOST_LISTS, "lists")
    # No other thread may run while a list of objects exists, since the list would keep them alive.
    # So one call in C makes it, measures it and drops it.
    count = channel.library.gpumem_count_objects
    count.restype = ctypes.c_size_t
    steps = (
        partial(count, words([youngest, 0, 0, 0])),
        map(len, map(gc.get_objects, [0])).__next__,
    )
    counted, listed = map(methodcaller("__call__"), steps)
    require(abs(counted - listed) < COUNT_MARGIN, "count")
    return heads


def generations(channel: Channel) -> list[int]:
    """Returns the head of each list, the youngest first, or none unless every test passes."""
    with PausedCollector():
        for _ in range(1 if channel.main_thread[0] == _thread.get_ident() else TRIES):
            try:
                return find_heads(channel)
            except Unsupported:
                continue
    return []


def is_single_threaded() -> bool:
    """Returns whether this is the main thread, and no other Python thread is running."""
    return _thread._count() == 0 and _thread.get_native_id() == os.getpid()


def fill_gc_padding() -> None:
    gc_padding.extend(starmap(CellType, repeat((), GC_PADDING - len(gc_padding))))


class PausedCollector:
    """Keeps the hook's own objects from starting a collection, which would free the evidence.

    Beside other threads it does nothing unless asked, since their garbage must not wait for us.
    """

    def __init__(self, beside_threads: bool = False) -> None:
        self.beside_threads = beside_threads

    def __enter__(self) -> None:
        self.count = gc.get_count()[0]
        self.has_paused = gc.isenabled() and (self.beside_threads or is_single_threaded())
        if self.has_paused:
            gc.disable()

    def __exit__(self, *_error: object) -> None:
        if self.has_paused:
            # A collection starts when so many more objects have been made than freed. Freeing these
            # takes back what the hook added, so the next one comes when it would have anyway.
            while gc_padding and gc.get_count()[0] >= max(self.count, 1):
                gc_padding.pop()
            gc.enable()
