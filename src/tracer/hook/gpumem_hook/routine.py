"""Runs the routine scans that the library asks for, within their share of the program's time.

The main thread calls `RoutineScans.run` between any two of the program's instructions.
"""

from __future__ import annotations

import time

from . import collector
from .channel import Channel, immortal, is_from_signal_handler
from .scan import HeapScanner

# All routine scans together may take these seconds, and this share of the run.
FREE_SECONDS = 0.15
SHARE_OF_TIME = 0.003
# The library ends a scan after 20 ms, and the rest is for sending its results.
LONGEST_SCAN = 0.025


class RoutineScans:
    """Scans for each framework's arrays when asked, unless that could exceed the allowance."""

    def __init__(self) -> None:
        self.scanners: list[HeapScanner] = []
        self.set_compiler = 0
        self.began = time.monotonic()
        self.spent = 0.0

    def add(self, scanner: HeapScanner, channel: Channel, set_compiler: object = None) -> None:
        """`set_compiler` is Dynamo's `set_eval_frame`, which the library calls around each scan."""
        self.scanners.append(scanner)
        if set_compiler:
            self.set_compiler = immortal(set_compiler)
        channel.call("set_routine_scan", immortal(self.run), self.set_compiler)

    def run(self) -> None:
        for scanner in self.scanners:
            began = time.monotonic()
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
