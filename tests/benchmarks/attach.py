"""Measures what `attach` costs a PyTorch training script, which must run for as long as it is left.

It gives the time to the first report, the time that the job loses to one attachment, and the time of
a step before, during and after tracing. Usage: attach.py GPUMEM_TUI SCRIPT [ARGUMENT...]
"""

import json
import statistics
import subprocess
import sys
import threading
import time

# The job prints the time of each optimizer step. Its other output is dropped.
WRAPPER = """
import os, runpy, sys, time
from torch.optim.optimizer import register_optimizer_step_post_hook
steps = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)
register_optimizer_step_post_hook(lambda *_: print(time.monotonic(), file=steps))
sys.argv = sys.argv[1:]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""
SECONDS = 6
WARM_UP_STEPS = 5


def step_times(ends, start, end):
    return [later - earlier for earlier, later in zip(ends, ends[1:]) if start <= later <= end]


def main(binary, *script):
    job = subprocess.Popen([sys.executable, "-c", WRAPPER, *script], stdout=subprocess.PIPE)
    ends = [float(job.stdout.readline()) for _ in range(WARM_UP_STEPS)]
    threading.Thread(target=lambda: ends.extend(map(float, job.stdout)), daemon=True).start()

    def steps_during(work):
        start = time.monotonic()
        work()
        time.sleep(0.5)
        return step_times(ends, start, time.monotonic())

    def attach(duration):
        """Returns the seconds until what is alive has been listed."""
        start = time.monotonic()
        command = [binary, "attach", str(job.pid), "--for", duration]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as it:
            assert b"attached to" in (line := it.stderr.readline()), line
            waits.append(time.monotonic() - start)
            it.stderr.read()

    waits = []
    before = statistics.median(steps_during(lambda: time.sleep(SECONDS)))
    first, again = (steps_during(lambda: attach("100ms")) for _ in range(2))
    traced = statistics.median(steps_during(lambda: attach(f"{SECONDS}s")))
    after = statistics.median(steps_during(lambda: time.sleep(SECONDS)))
    job.terminate()
    figures = {
        "first_report_s": waits[0],
        "later_report_s": waits[1],
        "lost_to_first_s": sum(first) - before * len(first),
        "lost_to_later_s": sum(again) - before * len(again),
        "step_s": before,
        "traced_percent": 100 * (traced / before - 1),
        "detached_percent": 100 * (after / before - 1),
    }
    print(json.dumps({name: round(value, 4) for name, value in figures.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
