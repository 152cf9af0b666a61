"""A program on the stand-ins, for `attach`. It runs each line of its input, and prints a value."""

import ctypes
import sys

MIB = 2**20
PR_SET_PTRACER, PR_SET_PTRACER_ANY = 0x59616D61, -1
libc = ctypes.CDLL(None)
# Under Yama, the attacher would be denied for not being this program's parent.
libc.prctl(PR_SET_PTRACER, ctypes.c_long(PR_SET_PTRACER_ANY), 0, 0, 0)


def array(mib):
    import jax

    return jax.Array(mib * MIB)


def unnamed_buffer(mib):
    """XLA holds this one, as it does a running computation's, and no array leads to it."""
    import jax

    jax.devices()
    return jax.backends["cuda"].plugin.standin_allocate(0, ctypes.c_uint64(mib * MIB))


def free_buffer(address):
    import jax

    jax.backends["cuda"].plugin.standin_free(0, ctypes.c_uint64(address))


def in_use():
    import jax

    return jax.devices()[0].memory_stats()["bytes_in_use"]


def from_driver(mib):
    driver, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
    driver.cuInit(0)
    assert driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(mib * MIB)) == 0
    return address.value


def leftovers():
    """Returns the counts of other threads and of rings, and whether `sys.monitoring` has a tool."""
    import os

    with open("/proc/self/maps") as maps:
        rings = maps.read().count(".ring")
    monitoring = getattr(sys, "monitoring", None)
    has_tool = bool(monitoring and monitoring._all_events())
    return len(os.listdir("/proc/self/task")) - 1, rings, has_tool


for line in sys.stdin:
    statements, _, value = line.rpartition(";")
    exec(statements)  # noqa: S102
    print(eval(value.strip() or "'done'"), flush=True)
