#!/usr/bin/env python3
"""Measures gpumem-tui beside its peers, in one run.

Linux only; assets/manual/performance.md gives the method.
"""

import argparse
import fcntl
import gzip
import json
import os
import pickle
import pty
import random
import re
import select
import shutil
import signal
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BARE_LOAD = [
    sys.executable,
    "-c",
    "import os, pickle, sys; pickle.load(open(sys.argv[1], 'rb')); os._exit(0)",
]


class Screen:
    """A program in a pseudo-terminal."""

    def __init__(self, command, columns, rows):
        self.started = time.perf_counter()
        self.pid, self.terminal = pty.fork()
        if not self.pid:
            fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
            os.execvpe(
                command[0], command, {**os.environ, "TERM": "xterm-256color", "LANG": "C.UTF-8"}
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        os.close(self.terminal)

    def read(self, patience):
        ready, _, _ = select.select([self.terminal], [], [], patience)
        return os.read(self.terminal, 1 << 20) if ready else b""

    def seconds_until(self, pattern):
        shown = b""
        while not re.search(pattern, shown):
            if time.perf_counter() - self.started > 120:
                raise TimeoutError(f"never showed {pattern}")
            shown += self.read(1)
        return time.perf_counter() - self.started

    def bytes_within(self, seconds):
        end, count = time.perf_counter() + seconds, 0
        while time.perf_counter() < end:
            count += len(self.read(0.05))
        return count

    def cpu_seconds(self):
        ticks = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(path.read_text().split()[0]) for path in ticks) / 1e9

    def resident(self):
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s+(\d+)", status)[1]) * 1024


def report(name, **figures):
    print(
        f"{name:28}", "  ".join(f"{key} {value:.4g}" for key, value in figures.items()), flush=True
    )


def cost(command, runs=3):
    """Seconds and peak resident MiB of the median run."""
    costs = sorted((cost_once(command) for _ in range(runs)), key=lambda run: run["seconds"])
    return costs[runs // 2]


def cost_once(command):
    started, child = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return {"seconds": time.perf_counter() - started, "peak_mib": usage.ru_maxrss / 1024}


def monitors(program, seconds):
    """On whatever the GPU is doing, so start a job first to measure a screen that changes."""
    commands = {
        "watch at 10 Hz": [program, "watch", "--interval", "100ms"],
        "nvitop": ["nvitop"],
        "nvtop at 10 Hz": ["nvtop", "--delay", "1"],
        "nvidia-smi -l 1": ["nvidia-smi", "-l", "1"],
    }
    for name, command in commands.items():
        if not shutil.which(command[0]):
            continue
        firsts = []
        for last in (False, False, True):
            with Screen(command, 120, 40) as screen:
                firsts.append(screen.seconds_until(rb"\d ?[MG]i"))
                if last:
                    screen.bytes_within(1.5)
                    before, written = screen.cpu_seconds(), screen.bytes_within(seconds)
                    report(
                        name,
                        first_ms=statistics.median(firsts) * 1e3,
                        cpu_percent=(screen.cpu_seconds() - before) / seconds * 100,
                        mib=screen.resident() / 2**20,
                        bytes_per_s=written / seconds,
                    )


def write_snapshot(events, path):
    """Repeats a real training trace, freeing everything between rounds."""
    snapshot = pickle.loads(
        gzip.decompress((ROOT / "tests/fixtures/torch/train-default.pickle.gz").read_bytes())
    )
    trace, live = snapshot["device_traces"][0], {}
    undoing = {"alloc": ["free_requested", "free_completed"], "segment_alloc": ["segment_free"]}
    for event in trace:
        key = (event["action"].startswith("segment"), event["addr"])
        if event["action"] in undoing:
            live[key] = event
        elif event["action"] in ("free_completed", "segment_free"):
            del live[key]
    first, last = trace[0]["time_us"], trace[-1]["time_us"]
    frees = [
        {**live[key], "action": end, "time_us": last}
        for key in sorted(live)
        for end in undoing[live[key]["action"]]
    ]
    rounds = [trace + frees] * (events // len(trace + frees)) + [trace]
    snapshot["device_traces"][0] = [
        {**event, "time_us": event["time_us"] + index * (last - first + 1)}
        for index, batch in enumerate(rounds)
        for event in batch
    ]
    with open(path, "wb") as file:
        pickle.dump(snapshot, file)


def keys_to_frames(program, recording, events):
    keys = [*"12345678[]+-^!sg", "\x1b[D", "\x1b[C", "\x1b[H", "\x1b[F", "\x1b[A", "\x1b[B"]
    openings = []
    for _ in range(2):
        with Screen([program, "open", recording], 200, 60) as screen:
            openings.append(screen.seconds_until(rb"committed"))
    with Screen([program, "open", recording], 200, 60) as screen:
        opened = statistics.median([*openings, screen.seconds_until(rb"committed")])
        screen.bytes_within(1)
        report(
            "open recording",
            events=events,
            seconds=opened,
            bytes_per_event=screen.resident() / events,
        )
        waits, regroupings, choice = [], [], random.Random(1)
        for _ in range(500):
            key, pressed = choice.choice(keys), time.perf_counter()
            os.write(screen.terminal, key.encode())
            if not screen.read(0.25):
                continue
            waits.append((time.perf_counter() - pressed) * 1e3)
            while screen.read(0.02):
                pass
            # New colours come later, and must not pass for the answer to another key.
            if key == "g" and screen.read(5):
                regroupings.append(time.perf_counter() - pressed)
                screen.bytes_within(0.1)
        if regroupings:
            report("regroup", median_s=statistics.median(regroupings), worst_s=max(regroupings))
        cuts = statistics.quantiles(waits, n=100)
        report(
            "key to frame", frames=len(waits), p50_ms=cuts[49], p99_ms=cuts[98], worst_ms=max(waits)
        )


def files(program, folder, events):
    small, large, source, recording = (
        str(folder / name) for name in ("small", "large", "source", "recording")
    )
    # A snapshot has three entries for each allocation, and a recording two events.
    for count, path in ((events, small), (events * 10, large), (events * 15, source)):
        # In a process of its own, or its memory would count towards every later child's peak.
        subprocess.run(
            [sys.executable, __file__, "--write", path, "--events", str(count)], check=True
        )
    report("pickle.load", **cost([*BARE_LOAD, small]))
    loading = cost([program, "explain", small])
    report("explain", **loading)
    report("explain, ten times the size", **cost([program, "explain", large], runs=1))
    # The check against the recorded settings is counted too, so this is a lower bound.
    replaying = (
        cost([program, "whatif", small, "--conf", "expandable_segments:True"])["seconds"]
        - loading["seconds"]
    )
    report("whatif", events_per_s=events / replaying)
    subprocess.run([program, "export", source, "--to", "recording", "-o", recording], check=True)
    keys_to_frames(program, recording, events * 10)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", help="by default, a release build of this checkout")
    parser.add_argument("--only", choices=["monitors", "files"])
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--write", help="only write a snapshot of --events events to this path")
    options = parser.parse_args()
    if options.write:
        write_snapshot(options.events, options.write)
        os._exit(0)
    if not options.program:
        build = subprocess.check_output(
            ["cargo", "build", "--release", "--locked", "--message-format=json"], cwd=ROOT
        )
        options.program = json.loads(build.splitlines()[-2])["executable"]
    if options.only != "files" and shutil.which("nvidia-smi"):
        monitors(options.program, options.seconds)
    if options.only != "monitors":
        with tempfile.TemporaryDirectory() as folder:
            files(options.program, Path(folder), options.events)
