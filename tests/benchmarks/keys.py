"""The time from a key to the screen's answer, over random seeks, zooms and changes of view."""

import os
import random
import re
import statistics
import time
from pathlib import Path

from measuring import Screen, report

KEYS = [*"12345678[]+-^!sg", "\x1b[D", "\x1b[C", "\x1b[H", "\x1b[F", "\x1b[A", "\x1b[B"]
PRESSES = 400
# The map states its scale, and is drawn last.
OPENED = rb"cell"
# The screen is taken to have settled when it has written nothing for this long. Work behind it
# shows a sign of life every 0.1 s, or says so in the footer.
QUIET = 0.13
UNDER_WAY = re.compile(rb"Reading the events|Regrouping|added up")


def first_frame(program: str, path: Path) -> float:
    """The median of three."""
    seconds = []
    for _ in range(3):
        with Screen([program, "open", str(path)], 200, 60) as screen:
            seconds.append(screen.seconds_until(OPENED))
    return statistics.median(seconds)


def press(screen: Screen, key: str) -> tuple[float, float] | None:
    """Milliseconds to the first byte, and to the last. None if the key changes nothing."""
    pressed = time.perf_counter()
    os.write(screen.terminal, key.encode())
    times = []
    patience = QUIET
    while written := screen.read(patience):
        times.append((time.perf_counter() - pressed) * 1e3)
        patience = 5 if UNDER_WAY.search(written) else QUIET
    return (times[0], times[-1]) if times else None


def measure(name: str, program: str, path: Path) -> None:
    choice = random.Random(1)
    with Screen([program, "open", str(path)], 200, 60) as screen:
        screen.seconds_until(OPENED)
        screen.bytes_within(2)
        waits = [wait for _ in range(PRESSES) if (wait := press(screen, choice.choice(KEYS)))]
        for title, times in zip(("answer", "finished frame"), zip(*waits)):
            cuts = statistics.quantiles(times, n=100)
            report(f"{name}: key to {title}", p50_ms=cuts[49], p90_ms=cuts[89], p99_ms=cuts[98])
        report(f"{name}: screen", keys=len(waits), peak_mib=screen.resident("VmHWM") / 2**20)
