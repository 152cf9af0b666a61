"""Programs that fill the stand-in GPU in ways that no traced call shows, as subjects for `run`.

Usage: sharing_cases.py CASE [THE NEIGHBOUR'S PID, OR GIB TO HOLD]
"""

import os
import sys
import time
from ctypes import CDLL, byref, c_uint64

GIB = 2**30
# Long enough for several samples.
PAUSE = 0.5
cuda = CDLL("libcuda.so.1")


def allocate(size: int) -> bool:
    return cuda.cuMemAlloc_v2(byref(c_uint64()), c_uint64(size)) == 0


def fill() -> None:
    while allocate(4 * GIB):
        pass
    time.sleep(PAUSE)


def fill_after_a_sample() -> None:
    """Waits, so that the context's size is measured before the OOM and not assumed."""
    time.sleep(PAUSE)
    fill()


def local_memory() -> None:
    cuda.standin_take(c_uint64(40 * GIB))
    fill()


def neighbour_arrives() -> None:
    time.sleep(PAUSE)
    with open("other.new", "w") as file:
        file.write(f"{sys.argv[2]} {40 * GIB}")
    os.rename("other.new", os.environ["STANDIN_OTHER"])
    time.sleep(PAUSE)
    fill()


def replace_itself() -> None:
    allocate(3 * GIB)
    os.execv(sys.executable, [sys.executable, __file__, "hold", "2"])


def hold() -> None:
    allocate(int(sys.argv[2]) * GIB)


def become_sleep() -> None:
    allocate(3 * GIB)
    time.sleep(PAUSE)
    os.execvp("sleep", ["sleep", "2"])


if __name__ == "__main__":
    # The first census is then from before CUDA starts.
    time.sleep(PAUSE)
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(byref(c_uint64()), 0)
    globals()[sys.argv[1]]()
