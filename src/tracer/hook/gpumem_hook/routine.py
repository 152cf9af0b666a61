"""Runs the routine scans that the library asks for, within their share of the program's time.

The main thread calls `RoutineScans.run` between any two of the program's instructions.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

from . import collector
from .channel import Channel, immortal, is_from_signal_handler
from .scan import HeapScanner

# All routine scans together may take these seconds, and this share of the run.
FREE_SECONDS = 0.15
SHARE_OF_TIME = 0.003
# The library ends a scan after 20 ms, and the rest is for sending its results.
LONGEST_SCAN = 0.025
# An agent's job is a scan too, so for these seconds another would find little that is new.
REST_AFTER_JOB = 0.5


class RoutineScans:
    """Scans for each framework's arrays when asked, unless that could exceed the allowance."""

    def __init__(self) -> None:
        self.scanners: list[HeapScanner] = []
        # The agent's job, if it has one, goes to the thread that takes it out of this list first.
        self.jobs: list[Callable[[], None]] = []
        self.began = time.monotonic()
        self.spent = self.resumes_at = 0.0

    def connect(self, channel: Channel) -> None:
        """The library calls Dynamo's `set_eval_frame` around each scan."""
        dynamo: Any = getattr(sys.modules.get("torch._C"), "_dynamo", None)
        set_compiler = immortal(dynamo.eval_frame.set_eval_frame) if dynamo else 0
        channel.call("set_routine_scan", immortal(run_scans), set_compiler)

    def add(self, scanner: HeapScanner, channel: Channel) -> None:
        self.scanners.append(scanner)
        self.connect(channel)

    def submit(self, job: Callable[[], None], channel: Channel) -> None:
        self.connect(channel)
        self.jobs.append(job)
        channel.call("request_scan")

    def take_job(self) -> Callable[[], None] | None:
        try:
            return self.jobs.pop()
        except IndexError:
            return None

    def run(self) -> None:
        if job := self.take_job():
            job()
            self.resumes_at = time.monotonic() + REST_AFTER_JOB
            return
        for scanner in self.scanners:
            began = time.monotonic()
            if scanner.channel.is_detached() or began < self.resumes_at:
                return
            if self.spent + LONGEST_SCAN > FREE_SECONDS + SHARE_OF_TIME * (began - self.began):
                return
            try:
                with collector.PausedCollector():
                    scanner.scan_routinely()
            except Exception as error:
                # Nothing that the report relies on is lost, so it gets no note.
                if is_from_signal_handler(error):
                    raise
            finally:
                self.spent += time.monotonic() - began


scans = RoutineScans()
run_scans = scans.run
