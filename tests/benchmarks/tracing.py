#!/usr/bin/env python3
"""Measures what `gpumem-tui run` adds to a Python program, with runs that take turns.

The program prints its own time, so that imports and start-up do not dilute the cost. A shared
host's speed changes by tens of percent within a second, so the runs alternate every 50 ms, on the
same cores, and each one's clock stands still between its turns. Those that wait are stopped, so
that no idle supervisor slows an untraced run.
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

TAKE_TURNS = """
import os, runpy, signal, sys, time
TURN_SECONDS = 0.05
turn_ends, cores, preload, *sys.argv = sys.argv[1:]
clock, waited = time.perf_counter, 0.0
time.time = lambda wall=time.time: wall() - waited
time.perf_counter = lambda: clock() - waited

def end_turn(*_):
    global waited
    # Otherwise the GPU would get on with its work while the clock stands still.
    if "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized():
        sys.modules["torch"].cuda.synchronize()
    began = clock()
    os.write(int(turn_ends), b"+")
    os.read(0, 1)
    waited += clock() - began
    signal.setitimer(signal.ITIMER_REAL, TURN_SECONDS)

exec(preload)
os.sched_setaffinity(0, map(int, cores.split(",")))
sys.path.insert(0, os.path.dirname(sys.argv[0]))
signal.signal(signal.SIGALRM, end_turn)
end_turn()
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
finally:
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    os.write(int(turn_ends), b".")
    os.read(0, 1)
"""


class Run:
    """One run of the script, under `run` with those flags, or untraced if they are None."""

    def __init__(self, options: argparse.Namespace, flags: str | None) -> None:
        self.flags = flags
        self.output = tempfile.TemporaryFile("w+")  # noqa: SIM115 - It lasts as long as the run.
        self.turn_ends, theirs = os.pipe()
        tracer = [] if flags is None else [options.program, "run", "--json", *flags.split(), "--"]
        settings = [str(theirs), options.cores, options.preload]
        self.process = subprocess.Popen(
            [*tracer, sys.executable, "-c", TAKE_TURNS, *settings, *options.script],
            stdin=subprocess.PIPE,
            stdout=self.output,
            stderr=subprocess.STDOUT,
            bufsize=0,
            pass_fds=[theirs],
            start_new_session=True,
        )
        os.close(theirs)

    def resume(self) -> None:
        assert self.process.stdin
        os.killpg(self.process.pid, signal.SIGCONT)
        self.process.stdin.write(b"+")

    def await_end_of_turn(self) -> bool:
        """Says whether it wants another."""
        wants_another = os.read(self.turn_ends, 1) == b"+"
        os.killpg(self.process.pid, signal.SIGSTOP)
        return wants_another

    def take_turn(self) -> bool:
        self.resume()
        return self.await_end_of_turn()

    def result(self, figure: str) -> float:
        """The median of the figures that it has printed."""
        code = self.process.wait()
        self.output.seek(0)
        output = self.output.read()
        if code != 0:
            sys.exit(output)
        if self.flags is not None:
            notes = json.loads(output.splitlines()[-1])["notes"]
            gaps = ["lost"] if "--no-cupti" in self.flags else ["lost", "not traced"]
            if any(gap in note.lower() for note in notes for gap in gaps):
                sys.exit(f"the trace is not whole: {notes}")
        return statistics.median(map(float, re.findall(figure, output)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="target/release/gpumem-tui")
    parser.add_argument("--runs", type=int, default=4, help="of each kind")
    parser.add_argument("--also", action="append", default=[], help="flags for more traced runs")
    parser.add_argument("--cores", default="2,3")
    parser.add_argument("--preload", default="", help="Python to run before the first turn")
    parser.add_argument("--figure", required=True, help="a pattern whose group is a time")
    parser.add_argument("script", nargs=argparse.REMAINDER)
    options = parser.parse_args()

    times: dict[str | None, list[float]] = {flags: [] for flags in [None, "", *options.also]}
    runs = [Run(options, flags) for flags in [*times] * options.runs]
    # Without this, SIGTERM would leave the stopped runs holding the GPU's memory.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        unfinished = [run for run in runs if run.await_end_of_turn()]
        while unfinished:
            unfinished = [run for run in unfinished if run.take_turn()]
        for run in runs:
            run.resume()
        for run in runs:
            times[run.flags].append(run.result(options.figure))
    finally:
        for run in runs:
            if run.process.poll() is None:
                os.killpg(run.process.pid, signal.SIGKILL)

    for flags, figures in times.items():
        median = statistics.median(figures)
        added = median / statistics.median(times[None]) - 1
        label = "untraced" if flags is None else f"traced {flags}"
        listed = " ".join(f"{time:.4g}" for time in figures)
        print(f"{label:25} {added:+6.1%}: median {median:.4g} of {listed}")


if __name__ == "__main__":
    main()
