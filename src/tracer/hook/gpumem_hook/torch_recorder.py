"""Falls back on PyTorch's own memory history, which is read at an OOM and at exit.

There is only one history, so the program's own settings for it win.
"""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .channel import Channel
from .frames import DEEPEST_STACK
from .scan import SHARE_OF_TIME

if TYPE_CHECKING:
    from .frames import Stack

    # An entry is an action, an address, a size, a stream, and the number of its stack.
    Entry = tuple[str, int, int, int, int | None]

# A history that the hook starts keeps this many entries: several iterations of a large model.
CAPACITY = 100_000
STARTERS = ("_cuda_record_memory_history", "_cuda_record_memory_history_legacy")
WITH_STACK = frozenset({"alloc", "segment_alloc", "segment_free", "segment_map", "segment_unmap"})


class StackTable:
    """Numbers a message's stacks. Within a snapshot, equal frames are one object."""

    def __init__(self) -> None:
        self.numbers: dict[tuple[int, ...], int] = {}
        self.listed: list[Stack] = []

    def number(self, holder: dict[str, Any]) -> int:
        frames = holder.get("frames", ())
        key = tuple(map(id, frames))
        number = self.numbers.get(key)
        if number is None:
            number = len(self.listed)
            self.numbers[key] = number
            kept = frames[:DEEPEST_STACK]
            self.listed.append([(each["name"], each["filename"], each["line"]) for each in kept])
        return number


def entries_of(trace: list[Any], stacks: StackTable) -> list[Entry]:
    entries: list[Entry] = []
    for entry in trace:
        action = entry["action"]
        # Each snapshot that the hook takes leaves one of these.
        if action == "snapshot":
            continue
        address = entry.get("addr", 0)
        stack = stacks.number(entry) if action in WITH_STACK else None
        entries.append((action, address, entry["size"], entry["stream"], stack))
    return entries


def state_of(snapshot: dict[str, Any], device: int, stacks: StackTable) -> list[tuple[Any, ...]]:
    """Returns the segments and live blocks, each as the entry that would create it, with its true
    size, whether its free is pending, and its private pool."""
    state: list[tuple[Any, ...]] = []
    for segment in snapshot["segments"]:
        if segment["device"] != device:
            continue
        action = "segment_map" if segment.get("is_expandable") else "segment_alloc"
        address = segment["address"]
        stream = segment["stream"]
        entry = (action, address, segment["total_size"], stream, stacks.number(segment))
        pool = segment.get("segment_pool_id", (0, 0))
        state.append((entry, None, False, pool))
        for block in segment["blocks"]:
            if block["state"] != "inactive":
                entry = ("alloc", address, block["requested_size"], stream, stacks.number(block))
                is_pending = block["state"] != "active_allocated"
                state.append((entry, block["size"], is_pending, pool))
            address += block["size"]
    return state


def blocks_snapshot(torch: Any) -> Any:
    try:
        # The program's own history, if it has one, takes thousands of times as long as this.
        return {"segments": torch.cuda.memory_snapshot(include_traces=False)}
    except (TypeError, AttributeError):
        return torch.cuda.memory._snapshot()


def whole_state(torch: Any) -> dict[str, Any]:
    """Returns the segments and blocks of each device, in the form of a history with no entries."""
    snapshot = blocks_snapshot(torch)
    stacks = StackTable()
    devices = [
        {"device": it, "entries": [], "lost": 0, "state": state_of(snapshot, it, stacks)}
        for it in range(torch._C._cuda_getDeviceCount())
        if torch.cuda.memory_stats(it).get("allocation.all.allocated")
        or any(segment["device"] == it for segment in snapshot["segments"])
    ]
    return {"devices": devices, "stacks": stacks.listed}


class StateResender:
    """Sends the allocator's whole state after the ring has lost records.

    Without that, a block whose free was lost would count as used for good.
    """

    def __init__(self, torch: Any, channel: Channel) -> None:
        self.torch = torch
        self.channel = channel
        # A snapshot is slow if the program records a long history of its own.
        self.due = 0.0

    def send_state(self) -> bool:
        position = self.channel.call("position", result=ctypes.c_size_t)
        return self.channel.send("torch_history", whole_state(self.torch), only_at=position)

    def after_loss(self) -> None:
        began = time.monotonic()
        if began < self.due or not self.send_state():
            self.channel.call("note_loss")
        self.due = max(self.due, began + (time.monotonic() - began) / SHARE_OF_TIME)


def last_allocations(trace: list[Any], count: int) -> list[Any]:
    """A history that has wrapped round has no fixed places, so this counts from its end."""
    allocations = [index for index, entry in enumerate(trace) if entry["action"] == "alloc"]
    return trace[allocations[-count - 1] + 1 :] if count < len(allocations) else trace


class HistoryRecorder:
    """Starts and reads PyTorch's memory history, and gives it up if the program wants it."""

    def __init__(self, torch: Any, channel: Channel) -> None:
        self.torch = torch
        self.channel = channel
        self.is_ours = False
        self.is_programs = False
        # This holds PyTorch's count of allocations at the last reading, by device.
        self.counted: dict[int, int] = {}
        for name in STARTERS:
            if hasattr(torch._C, name):
                setattr(torch._C, name, self.wrap_starter(getattr(torch._C, name)))

    def wrap_starter(self, record: Callable[..., None]) -> Callable[..., None]:
        """Wraps a function that sets the history up, so that the program finds it empty."""

        def yield_and_record(*settings: Any, **named: Any) -> None:
            if self.is_ours:
                self.read()
                self.stop()
            self.is_programs = True
            record(*settings, **named)

        return yield_and_record

    def stop(self) -> None:
        if self.is_ours:
            self.is_ours = False
            self.torch.cuda.memory._record_memory_history(enabled=None)
            self.is_programs = False

    def start(self) -> None:
        cuda = self.torch.cuda
        for device in range(self.torch._C._cuda_getDeviceCount()):
            self.counted[device] = cuda.memory_stats(device).get("allocation.all.allocated", 0)
        # A program that we attach to may have started its history unseen.
        is_on = getattr(self.torch._C, "_cuda_isHistoryEnabled", bool)()
        if self.is_programs or is_on:
            return
        # With context="all", PyTorch 2.11 crashes a model under gradient checkpointing.
        self.torch.cuda.memory._record_memory_history(
            context="alloc", stacks="python", max_entries=CAPACITY
        )
        self.is_programs = False
        self.is_ours = True

    def send_history(self) -> None:
        snapshot = self.torch.cuda.memory._snapshot()
        stacks = StackTable()
        devices = []
        for device, trace in enumerate(snapshot["device_traces"]):
            counted = self.torch.cuda.memory_stats(device).get("allocation.all.allocated", 0)
            if counted == 0:
                continue
            # The count falls if the program resets it.
            expected = max(counted - self.counted.get(device, 0), 0)
            self.counted[device] = counted
            entries = entries_of(last_allocations(trace, expected), stacks)
            lost = expected - sum(1 for entry in entries if entry[0] == "alloc")
            state = state_of(snapshot, device, stacks)
            devices.append({"device": device, "entries": entries, "lost": lost, "state": state})
        self.channel.send("torch_history", {"devices": devices, "stacks": stacks.listed})

    def read(self) -> None:
        self.channel.attempt("PyTorch's history could not be read", self.send_history)
