"""The memory of `run` and of `open --follow` over many times the events that they keep.

The program is a loop over the stand-in driver, so that they take minutes and need no GPU.
"""

import os
import subprocess
import time
from pathlib import Path

from measuring import ROOT, Screen, report, resident

LIMIT = "256MiB"
PARTS = 4


def measure(program: str, folder: Path, events: int) -> None:
    libraries, loop, path = folder / "standins", folder / "churn", folder / "hours.rec"
    subprocess.run([ROOT / "tests/standins/build.sh", libraries], check=True)
    source = ROOT / "tests/programs/churn.c"
    subprocess.run(["cc", "-O2", "-o", loop, source, libraries / "libcuda.so.1"], check=True)
    environment = {
        **os.environ,
        "LD_LIBRARY_PATH": str(libraries),
        "GPUMEM_CUPTI": str(libraries / "libcupti.so.13"),
    }
    path.unlink(missing_ok=True)
    command = [program, "run", "--record", path, "--record-limit", LIMIT, "--", loop, str(events)]
    traced = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    while not path.exists():
        time.sleep(0.01)
    readings = []
    with Screen([program, "open", "--follow", str(path)], 200, 60) as screen:
        while True:
            screen.bytes_within(0.1)
            try:
                readings.append((resident(traced.pid), screen.resident(), path.stat().st_size))
            except TypeError:  # A process that has ended has no resident size.
                break
    traced.wait()
    for name, sizes in zip(("run", "open --follow", f"the file, under {LIMIT}"), zip(*readings)):
        edges = [len(sizes) * part // PARTS for part in range(PARTS + 1)]
        most = [max(sizes[start:end]) / 2**20 for start, end in zip(edges, edges[1:])]
        report(name, **{f"quarter{part + 1}_mib": mib for part, mib in enumerate(most)})
