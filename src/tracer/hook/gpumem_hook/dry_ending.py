"""Ends a dry run once its memory has settled, since further iterations would teach nothing."""

from __future__ import annotations

import atexit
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
# A longer pause, as in the debugger or a download, counts as only this many seconds.
LONGEST_PAUSE = 2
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
        # These are the most bytes that have been in use at a check, and at any time.
        self.highest = (0, 0)
        self.steady_operations = 0
        self.steady_seconds = 0.0
        self.checked_at = time.monotonic()

    def end(self, when: str) -> None:
        self.iterations = 0
        self.channel.send("note", f"The dry run ended the program after {when}, {ADVICE}.")
        exit_now(0)

    def after_step(self, steps: list[int]) -> None:
        most = max(steps)
        is_awaited = len(steps) > 1 and min(steps) < STEPS_AWAITED and most < MOST_STEPS
        if 0 < self.iterations <= most and not is_awaited:
            self.end(f"step {most} of the optimizer")

    def after_operations(self, count: int) -> None:
        """Ends a loop of inference. A growing KV cache keeps it going, though the peak lies earlier."""
        if not self.iterations:
            return
        figures = self.torch._C._cuda_memoryStats(self.torch.cuda.current_device())
        used = figures["allocated_bytes"]["all"]
        highest = (max(self.highest[0], used["current"]), max(self.highest[1], used["peak"]))
        self.steady_operations += count
        before, self.checked_at = self.checked_at, time.monotonic()
        self.steady_seconds += min(self.checked_at - before, LONGEST_PAUSE)
        if highest != self.highest or self.counter.steps:
            self.highest, self.steady_operations, self.steady_seconds = highest, 0, 0
        if self.steady_operations >= STEADY_OPERATIONS or self.steady_seconds >= STEADY_SECONDS:
            self.end(f"{self.steady_operations:,} operations in which its memory did not grow")
