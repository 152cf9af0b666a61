"""An endless loop on the stand-in for JAX, as a subject for `fit`. Usage: sized_loop.py SIZE

It notes how it was ended in ended.txt, and leaves a child behind.
"""

import subprocess
import sys
import time
from pathlib import Path

import jax

MIB = 2**20
SIZE = int(sys.argv[1])


def note(name, words):
    with Path(name).open("a") as file:
        print(words, file=file)


print("noise that nobody wants to see")
child = subprocess.Popen(["sleep", "600"])
note("children.txt", child.pid)
weights = jax.Array(1024 * MIB)
try:
    while True:
        batch = jax.Array(SIZE * 100 * MIB)
        hidden = jax.Array(SIZE * 300 * MIB)
        del batch, hidden
        time.sleep(0.02)
except KeyboardInterrupt:
    note("ended.txt", f"{SIZE} interrupted")
    raise
