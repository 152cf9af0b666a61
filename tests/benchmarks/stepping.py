"""The time from a key in the Step view to the frame that shows its event."""

import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from keys import press
from measuring import Screen, report

# Most presses go forwards, so that the walk does not stay at the start.
KEYS = "]]]][nnNpPiaA"
PRESSES = 400
SECONDS_BETWEEN_STEPS = 0.05
LOOP = """
import torch
from torch import nn
model = nn.Sequential(*[nn.Linear(512, 512, bias=False) for _ in range(24)]).cuda()
while True:
    model(torch.randn(256, 512, device="cuda")).sum().backward()
"""


def summarise(name: str, milliseconds: list[float]) -> None:
    cuts = statistics.quantiles(milliseconds, n=100)
    report(name, p50_ms=cuts[49], p90_ms=cuts[89], p99_ms=cuts[98], steps=len(milliseconds))


def in_file(name: str, program: str, path: Path) -> None:
    """To the last byte of the frame, from the peak on."""
    choice = random.Random(1)
    with Screen([program, "debug", str(path)], 200, 60) as screen:
        screen.seconds_until(rb"Events")
        screen.bytes_within(2)
        press(screen, "^")
        waits = [wait for _ in range(PRESSES) if (wait := press(screen, choice.choice(KEYS)))]
        summarise(f"{name}: key to finished frame", [last for _, last in waits])


def live(program: str) -> None:
    """The key comes before the event, so this is an upper bound. It needs PyTorch and a GPU."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "loop.py")
        script.write_text(LOOP)
        with Screen([program, "debug", "--", sys.executable, str(script)], 200, 60) as screen:
            screen.seconds_until(rb"STOPPED")
            # The first iteration loads kernels, which is the program's own time.
            os.write(screen.terminal, b"ii")
            screen.bytes_within(5)
            waits = []
            for _ in range(PRESSES):
                screen.started = time.perf_counter()
                os.write(screen.terminal, b"]")
                waits.append(screen.seconds_until(rb"STOPPED") * 1e3)
                screen.bytes_within(SECONDS_BETWEEN_STEPS)
            summarise("live: key to the next event's frame", waits)
            os.write(screen.terminal, b"\x03")
            screen.bytes_within(2)
