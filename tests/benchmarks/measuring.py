"""What the benchmarks share: a program in a terminal, a command's cost, and a line of figures."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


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

    def resident(self, field="VmRSS"):
        """Now, or with VmHWM the most so far."""
        return resident(self.pid, field)


def resident(pid, field="VmRSS"):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) * 1024


def report(name, **figures):
    print(
        f"{name:40}", "  ".join(f"{key} {value:.4g}" for key, value in figures.items()), flush=True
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
