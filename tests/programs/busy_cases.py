"""Programs that keep busy in one way each, and check their own work, for attach_stress.py.

Each repeats a round until its standard input is closed, and prints what the rounds gave.
So what it prints does not depend on how long it ran. Usage: busy_cases.py CASE
"""

import ctypes
import gc
import os
import select
import signal
import sys
import time

libc = ctypes.CDLL(None, use_errno=True)
libc.malloc.restype = libc.realloc.restype = ctypes.c_void_p
libc.realloc.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
libc.free.argtypes = [ctypes.c_void_p]
MILLISECOND = 0.001
PR_SET_PTRACER, PR_SET_PTRACER_ANY = 0x59616D61, -1


def malloc():
    blocks = [libc.malloc(24 + 977 * size) for size in range(200)]
    for size, block in enumerate(blocks):
        libc.free(libc.realloc(block, 4099 * size + 1))
    return sum(len(bytearray(size * 1031)) for size in range(200))


def arithmetic():
    """It never leaves the interpreter, and its values are in vector registers."""
    total = 0.0
    for number in range(1, 50_000):
        total += (number * 1.1) ** 0.5 / number
    return total


def imports():
    for name in ("json", "json.decoder", "json.encoder", "json.scanner", "_json", "csv", "_csv"):
        sys.modules.pop(name, None)
    import csv
    import json

    ctypes.CDLL("libm.so.6")
    return json.dumps([csv.QUOTE_ALL])


def forks():
    import subprocess
    import warnings

    # From Python 3.12 on, a fork warns of any other thread, as of those that CUDA starts.
    warnings.simplefilter("ignore", DeprecationWarning)
    statuses = set()
    for _ in range(10):
        if not (child := os.fork()):
            import json
            import typing  # noqa: F401 - The child needs a module that the hook imports too.

            os._exit(len(json.dumps(gc.isenabled())))
        statuses.add(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    return sorted(statuses), subprocess.run(["echo", "a"], capture_output=True, check=True).stdout


def threads():
    import queue
    import threading

    results = queue.Queue()
    workers = [threading.Thread(target=lambda: results.put(malloc())) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return {results.get() for _ in workers}, threading.active_count()


def lasts(seconds, call):
    """Returns the call's result, unless it has ended early."""
    began = time.monotonic()
    result = call()
    return result if time.monotonic() - began >= seconds else "early"


def system_calls():
    """The calls through ctypes are not repeated by Python if they are interrupted."""
    reading, writing = os.pipe()
    with select.epoll() as events:
        events.register(reading)
        results = [
            lasts(20 * MILLISECOND, lambda: libc.usleep(20_000)),
            lasts(20 * MILLISECOND, lambda: libc.poll(None, 0, 20)),
            lasts(5 * MILLISECOND, lambda: time.sleep(5 * MILLISECOND)),
            lasts(5 * MILLISECOND, lambda: select.select([reading], [], [], 5 * MILLISECOND)),
            lasts(5 * MILLISECOND, lambda: events.poll(5 * MILLISECOND)),
        ]
    os.close(reading)
    os.close(writing)
    return results, libc.close(-1), ctypes.get_errno()


def signals():
    """A signal that is lost, or does not interrupt the wait, leaves this waiting for ever."""
    arrived = []
    signal.signal(signal.SIGALRM, lambda *_: arrived.append(1))
    reading, writing = os.pipe2(0)
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing)
    signal.setitimer(signal.ITIMER_REAL, MILLISECOND)
    number = os.read(reading, 10)
    while not arrived:
        time.sleep(MILLISECOND)
    signal.set_wakeup_fd(-1)
    os.close(reading)
    os.close(writing)
    return number, arrived, signal.pthread_sigmask(signal.SIG_BLOCK, [])


def arrays():
    """This needs the stand-ins for JAX and for the driver."""
    import jax

    kept = [jax.Array(size << 16) for size in range(1, 30)]
    return sum(array.aval.shape[0] for array in kept)


CASES = [malloc, arithmetic, imports, forks, threads, system_calls, signals, arrays]

if __name__ == "__main__":
    # Under Yama, the attacher would be denied for not being this program's parent.
    libc.prctl(PR_SET_PTRACER, ctypes.c_long(PR_SET_PTRACER_ANY), 0, 0, 0)
    one_round = {case.__name__: case for case in CASES}[sys.argv[1]]
    results = {repr(one_round())}
    print("busy", flush=True)
    while not select.select([0], [], [], 0)[0]:
        results.add(repr(one_round()))
    print(sorted(results))
