"""Checks use tracking on a GPU: fills each PyTorch block with NaN right after its last use.

Usage: poison.py GPUMEM_TUI PROGRAM [ARGUMENT...]

The program is traced, and then run again with the poison. It must print the same lines that start
with RESULT. In a control run each block is poisoned when it is last used, less one allocation, and
the lines must differ. Needs g++ and the CUDA toolkit's headers.
"""

import ctypes
import json
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

TRACKER = r"""
#include <c10/cuda/CUDACachingAllocator.h>
#include <map>
#include <vector>
using Entry = c10::CachingDeviceAllocator::TraceEntry;
static std::vector<long> sizes;
static std::multimap<long, long> due;
static std::map<size_t, long> live;
static std::vector<size_t> addresses;
static long poisoned;

static void on_entry(const Entry &entry) {
    if (entry.action_ == Entry::FREE_REQUESTED) live.erase(entry.addr_);
    if (entry.action_ != Entry::ALLOC) return;
    long number = addresses.size();
    if (number < (long)sizes.size() && sizes[number] != (long)entry.size_) {
        fprintf(stderr, "allocation %ld differs from the traced run's\n", number);
        _Exit(3);
    }
    addresses.push_back(entry.addr_);
    live[entry.addr_] = number;
    cudaStreamCaptureStatus capture;
    cudaStreamIsCapturing((cudaStream_t)entry.stream_, &capture);
    if (capture != cudaStreamCaptureStatusNone) return;
    for (; !due.empty() && due.begin()->first <= number; due.erase(due.begin())) {
        long block = due.begin()->second;
        auto found = live.find(addresses[block]);
        if (found == live.end() || found->second != block) continue;
        cudaDeviceSynchronize();
        cudaMemset((void *)addresses[block], 0xff, sizes[block]);
        cudaDeviceSynchronize();
        poisoned++;
    }
}

extern "C" void expect(long size, long poisoned_at) {
    if (poisoned_at > (long)sizes.size()) due.insert({poisoned_at, sizes.size()});
    sizes.push_back(size);
}
extern "C" void start() { c10::cuda::CUDACachingAllocator::attachAllocatorTraceTracker(on_entry); }
extern "C" long count() { return poisoned; }
"""


def build(folder):
    import torch

    root, library = Path(torch.__file__).parent, folder / "tracker.so"
    cuda = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    flags = [f"-I{root}/include", f"-I{cuda}/include", f"-L{root}/lib", f"-L{cuda}/lib64"]
    command = [
        "g++",
        "-std=c++17",
        "-shared",
        "-fPIC",
        "-xc++",
        "-",
        *flags,
        "-lc10_cuda",
        "-lcudart",
    ]
    subprocess.run([*command, "-o", library], input=TRACKER, text=True, check=True)


def write_plan(binary, folder):
    """Lists each block's size and the allocation at which it is unused, by their numbers."""
    rows = subprocess.check_output([binary, "export", folder / "run", "--to", "jsonl"]).splitlines()
    made = [row for row in map(json.loads, rows) if row["event"] == "create"]
    made = [row for row in made if row["pool"] == "PyTorch" and row["kind"] == "block"]
    # A program may start other ranks, whose tracks come later.
    made = [row for row in made if row["track"] == made[0]["track"]]
    numbers = {row["id"]: number for number, row in enumerate(made)}
    plan = [(row["requested"], numbers.get(row["last_used_before"], 0)) for row in made]
    (folder / "plan").write_text(json.dumps(plan))


def run_poisoned(folder, shift, program):
    import torch

    torch.cuda.init()
    tracker = ctypes.CDLL(str(folder / "tracker.so"))
    for size, unused_at in json.loads((folder / "plan").read_text()):
        tracker.expect(ctypes.c_long(size), ctypes.c_long(unused_at + shift))
    tracker.start()
    sys.argv = program
    sys.path.insert(0, os.path.dirname(program[0]))
    runpy.run_path(program[0], run_name="__main__")
    print("POISONED", tracker.count())


def printed(command, word):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    lines = [line for line in done.stdout.splitlines() if line.startswith(word)]
    return lines or [f"exit {done.returncode}: {done.stderr[-300:]}"]


def main(binary, *program):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        build(folder)
        trace = [binary, "run", "--plain", "--record", folder / "run", "--", sys.executable]
        wanted = printed([*trace, *program], "RESULT")
        write_plan(binary, folder)
        again = [sys.executable, __file__, "--poisoned", folder]
        *got, count = printed([*again, "0", *program], ("RESULT", "POISONED"))
        control = printed([*again, "-1", *program], "RESULT")
    is_sound, is_tested = got == wanted, control != wanted
    print(*program, f"unchanged: {is_sound}; control differs: {is_tested}; {count}")
    if not (is_sound and is_tested):
        sys.exit(f"traced {wanted}, poisoned {got}, control {control}")


if __name__ == "__main__":
    if sys.argv[1] == "--poisoned":
        run_poisoned(Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
    else:
        main(*sys.argv[1:])
