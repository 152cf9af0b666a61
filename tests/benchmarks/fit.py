"""Holds `fit` against the sizes that really fit.

On a GPU, `tests/programs/fit_cases.py NETWORK --survey FOLDER` makes the runs and finds the truth.
This then needs no GPU. Usage: fit.py PROGRAM FOLDER
"""

import json
import subprocess
import sys
import time
from pathlib import Path

PROGRAM, FOLDER = sys.argv[1], Path(sys.argv[2])


def fit(network, sizes, limit, at=()):
    runs = [f"{size}={FOLDER}/{network}-{size}.pickle.gz" for size in sizes]
    command = [PROGRAM, "fit", "--json", "--limit", str(limit), *runs]
    for size in at:
        command += ["--at", str(size)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def from_one_run(network, size, truth):
    kept = [run for run in truth["runs"] if run["size"] == size]
    # cuDNN remembers an algorithm that fitted, so a size that failed may fit when it is run again.
    is_as_meant = kept and kept[-1]["fits"] == (size <= truth["largest"])
    if "-by-" in network or not is_as_meant:
        return ""
    estimate = fit(network, [size], truth["limit"])["estimate"]
    holds = estimate["low"] <= truth["largest"] <= estimate["high"]
    return f"{estimate['low']}-{estimate['high']}{'' if holds else ' MISS'}"


def row(network, truth):
    peaks = {run["size"]: run["peak_requested"] for run in truth["runs"] if run["fits"]}
    began = time.perf_counter()
    answer = fit(network, truth["small"], truth["limit"], peaks)
    seconds = time.perf_counter() - began
    predicted = {each["size"]: each["peak_requested"] for each in answer["predictions"]}
    error = max(abs(predicted[size] / peak - 1) for size, peak in peaks.items())
    real = truth["largest"]
    alone = [truth["small"][-1], real + 1, real * 3 // 2]
    return [
        network,
        real,
        f"{answer['largest']} ({answer['largest'] - real:+})",
        f"{answer['safe']} ({answer['safe'] / real:.1%})",
        f"{error:.2%}",
        f"{seconds:.2f}",
        *(from_one_run(network, size, truth) for size in alone),
    ]


def show(cells):
    print(f"{cells[0]:<23}", *(f"{cell:>14}" for cell in cells[1:]), flush=True)


show(
    [
        "",
        "real",
        "largest",
        "safe",
        "peaks off by",
        "seconds",
        "from 8",
        "from real+1",
        "from 1.5 x",
    ]
)
for path in sorted(FOLDER.glob("*.json")):
    show(row(path.stem, json.loads(path.read_text())))
