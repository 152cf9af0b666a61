"""Runs out of memory on the stand-in for JAX, with work for each part of the heap scan."""

import collections
import gc

import jax


class Knot:
    def __init__(self):
        self.itself, self.array = self, jax.Array(2**30)


def step_μ():
    """Its name has two-byte characters, and its variables are a local and a cell."""
    local, captured = jax.Array(2**23), jax.Array(2**24)
    try:
        (lambda: jax.Array(9 * 2**30) or captured)()
    except jax.errors.JaxRuntimeError:
        return local


gc.disable()
table = {"rows": [None] * 70 + [jax.Array(2**20)]}
recent = collections.deque([jax.Array(2**22)])
Knot()
step_μ()
