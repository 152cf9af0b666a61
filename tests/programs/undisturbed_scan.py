"""Finds out whether a framework lets another thread run in the middle of a heap scan."""

import ctypes
import operator
import sys
import threading
from functools import partial

from gpumem_hook.roots import find_roots

SCANS = 50


def disturbed_scans(scanner):
    """Another thread counts as fast as it can, and is always waiting for the GIL."""
    ticks, done, moved = [], [], []
    usual_call = scanner.channel.call

    def count():
        while not done:
            ticks.append(None)

    def call(name, *arguments):
        if name != "scan":
            return usual_call(name, *arguments)
        # `map` makes the three calls from C, so Python itself switches no thread between them.
        function = ctypes.PYFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)(
            ("gpumem_" + name, scanner.channel.library)
        )
        steps = [ticks.__len__, partial(function, *arguments), ticks.__len__]
        before, result, after = map(operator.methodcaller("__call__"), steps)
        moved.append(after != before)
        return result

    sys.setswitchinterval(1e-5)
    counter = threading.Thread(target=count)
    counter.start()
    scanner.channel.call = call
    try:
        for _ in range(SCANS):
            scanner.request("scan", scanner.describe(), find_roots(scanner.channel), [])
    finally:
        del scanner.channel.call
        done.append(None)
    counter.join()
    return {"scans": len(moved), "disturbed": sum(moved)}
