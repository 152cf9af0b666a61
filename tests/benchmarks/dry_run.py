"""Holds dry runs of dry_programs.py against real ones, and prints a Markdown table.

On an idle GPU, `dry_run.py --measure` makes the real runs. `dry_run.py BINARY` then needs no GPU.
The programs run in the Python that runs this, which should have the recorded packages' versions.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

from measuring import ROOT

PROGRAMS = [sys.executable, str(ROOT / "tests/benchmarks/dry_programs.py")]
PACKAGES = "torch transformers accelerate peft timm torchvision lightning".split()
FIGURES = "peak_requested", "peak_reserved", "outside"


def output(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def run(name, launcher=()):
    """The program's figures and seconds, or None after showing why it failed."""
    began = time.perf_counter()
    ended = subprocess.run([*launcher, *PROGRAMS, name], capture_output=True, text=True)
    line = re.search(r'\{"program".*\}', ended.stdout)
    if ended.returncode or not line:
        print(f"{name} ended with {ended.returncode}:\n{ended.stderr[-1500:]}", file=sys.stderr)
        return None
    return {**json.loads(line[0]), "seconds": time.perf_counter() - began}


def measure(names, path):
    """Runs one program at a time, since `outside` would count the memory of any other."""
    gpu = output("nvidia-smi", "--id=0", "--query-gpu=name,driver_version", "--format=csv,noheader")
    real = dict(zip(("gpu", "driver"), gpu.split(", ")))
    real["versions"] = {package: metadata.version(package) for package in PACKAGES}
    earlier = json.loads(path.read_text()) if path.exists() else {}
    is_same_setup = all(earlier.get(key) == value for key, value in real.items())
    real["programs"] = earlier["programs"] if is_same_setup else {}
    failures = 0
    for name in names:
        figures = run(name)
        failures += not figures
        if figures:
            print(figures, flush=True)
            real["programs"][name] = {key: figures[key] for key in FIGURES}
            path.write_text(json.dumps(real, indent=2) + "\n")
    return failures


def difference(dry, real, key):
    if key == "outside":
        return f"{(dry[key] - real[key]) / 2**20:+.0f}"
    return "exact" if dry[key] == real[key] else f"{dry[key] / real[key] - 1:+.2%}"


def show(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def compare(names, path, launcher):
    recorded = json.loads(path.read_text())
    print(f"Real runs: {recorded['gpu']}, PyTorch {recorded['versions']['torch']}.", end=" ")
    print(f"Dry runs: PyTorch {metadata.version('torch')}. Sizes are in MiB.\n")
    titles = "Peak requested", "Peak reserved", "Outside the allocator"
    columns = [cell for title in titles for cell in (f"{title}, real", "Dry", "Error")]
    show("Program", *columns, "Seconds, dry")
    show("---", *["---:"] * (len(columns) + 1))
    failures = 0
    for name in names:
        real = recorded["programs"].get(name)
        dry = real and run(name, launcher)
        failures += not dry
        if not dry:
            show(name, "the dry run failed" if real else "not measured", *[""] * len(columns))
            continue
        cells = []
        for key in FIGURES:
            cells += [f"{each[key] / 2**20:,.0f}" for each in (real, dry)]
            cells.append(difference(dry, real, key))
        show(name, *cells, f"{dry['seconds']:.0f}")
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("binary", nargs="?")
    mode.add_argument("--measure", action="store_true")
    parser.add_argument("--sim", default="h100", help="the profile of the GPU that was measured")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--real", type=Path, default=ROOT / "tests/fixtures/dry-run-real.json")
    args = parser.parse_args()
    names = args.only or output(*PROGRAMS).split()
    if args.measure:
        return measure(names, args.real)
    launcher = args.binary, "run", "--dry-run", "--sim", args.sim, "--plain", "--"
    return compare(names, args.real, launcher)


if __name__ == "__main__":
    sys.exit(1 if main() else 0)
