#!/usr/bin/env python3
"""Measures gpumem-tui beside its peers, in one run.

Linux only; assets/manual/performance.md gives the method.
"""

import argparse
import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import hours
import keys
import stepping
import steps
from measuring import ROOT, Screen, cost, report

BARE_LOAD = [
    sys.executable,
    "-c",
    "import os, pickle, sys; pickle.load(open(sys.argv[1], 'rb')); os._exit(0)",
]
RANKS = 64
WIDE = 200_000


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


def snapshot(folder: Path, kind: str, count: int) -> Path:
    path = folder / f"{kind}-{count}.pickle"
    if not path.exists():
        writer = Path(__file__).with_name("snapshots.py")
        subprocess.run([sys.executable, writer, kind, str(count), path], check=True)
    return path


def recording(writer: str, path: Path, events: int, *rank: int) -> Path:
    if not path.exists():
        subprocess.run([writer, path, str(events), *map(str, rank)], check=True)
    return path


def snapshots(program: str, folder: Path, events: int) -> None:
    path = snapshot(folder, "training", events)
    peer, loading = cost([*BARE_LOAD, path]), cost([program, "explain", path])
    report("pickle.load", **peer)
    report("explain on that snapshot", **loading)
    report("its share of pickle.load's", **{key: loading[key] / peer[key] for key in peer})
    # The check against the recorded settings is counted too, so this is a lower bound.
    replaying = cost([program, "whatif", path, "--conf", "expandable_segments:True"])
    report("whatif", events_per_s=events / (replaying["seconds"] - loading["seconds"]))
    for count in (WIDE // 10, WIDE):
        path = snapshot(folder, "failures", count)
        report(f"explain on {count} failures", **cost([program, "explain", path]))


def long(program: str, writer: str, folder: Path, events: int) -> None:
    report("pickle.load", **cost([*BARE_LOAD, snapshot(folder, "training", events)]))
    for count in (events, events * 10, events * 100):
        path = recording(writer, folder / f"{count}.rec", count)
        report(f"explain on {count} events", **cost([program, "explain", path]))
    report("its first full frame", seconds=keys.first_frame(program, path))
    keys.measure("there", program, path)
    # As kill -9 leaves it: with no index, so that every frame's header must be read.
    os.truncate(path, path.stat().st_size - 1)
    report("its first full frame when cut", seconds=keys.first_frame(program, path))
    path.unlink()


def wide(program: str, folder: Path) -> None:
    for kind in ("live", "stacks"):
        keys.measure(f"{WIDE} {kind}", program, snapshot(folder, kind, WIDE))


def debugger(program: str, writer: str, folder: Path, events: int) -> None:
    stepping.in_file(f"{events} events", program, snapshot(folder, "training", events))
    path = recording(writer, folder / f"{events * 100}.rec", events * 100)
    stepping.in_file(f"{events * 100} events", program, path)
    report("a search of them all", **cost([program, "debug", path, "-x", "break size > 1TiB; c"]))
    stepping.in_file(f"{WIDE} blocks", program, snapshot(folder, "live", WIDE))
    if importlib.util.find_spec("torch"):
        stepping.live(program)


def ranks(program: str, writer: str, folder: Path, events: int) -> None:
    """Beside one rank's file alone, which is what its reading costs."""
    for kind in ("rec", "pickle"):
        job = folder / f"job-{kind}"
        job.mkdir(exist_ok=True)
        for rank in range(RANKS):
            path = job / f"rank{rank}.{kind}"
            if kind == "rec":
                recording(writer, path, events * 3, rank)
            elif not path.exists():
                os.link(snapshot(folder, "training", events // 10), path)
        started = time.perf_counter()
        for path in job.iterdir():
            subprocess.run([program, "explain", path], stdout=subprocess.DEVNULL, check=True)
        report(f"{RANKS} ranks' .{kind}, one by one", seconds=time.perf_counter() - started)
        report(f"together, on {os.cpu_count()} cores", **cost([program, "explain", job]))


def build(*target: str) -> str:
    command = ["cargo", "build", "--release", "--locked", "--message-format=json", *target]
    messages = map(json.loads, subprocess.check_output(command, cwd=ROOT).splitlines())
    return [it["executable"] for it in messages if it.get("executable")][-1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", help="by default, a release build of this checkout")
    parser.add_argument("--writer", help="likewise for the example long-recording")
    parts = ["monitors", "snapshots", "long", "wide", "debugger", "ranks", "scripts", "hours"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--folder", type=Path, help="keep the inputs here; they take 7 GB")
    options = parser.parse_args()
    program = options.program or build()
    writer = options.writer or build("--example", "long-recording")
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        work = {
            "monitors": lambda: shutil.which("nvidia-smi") and monitors(program, options.seconds),
            "snapshots": lambda: snapshots(program, folder, options.events),
            "long": lambda: long(program, writer, folder, options.events),
            "wide": lambda: wide(program, folder),
            "debugger": lambda: debugger(program, writer, folder, options.events),
            "ranks": lambda: ranks(program, writer, folder, options.events),
            "scripts": lambda: steps.measure(program, folder),
            "hours": lambda: hours.measure(program, folder, options.events * 30),
        }
        for part in options.only:
            work[part]()
