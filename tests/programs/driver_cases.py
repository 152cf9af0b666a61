"""Programs that call the driver directly, as subjects for `run`. Usage: driver_cases.py CASE"""

import ctypes
import os
import subprocess
import sys
import time
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

MIB = 2**20
# Values of CUmemAllocationType and CUmemLocationType.
PINNED = 1
MANAGED = 2
ON_DEVICE = 1
ON_HOST_NUMA = 3
ZERO = c_uint64(0)
cuda = ctypes.CDLL("libcuda.so.1")


class Properties(ctypes.Structure):
    """CUmemAllocationProp."""

    _fields_ = [
        ("type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("location_id", c_int),
        ("win32_metadata", c_void_p),
        ("flags", c_uint64),
    ]


def start(device=0):
    context = c_void_p()
    cuda.cuDevicePrimaryCtxRetain(byref(context), device)
    cuda.cuCtxSetCurrent(context)
    return context


def allocate(size):
    address = c_uint64()
    return cuda.cuMemAlloc_v2(byref(address), c_size_t(size)), address


def pin(size):
    return cuda.cuMemHostAlloc(byref(c_void_p()), c_size_t(size), 0)


def reserve(size):
    address = c_uint64()
    assert cuda.cuMemAddressReserve(byref(address), c_size_t(size), ZERO, ZERO, ZERO) == 0
    return address.value


def create(size, location):
    handle = c_uint64()
    properties = Properties(type=PINNED, location_type=location)
    return cuda.cuMemCreate(byref(handle), c_size_t(size), byref(properties), ZERO), handle


def map_new(address, size, location=ON_DEVICE):
    result, handle = create(size, location)
    assert result == 0
    assert cuda.cuMemMap(c_uint64(address), c_size_t(size), ZERO, handle, ZERO) == 0
    assert cuda.cuMemRelease(handle) == 0


def map_and_unmap():
    start = reserve(64 * MIB)
    map_new(start, 4 * MIB)
    map_new(start + 4 * MIB, 6 * MIB)
    map_new(start + 10 * MIB, 8 * MIB)
    map_new(start + 18 * MIB, 12 * MIB)
    map_new(start + 32 * MIB, 2 * MIB, ON_HOST_NUMA)
    # The second and third in one call, between neighbours that stay.
    assert cuda.cuMemUnmap(c_uint64(start + 4 * MIB), c_size_t(14 * MIB)) == 0


def create_too_much():
    print("result", create(200 * 1024 * MIB, ON_DEVICE)[0])


def list_enabled_callbacks():
    """With the stand-in for the driver."""
    print(*(name for name in sys.argv[2:] if cuda.standin_is_enabled(name.encode())))


def look_up_default_pool():
    print("result", cuda.cuDeviceGetMemPool(byref(c_void_p()), 0))


def pin_too_much():
    print("results", pin(64 * MIB), pin(2**45))


def leak_pinned_memory():
    for _ in range(40):
        _, scratch = allocate(256 * MIB)
        pin(8 * MIB)
        cuda.cuMemFree_v2(scratch)


def fill_the_card():
    while allocate(8192 * MIB)[0] == 0:
        pass


def free_and_retry():
    _, first = allocate(60_000 * MIB)
    print("refused", allocate(50_000 * MIB)[0])
    cuda.cuMemFree_v2(first)
    print("served", allocate(50_000 * MIB)[0])


def use_a_pool():
    address = c_uint64()
    for _ in range(int(sys.argv[2])):
        cuda.cuMemAllocAsync(byref(address), c_size_t(MIB), None)
        cuda.cuMemFreeAsync(address, None)
    cuda.cuCtxSynchronize()


def fork():
    allocate(4 * MIB)
    if os.fork() == 0:
        allocate(6 * MIB)
        os._exit(0)
    os.wait()


def hold():
    allocate(int(sys.argv[2]) * MIB)
    print("holding", flush=True)
    time.sleep(float(sys.argv[3]))


def call(function, *arguments):
    """Integers are passed as words."""
    words = [c_uint64(each) if isinstance(each, int) else each for each in arguments]
    result = getattr(cuda, function)(*words)
    assert result == 0, (function, result)


def make(function, *arguments):
    """For a function that returns something through its first argument."""
    made = c_uint64()
    call(function, byref(made), *arguments)
    return made.value


def structure(length, **fields):
    """So many words, of which `at_N` gives the one at offset N."""
    words = (c_uint64 * length)()
    for name, value in fields.items():
        words[int(name.removeprefix("at_")) // 8] = value
    return words


def end_contexts():
    """Only the 2 MiB at the end stay."""
    for _ in range(3):
        allocate(64 * MIB)
        pin(4 * MIB)
        call("cuDevicePrimaryCtxReset_v2", 0)
        start()
    allocate(2 * MIB)
    context = make("cuCtxCreate_v2", 0, 0)
    allocate(32 * MIB)
    call("cuCtxDestroy_v2", context)


def free_from_another_device():
    for _ in range(3):
        start(1)
        _, address = allocate(64 * MIB)
        pinned = make("cuMemHostAlloc", 8 * MIB, 0)
        start(0)
        call("cuMemFree_v2", address)
        call("cuMemFreeHost", pinned)


def pitch():
    """Rows of 16 bytes take 512."""
    make("cuMemAllocPitch_v2", byref(c_uint64()), 16, 2**16, 4)


def arrays():
    """One of 64 MiB that is destroyed, one that stays, and one with levels of 4 and 1 MiB."""
    one_float = 0x20 | 1 << 32
    cube = structure(5, at_0=256, at_8=256, at_16=256, at_24=one_float)
    call("cuArrayDestroy", make("cuArray3DCreate_v2", cube))
    make("cuArray3DCreate_v2", cube)
    make("cuMipmappedArrayCreate", structure(5, at_0=1024, at_8=1024, at_24=one_float), 2)


def handles():
    """8 MiB that are never mapped, 4 that are unmapped, and 16 that lose one of two mappings."""
    create(8 * MIB, ON_DEVICE)
    start = reserve(64 * MIB)
    _, unmapped = create(4 * MIB, ON_DEVICE)
    call("cuMemMap", start, 4 * MIB, 0, unmapped, 0)
    call("cuMemUnmap", start, 4 * MIB)
    _, twice = create(16 * MIB, ON_DEVICE)
    for address in (start, start + 16 * MIB):
        call("cuMemMap", address, 16 * MIB, 0, twice, 0)
    call("cuMemRelease", twice)
    call("cuMemUnmap", start, 16 * MIB)


def host_pool():
    pool = make("cuMemPoolCreate", structure(11, at_0=PINNED, at_8=ON_HOST_NUMA))
    make("cuMemAllocFromPoolAsync", 64 * MIB, pool, 0)


def managed_pool():
    pool = make("cuMemPoolCreate", structure(11, at_0=MANAGED, at_8=ON_DEVICE))
    make("cuMemAllocFromPoolAsync", 64 * MIB, pool, 0)


def newest_calls():
    """A node of 64 MiB, and copies of 500 and 24 bytes."""
    graph, allocation = make("cuGraphCreate", 0), 10
    node = structure(32, at_0=allocation, at_16=PINNED, at_24=ON_DEVICE, at_120=64 * MIB)
    make("cuGraphAddNode_v3", graph, 0, 0, 0, node)
    launch(graph)
    call("cuMemcpyWithAttributesAsync", 0, 0, 500)
    call("cuMemcpy3DWithAttributesAsync", structure(14, at_80=2, at_88=3, at_96=4))


def launch(graph):
    call("cuGraphLaunch", make("cuGraphInstantiateWithFlags", graph, 0), 0)
    call("cuCtxSynchronize")


def graph_nodes():
    """Three nodes of 64 MiB, the last added as a node of any type."""
    graph = make("cuGraphCreate", 0)
    for _ in range(2):
        node = structure(15, at_0=PINNED, at_8=ON_DEVICE, at_104=64 * MIB)
        make("cuGraphAddMemAllocNode", graph, 0, 0, node)
    allocation, empty = 10, 5
    node = structure(32, at_0=allocation, at_16=PINNED, at_24=ON_DEVICE, at_120=64 * MIB)
    make("cuGraphAddNode_v2", graph, 0, 0, 0, node)
    make("cuGraphAddNode_v2", graph, 0, 0, 0, structure(32, at_0=empty))
    launch(graph)


def captured_graph():
    """Two blocks of 96 MiB, alive together."""
    stream = make("cuStreamCreate", 1)
    call("cuStreamBeginCapture_v2", stream, 0)
    for address in [make("cuMemAllocAsync", 96 * MIB, stream) for _ in range(2)]:
        call("cuMemFreeAsync", address, stream)
    graph = c_uint64()
    call("cuStreamEndCapture", stream, byref(graph))
    launch(graph)


def capture(stream, work):
    graph = c_uint64()
    call("cuStreamBeginCapture_v2", stream, 0)
    result = work()
    call("cuStreamEndCapture", stream, byref(graph))
    return graph.value, result


def solve(stream, mib):
    """Returns a block that outlives its graph, which is launched three times."""

    def work():
        scratch = make("cuMemAllocAsync", 64 * MIB, stream)
        residual = make("cuMemAllocAsync", mib * MIB, stream)
        call("cuMemFreeAsync", scratch, stream)
        return residual

    graph, residual = capture(stream, work)
    auto_free_on_launch = 1
    executable = make("cuGraphInstantiateWithFlags", graph, auto_free_on_launch)
    for _ in range(3):
        call("cuGraphLaunch", executable, stream)
    call("cuGraphExecDestroy", executable)
    call("cuGraphDestroy", graph)
    return residual


def graph_leak():
    stream = make("cuStreamCreate", 1)
    for step in range(30):
        solve(stream, 256 + step % 3 * 32)
    call("cuDeviceGraphMemTrim", 0)


def graph_frees():
    """Five blocks outlive their graphs. The graph that frees the last is never launched."""
    stream = make("cuStreamCreate", 1)
    blocks = [solve(stream, mib) for mib in (32, 64, 128, 256, 512)]
    call("cuMemFreeAsync", blocks[0], stream)
    launch(capture(stream, lambda: call("cuMemFreeAsync", blocks[1], stream))[0])
    graph, free = make("cuGraphCreate", 0), 11
    make("cuGraphAddMemFreeNode", graph, 0, 0, blocks[2])
    make("cuGraphAddNode_v2", graph, 0, 0, 0, structure(32, at_0=free, at_16=blocks[3]))
    launch(graph)
    capture(stream, lambda: call("cuMemFreeAsync", blocks[4], stream))
    call("cuDeviceGraphMemTrim", 0)


def copies():
    """Of 2,000, 6,000, 700 and 300 bytes."""
    host_type, device_type = 1, 2
    host = make("cuMemHostAlloc", MIB, 0)
    device = allocate(MIB)[1].value
    flat = structure(16, at_16=host_type, at_24=host, at_48=100, at_72=device_type, at_88=device)
    flat[13:16] = 100, 100, 20
    call("cuMemcpy2D_v2", flat)
    deep = structure(25, at_32=device_type, at_48=device, at_72=100, at_80=20)
    deep[15:17] = host_type, host
    deep[20:25] = 100, 20, 100, 20, 3
    call("cuMemcpy3D_v2", deep)
    context = start()
    call("cuMemcpyPeer", device, context, device + 4096, context, 700)
    targets, sources = (
        structure(2, at_0=device, at_8=device + 512),
        structure(2, at_0=host, at_8=host),
    )
    sizes, in_stream_order = structure(2, at_0=100, at_8=200), structure(3, at_0=1)
    stream = make("cuStreamCreate", 1)
    call(
        "cuMemcpyBatchAsync_v2",
        targets,
        sources,
        sizes,
        2,
        in_stream_order,
        structure(1),
        1,
        stream,
    )
    call("cuCtxSynchronize")


class IpcHandle(ctypes.Structure):
    _fields_ = [("bytes", c_uint64 * 8)]


def share():
    """A child opens 64 MiB that its parent has made."""
    handle = IpcHandle()
    if sys.argv[2:]:
        handle.bytes[:] = [int(word) for word in sys.argv[2:]]
        make("cuIpcOpenMemHandle_v2", handle, 1)
    else:
        call("cuIpcGetMemHandle", byref(handle), allocate(64 * MIB)[1])
        subprocess.run([sys.executable, *sys.argv, *map(str, handle.bytes)], check=True)


cuda.cuInit(0)
start()
globals()[sys.argv[1]]()
