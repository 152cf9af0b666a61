"""Allocates from every kind of frame, and prints each stack as Python sees it, in folded form."""

import asyncio
import ctypes
import os
import sys
import threading

SIZE = 2**20
cuda = ctypes.CDLL("libcuda.so.1")


def request():
    """Python gives the line of a frame's current call, which here is to be the driver's."""
    return cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(show_stack()))


def show_stack():
    places = []
    frame = sys._getframe(1)
    while frame:
        code = frame.f_code
        places.insert(0, f"{os.path.basename(code.co_filename)}:{frame.f_lineno} {code.co_name}")
        frame = frame.f_back
    print(";".join(places) + f";cuMemAlloc {SIZE}")
    return SIZE


def generator():
    yield request()
    yield from [request() for _ in range(1)]


async def coroutine():
    await asyncio.sleep(0)
    request()


class Layer:
    def __init__(self, is_real):
        if is_real:
            request()

    @property
    def weight(self):
        return request()


def größe():
    sorted([1], key=lambda _: request())


def handler():
    try:
        raise KeyError
    except KeyError:
        request()


cuda.cuInit(0)
request()
list(generator())
asyncio.run(coroutine())
Layer(is_real=True)
# Python calls a constructor in another way once it has seen it often.
for count in range(100):
    layer = Layer(is_real=count == 99)
assert layer.weight == 0
größe()
handler()
# Code that is freed leaves its address to the next.
for line, name in enumerate(["<made>", "模型.py", "\U0001f680.py", "<made>"]):
    exec(compile("\n" * 300 * line + "request()", name, "exec"))  # noqa: S102
for name in ["a_train_loop.py", "b_train_loop.py"]:
    exec(compile("request()", name, "exec"))  # noqa: S102
thread = threading.Thread(target=request)
thread.start()
thread.join()
