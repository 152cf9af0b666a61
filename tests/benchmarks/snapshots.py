#!/usr/bin/env python3
"""Writes a large PyTorch snapshot: snapshots.py KIND COUNT OUT.

It is a program of its own, or its memory would count towards the peak of every later child.
"""

import gzip
import os
import pickle
import random
import sys
from typing import Any

from measuring import ROOT

Snapshot = dict[str, Any]
SEGMENT = 2 << 20
BLOCK = 64 << 10


def training(events: int) -> Snapshot:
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
    return snapshot


def wide(blocks: int, has_own_stacks: bool = False, failures: int = 0) -> Snapshot:
    """So many small blocks that are all alive, from 100 stacks or each from one of 60 frames."""
    choice = random.Random(1)
    lines = [{"filename": f"model{n % 50}.py", "line": n, "name": f"f{n}"} for n in range(2000)]
    usual = [choice.sample(lines, 12) for _ in range(100)]
    trace: list[dict[str, Any]] = []
    segments = []

    def record(action: str, size: int, frames: list[Any], **more: int) -> None:
        entry = {"action": action, "size": size, "stream": 0, "frames": frames, **more}
        trace.append({**entry, "time_us": 1_800_000_000_000_000 + 10 * len(trace)})

    for start in range(1 << 46, (1 << 46) + blocks * BLOCK, SEGMENT):
        record("segment_alloc", SEGMENT, usual[0], addr=start)
        inside = []
        for address in range(start, start + SEGMENT, BLOCK):
            frames = choice.sample(lines, 60) if has_own_stacks else choice.choice(usual)
            record("alloc", BLOCK, frames, addr=address)
            block = {"address": address, "size": BLOCK, "requested_size": BLOCK, "frames": frames}
            inside.append({**block, "state": "active_allocated"})
        segment = {"device": 0, "address": start, "total_size": SEGMENT, "stream": 0}
        segments.append({**segment, "segment_type": "small", "blocks": inside})
    for _ in range(failures):
        record("oom", 1 << 30, usual[1], device_free=SEGMENT)
    return {"segments": segments, "device_traces": [trace]}


if __name__ == "__main__":
    kind, count = sys.argv[1], int(sys.argv[2])
    makers = {
        "training": lambda: training(count),
        "live": lambda: wide(count),
        "stacks": lambda: wide(count, has_own_stacks=True),
        "failures": lambda: wide(count, failures=count),
    }
    with open(sys.argv[3], "wb") as file:
        pickle.dump(makers[kind](), file)
    # Freeing millions of objects would take longer than writing them.
    os._exit(0)
