"""Programs that launch kernels on the mock driver. Usage: launch_cases.py CASE

Each makes the block `table`, does something with it, and then goes on to a peak without naming it.
"""

import ctypes
import sys
from ctypes import byref, c_char_p, c_uint64, c_void_p

MIB = 2**20
OUT_OF_MEMORY = 2
cuda = ctypes.CDLL("libcuda.so.1")
# A kernel's address is its handle, so none may be freed.
kernels = []


class Kernel(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("parameter_size", c_uint64), ("local_size", c_uint64)]


def allocate(mebibytes):
    address = c_uint64()
    assert cuda.cuMemAlloc_v2(byref(address), c_uint64(mebibytes * MIB)) == 0
    return address.value


def launch(*words, is_described=True, local_size=0, result=0):
    """Launches a kernel whose one parameter is a structure of these words."""
    structure = (c_uint64 * len(words))(*words)
    kernels.append(Kernel(b"_Z6smoothPf", ctypes.sizeof(structure) * is_described, local_size))
    cuda.standin_launch(byref(kernels[-1]), (c_void_p * 1)(ctypes.addressof(structure)), result)


def nothing(table):
    pass


def inside_a_structure(table):
    launch(7, 0, table + 100 * MIB, 2**40)


def memset(table):
    cuda.cuMemsetD8_v2(c_uint64(table), c_uint64(0), c_uint64(MIB))


def pointer_table(table):
    cuda.cuMemcpyHtoD_v2(c_uint64(allocate(4)), byref(c_uint64(table)), c_uint64(8))


def shared(table):
    cuda.cuIpcGetMemHandle(None, c_uint64(table))


def unreadable(table):
    launch(1, is_described=False)


def graph(table):
    cuda.cuStreamBeginCapture_v2(c_uint64(1), 0)
    launch(table)
    cuda.cuStreamEndCapture(c_uint64(1), byref(c_uint64()))


def local_memory(table):
    launch(table, local_size=500_000, result=OUT_OF_MEMORY)
    sys.exit(1)


context = c_void_p()
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
cuda.cuCtxSetCurrent(context)
case = globals()[sys.argv[1]]
table = allocate(600)
launch(table)
scratch = allocate(8)
case(table)
result = allocate(400)
launch(result, scratch)
