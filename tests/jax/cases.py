"""Programs to trace with a real JAX, on the CPU. Each prints JSON. Usage: cases.py CASE

With no GPU there is no report to judge by, so they ask the hook itself.
"""

import gc
import json
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
from gpumem_hook import binary, jax_values, roots, scan, xla_plugin

sys.path.append(str(Path(__file__).resolve().parent.parent / "programs"))
from undisturbed_scan import disturbed_scans  # noqa: E402

jax.devices()


def wrapped():
    plugin = binary.ElfLibrary(xla_plugin.loaded[0])
    start, size = plugin.find(xla_plugin.VTABLE)
    table = binary.peek_words(start, size // binary.WORD)
    names = ("AllocateRaw", "DeallocateRaw")
    return {name: plugin.find(xla_plugin.FUNCTIONS[name])[0] not in table for name in names}


def plans():
    return type(xla_plugin.live_plans()).__name__


def scanner():
    xla_plugin.started_backends = lambda: [jax.devices()[0].client]
    return next(each for each in gc.get_objects() if type(each) is scan.HeapScanner)


def make_arrays():
    global weights, spread, deleted
    weights = jnp.ones((3, 5), jnp.bfloat16)
    mesh = jax.make_mesh((2,), ("x",))
    spread = jax.device_put(jnp.ones(8), jax.NamedSharding(mesh, jax.P("x")))
    deleted = jnp.ones(9)
    deleted.delete()


def arrays():
    make_arrays()
    results = []
    assert scanner().request(
        "scan", scanner().describe(), roots.find_roots(scanner().channel), results
    )
    rows = [row for row in json.loads(results[0]) if "name" in row]
    return sorted([row["name"], row["shape"], str(results[1 + row["dtype"]])] for row in rows)


def scan_values():
    """Returns the largest value of a scan under `grad`, which is a residual of all its steps."""

    def loss(x):
        def step(x, _):
            return jnp.sin(x[:, None] * x[None]).sum(0), None

        return jax.lax.scan(step, x, length=400)[0].sum()

    jax_values.is_compiling = lambda: True
    jax_values.jaxpr_being_compiled = lambda: jax.make_jaxpr(jax.grad(loss))(jnp.ones(2048))
    return jax_values.largest_values(jax)[0]["shape"]


def threads():
    make_arrays()
    # A collection just after a scan would run JAX's callback, which is written in Python.
    gc.disable()
    return disturbed_scans(scanner())


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
