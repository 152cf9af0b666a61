#!/usr/bin/env python3
"""Measures what `gpumem-tui run` adds to a Python program, in alternating runs.

The program prints its own time, so that imports and start-up do not dilute the cost. All the runs
are started first and import side by side. They then take turns, on the same cores. Those that
wait are stopped, so that no idle supervisor slows an untraced run.
"""

import argparse
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile

WAIT_THEN_RUN = """
import os, runpy, sys
cores, preload, *sys.argv = sys.argv[1:]
exec(preload)
print("ready", flush=True)
input()
os.sched_setaffinity(0, map(int, cores.split(",")))
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class Run:
    def __init__(self, command: list[str], is_traced: bool) -> None:
        self.is_traced = is_traced
        self.errors = tempfile.TemporaryFile("w+")  # noqa: SIM115 - It lasts as long as the run.
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            text=True,
            start_new_session=True,
        )

    def await_ready(self) -> None:
        assert self.process.stdout
        self.process.stdout.readline()
        os.killpg(self.process.pid, signal.SIGSTOP)

    def finish(self, figure: str) -> float:
        """The median of the figures that it prints."""
        os.killpg(self.process.pid, signal.SIGCONT)
        output, _ = self.process.communicate("\n")
        self.errors.seek(0)
        errors = self.errors.read()
        if self.process.returncode != 0:
            sys.exit(errors)
        if self.is_traced:
            notes = json.loads(errors.splitlines()[-1])["notes"]
            if any("lost" in note or "not traced" in note.lower() for note in notes):
                sys.exit(f"the trace is not whole: {notes}")
        return statistics.median(map(float, re.findall(figure, output)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="target/release/gpumem-tui")
    parser.add_argument("--pairs", type=int, default=7)
    parser.add_argument("--cores", default="2,3,4,5")
    parser.add_argument("--preload", default="", help="Python to run before waiting")
    parser.add_argument("--figure", required=True, help="a pattern whose group is a time")
    parser.add_argument("script", nargs=argparse.REMAINDER)
    options = parser.parse_args()

    plain = [sys.executable, "-c", WAIT_THEN_RUN, options.cores, options.preload, *options.script]
    traced = [options.program, "run", "--json", "--", *plain]
    runs = []
    for pair in range(options.pairs):
        # Each kind goes first equally often.
        for is_traced in (False, True) if pair % 2 else (True, False):
            runs.append(Run(traced if is_traced else plain, is_traced))
    times: dict[bool, list[float]] = {False: [], True: []}
    try:
        for run in runs:
            run.await_ready()
        for run in runs:
            times[run.is_traced].append(run.finish(options.figure))
    finally:
        for run in runs:
            if run.process.poll() is None:
                os.killpg(run.process.pid, signal.SIGKILL)

    for is_traced, label in ((False, "untraced"), (True, "traced")):
        listed = " ".join(f"{time:.4g}" for time in times[is_traced])
        print(f"{label:9} median {statistics.median(times[is_traced]):.4g} of {listed}")
    print(f"{statistics.median(times[True]) / statistics.median(times[False]) - 1:+.1%}")


if __name__ == "__main__":
    main()
