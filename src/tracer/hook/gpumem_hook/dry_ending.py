"""Ends a dry run once its memory has settled, since further iterations would teach nothing."""

from __future__ import annotations

import atexit
import math
import os
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

from .channel import Channel
from .measuring import STEPS_AWAITED, StepCounter

# A second optimizer that steps seldom is awaited for this many steps of the first.
MOST_STEPS = 64
# With no optimizer, the run ends after so many operations or seconds in which memory has not grown.
STEADY_OPERATIONS = 500_000
STEADY_SECONDS = 30
# Memory grows if its peak does, or its lowest point in this share of those operations or seconds.
WINDOW = 1 / 6
MIB = 1 << 20
# After so many windows in which only the lowest point rose, the user is told why the run goes on.
WINDOWS_UNTIL_NOTICE = 12
STILL_GROWING = "memory is still growing, so the dry run goes on; Ctrl-C ends it with a report"
# A longer pause, as in the debugger or a download, counts as only this many seconds.
LONGEST_PAUSE = 2
# The supervisor samples the memory outside the allocator, and a short loop can end before it has.
SECONDS_FOR_A_SAMPLE = 0.2
ADVICE = "so what comes later was not seen; --iterations 0 lets it run on"


def exit_now(code: int) -> NoReturn:
    """Runs the exit handlers but no `finally` block, which might save a model for minutes."""
    with suppress(Exception):
        # A DataLoader's workers would outlive the process, and keep its output open.
        for child in sys.modules["multiprocessing"].active_children():
            child.terminate()
    try:
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)


class Ending:
    """Counts a dry run's iterations, and ends it after enough. With a limit of 0 it runs on."""

    def __init__(self, torch: Any, channel: Channel, iterations: int) -> None:
        self.torch = torch
        self.channel = channel
        self.iterations = iterations
        self.counter = StepCounter(torch, self.after_step)
        # These are in MiB: the peak, the highest of the windows' lowest points, and this window's.
        self.peak = self.floor = 0
        self.lowest = math.inf
        self.steady_windows = self.rising_windows = 0
        self.steady_operations = 0
        self.steady_seconds = 0.0
        self.checked_at = time.monotonic()

    def end(self, when: str) -> None:
        self.iterations = 0
        self.channel.send("note", f"The dry run ended the program after {when}, {ADVICE}.")
        time.sleep(SECONDS_FOR_A_SAMPLE)
        exit_now(0)

    def after_step(self, steps: list[int]) -> None:
        most = max(steps)
        is_awaited = len(steps) > 1 and min(steps) < STEPS_AWAITED and most < MOST_STEPS
        if 0 < self.iterations <= most and not is_awaited:
            self.end(f"step {most} of the optimizer")

    def after_operations(self, count: int) -> None:
        """Ends a loop of inference. A KV cache that grows keeps it going, even below the peak."""
        if not self.iterations:
            return
        figures = self.torch._C._cuda_memoryStats(self.torch.cuda.current_device())
        used = figures["allocated_bytes"]["all"]
        self.lowest = min(self.lowest, used["current"] // MIB)
        self.steady_operations += count
        before, self.checked_at = self.checked_at, time.monotonic()
        self.steady_seconds += min(self.checked_at - before, LONGEST_PAUSE)
        steady = max(
            self.steady_operations / STEADY_OPERATIONS, self.steady_seconds / STEADY_SECONDS
        )
        has_grown = used["peak"] // MIB > self.peak or bool(self.counter.steps)
        if steady >= (self.steady_windows + 1) * WINDOW:
            self.steady_windows += 1
            has_grown |= self.close_window()
        if has_grown:
            self.peak = used["peak"] // MIB
            self.steady_operations, self.steady_seconds, self.steady_windows = 0, 0, 0
        elif steady >= 1:
            self.end(f"{self.steady_operations:,} operations in which its memory did not grow")

    def close_window(self) -> bool:
        """Returns whether the window's lowest point is above those of all earlier ones."""
        lowest, self.lowest = int(self.lowest), math.inf
        if lowest <= self.floor:
            return False
        self.floor = lowest
        self.rising_windows += 1
        if self.rising_windows == WINDOWS_UNTIL_NOTICE:
            print(f"gpumem-tui: {STILL_GROWING}", file=sys.stderr)
        return True
