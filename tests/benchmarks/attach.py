"""Measures what `attach` costs a PyTorch training script, which must not end by itself.

It gives the time to the first report, the time that the job loses to one attachment, and what a
step costs during and after tracing. A twin that is never attached to takes turns with the job on
the same CPUs, so that the machine's drift cancels. Usage: attach.py GPUMEM_TUI SCRIPT [ARGUMENT...]
"""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

# The job prints each step's time, and waits for its next turn. Its other output goes to stderr.
WRAPPER = """
import os, runpy, sys, time, torch
from torch.optim.optimizer import register_optimizer_step_post_hook
times, began = os.fdopen(os.dup(1), "w", buffering=1), time.monotonic()
os.dup2(2, 1)
def take_turn(*_):
    global began
    torch.cuda.synchronize()
    print(time.monotonic() - began, file=times)
    os.read(0, 1) or os._exit(0)
    began = time.monotonic()
register_optimizer_step_post_hook(take_turn)
sys.argv = sys.argv[1:]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""
SECONDS = 10
WARM_UP_STEPS = 10


def start(script):
    command = [sys.executable, "-c", WRAPPER, *script]
    job = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    job.stdout.readline()
    for thread in os.listdir(f"/proc/{job.pid}/task"):
        os.sched_setaffinity(int(thread), sorted(os.sched_getaffinity(0))[-3:])
    for _ in range(WARM_UP_STEPS):
        step(job)
    return job


def step(job):
    job.stdin.write(b".")
    return float(job.stdout.readline())


def ratio(job, twin):
    end, ratios = time.monotonic() + SECONDS, []
    while time.monotonic() < end:
        ratios.append(step(job) / step(twin))
    return median(ratios)


def attach(binary, job, duration):
    """Returns the seconds until what is alive has been listed."""
    began = time.monotonic()
    command = [binary, "attach", str(job.pid), "--for", duration]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as attacher:
        assert b"attached to" in (line := attacher.stderr.readline()), line
        wait = time.monotonic() - began
        attacher.stderr.read()
    return wait


def main(binary, *script):
    with ThreadPoolExecutor() as pool:
        job, twin = pool.map(start, [script, script])
        before, again = ratio(job, twin), ratio(job, twin)
        figures = {"step_s": median(step(job) for _ in range(2 * WARM_UP_STEPS))}
        for which in ("first", "later"):
            attaching, lost = pool.submit(attach, binary, job, "100ms"), 0
            while not attaching.done():
                lost += step(job) - figures["step_s"]
            figures |= {f"{which}_report_s": attaching.result(), f"lost_to_{which}_s": lost}
        attaching = pool.submit(attach, binary, job, f"{SECONDS}s")
        figures["traced_percent"] = 100 * (ratio(job, twin) / before - 1)
        attaching.result()
    figures["detached_percent"] = 100 * (ratio(job, twin) / before - 1)
    figures["noise_percent"] = 100 * (again / before - 1)
    print(json.dumps({name: round(value, 4) for name, value in figures.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
