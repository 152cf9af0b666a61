"""Sends the source of IPython's cells, and names the one that is running as the outermost range."""

from __future__ import annotations

import linecache
import sys
from functools import wraps
from typing import Any

from .channel import Channel, as_c_text
from .frames import walk_outwards
from .roots import cell_numbers, cell_title, ipython_shell

LOSS = "A notebook's cell was not read"
END_OF_CELL = "post_execute"


class CellHook:
    """Follows the cells of the program's IPython shell or Jupyter kernel."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel

    def send(self, cells: dict[str, int]) -> None:
        """IPython keeps each cell's lines in `linecache`, for its tracebacks."""
        entries: dict[str, Any] = {file: linecache.cache.get(file, ()) for file in cells}
        listed = [
            {"file": file, "title": cell_title(cells[file]), "text": "".join(entry[2])}
            for file, entry in entries.items()
            if len(entry) > 2
        ]
        self.channel.send("cells", listed, needs_ring=False)

    def callbacks(self) -> list[object]:
        shell = ipython_shell()
        return list(shell.events.callbacks[END_OF_CELL]) if shell else []

    def begin_cell(self, number: int) -> None:
        self.channel.call("set_outermost_range", as_c_text(cell_title(number)))
        if ipython_shell() and self.end_cell not in self.callbacks():
            ipython_shell().events.register(END_OF_CELL, self.end_cell)

    def end_cell(self) -> None:
        self.channel.call("set_outermost_range", b"")

    def note_cell(self, file: str, number: int) -> None:
        self.send({file: number})
        self.begin_cell(number)

    def catch_up(self) -> None:
        """Functions from earlier cells may still allocate, and one cell may be running now."""
        cells = cell_numbers()
        if not cells:
            return
        self.send(cells)
        innermost = sys._current_frames().get(self.channel.main_thread[0])
        files = [frame.f_code.co_filename for frame in walk_outwards(innermost)]
        del innermost
        running = [cells[file] for file in files if file in cells]
        if running:
            self.begin_cell(running[-1])

    def leave(self) -> None:
        if self.end_cell in self.callbacks():
            ipython_shell().events.unregister(END_OF_CELL, self.end_cell)


def install(module: Any, channel: Channel) -> None:
    """The shell has this method name each cell's file, just before it compiles the cell."""
    hook, cache = CellHook(channel), module.CachingCompiler.cache

    @wraps(cache)
    def cache_and_note(self: object, code: str, number: int = 0, *more: Any, **named: Any) -> str:
        file: str = cache(self, code, number, *more, **named)
        channel.attempt(LOSS, lambda: hook.note_cell(file, number))
        return file

    channel.patch(module.CachingCompiler, "cache", cache_and_note)
    channel.on_attach.append(hook.catch_up)
    channel.on_detach.append(hook.leave)
    hook.catch_up()
