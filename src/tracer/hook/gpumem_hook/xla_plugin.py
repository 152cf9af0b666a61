"""Hooks the BFC allocator of XLA's CUDA plugin, and reads its buffer assignments."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress
from functools import wraps
from typing import Any

from .binary import WORD, ElfLibrary, peek_word, peek_words
from .channel import Channel, Unsupported, immortal, require, words

PLUGIN = "xla_cuda_plugin.so"
VTABLE = "_ZTVN3tsl12BFCAllocatorE"
# These follow the order of the library's `BfcMethods`.
FUNCTIONS = {
    "AllocateRaw": "_ZN3tsl12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE",
    "DeallocateRaw": "_ZN3tsl12BFCAllocator13DeallocateRawEPv",
    "AllocatedSize": "_ZNK3tsl12BFCAllocator13AllocatedSizeEPKv",
}
# `Name` returns a `std::string`. Only libstdc++'s present one shows in the symbol, so without that
# tag it is libc++'s only if the plugin has that library's usual string.
NAME_WITH_LIBSTDCXX = "_ZN3tsl12BFCAllocator4NameB5cxx11Ev"
NAME_WITH_LIBCXX = "_ZN3tsl12BFCAllocator4NameEv"
LIBCXX_STRING = "NSt3__112basic_stringIc"
FIGURES = (
    "bytes_limit",
    "bytes_in_use",
    "peak_bytes_in_use",
    "pool_bytes",
    "largest_free_block_bytes",
)
BY_COUNTERS = "XLA's buffers are known only as totals, read at an OOM and at exit"

# These come from pjrt_c_api.h and profiler_c_api.h, in words. An extension has its size, its type,
# the next one, and then its own fields.
FIRST_EXTENSION = 1
PROFILER_EXTENSION = 1
MOST_EXTENSIONS = 64
DESTROY_ERROR, CREATE, DESTROY, START, STOP, COLLECT = 2, 5, 6, 7, 8, 9
# This encodes `ProfileOptions` of version 1 for the CPU, with `enable_hlo_proto` and no tracer.
ONLY_PLANS = bytes([0x28, 1, 0x30, 1, 0x38, 1])
FRACTIONS = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")
POLICY = "memory_fraction_policy"

# This holds the plugin's path, once it is loaded.
loaded: list[str] = []


def started_backends() -> list[Any]:
    """Returns only backends that exist: starting one would break `jax.distributed.initialize`."""
    backends = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", {})
    return [backends[name] for name in ("cuda", "gpu") if name in backends]


def pool_settings() -> str:
    """Returns the settings that size the pool, as assignments of which the later ones win."""
    names = (*FRACTIONS, "TF_FORCE_UNIFIED_MEMORY")
    assigned = [f"{name}={os.environ[name].strip()}" for name in names if os.environ.get(name)]
    flags = os.environ.get("XLA_FLAGS", "").split()
    assigned += [flag for flag in flags if flag.startswith(f"--xla_gpu_{POLICY}=")]
    # From 0.12.1 on, jaxlib asks for a growing pool if no fraction is set. It raises if the
    # environment has become invalid since.
    with suppress(KeyError, AttributeError, ValueError):
        options = sys.modules["jaxlib.xla_client"].generate_pjrt_gpu_plugin_options()
        assigned.insert(0, f"{POLICY}={options[POLICY]}")
    return " ".join(assigned)


def read_figures() -> dict[str, Any] | None:
    readings = []
    for backend in started_backends():
        for device in backend.local_devices():
            figures = device.memory_stats() or {}
            if figures.get("bytes_limit"):
                known = {name: figures.get(name) for name in FIGURES}
                readings.append({"device": device.local_hardware_id, **known})
    if not readings:
        return None
    preallocates = os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE") not in ("false", "False", "0")
    return {"devices": readings, "preallocates": preallocates, "fraction": pool_settings()}


def send_figures(channel: Channel) -> None:
    if figures := read_figures():
        channel.send("xla_figures", figures)


def report_figures(channel: Channel) -> None:
    channel.attempt("XLA's counters were not read", lambda: send_figures(channel))


def is_loaded(path: str) -> bool:
    with suppress(OSError):
        return bool(ctypes.CDLL(path, mode=os.RTLD_NOW | os.RTLD_NOLOAD))
    return False


def track(path: str, channel: Channel) -> None:
    # Its plans need no symbols, only that JAX has loaded this very file.
    require(is_loaded(path), "JAX has not loaded its plugin")
    loaded.append(path)
    plugin = ElfLibrary(path)
    functions = [plugin.address_of(name, meaning) for meaning, name in FUNCTIONS.items()]
    is_libcxx = not plugin.find(NAME_WITH_LIBSTDCXX) and plugin.mentions(LIBCXX_STRING)
    name = NAME_WITH_LIBCXX if is_libcxx else NAME_WITH_LIBSTDCXX
    functions.append(plugin.address_of(name, "Name"))
    start, size = plugin.find(VTABLE) or (0, 0)
    table = peek_words(start, size // WORD) if size else []
    require(all(table.count(each) == 1 for each in functions), "its allocator is of a new form")
    slots = [start + table.index(each) * WORD for each in functions[:2]]
    bfc = words([*functions, is_libcxx, *slots, immortal(lambda: report_figures(channel))])
    require(channel.call("track_xla", bfc), "its vtable cannot be written")


def profiler_table(path: str) -> int:
    get_api = ctypes.CFUNCTYPE(ctypes.c_size_t)(("GetPjrtApi", ctypes.CDLL(path)))
    extension = peek_word(get_api() + FIRST_EXTENSION * WORD)
    for _ in range(MOST_EXTENSIONS):
        require(extension, "the plugin has no profiler")
        _size, kind, following, table = peek_words(extension, 4)
        if ctypes.c_uint32(kind).value == PROFILER_EXTENSION:
            require(peek_word(table) > COLLECT * WORD, "its profiler is of a new form")
            return table
        extension = following
    raise Unsupported("the plugin has no profiler")


def live_plans() -> bytes:
    """Returns an XSpace with the HLO and the buffer assignment of each live executable."""
    if not loaded:
        return b""
    table = profiler_table(loaded[0])

    def call(function: int, *fields: int) -> Any:
        # Each takes a structure that begins with its own size, and fills in the rest.
        arguments = words([(len(fields) + 1) * WORD, *fields])
        address = peek_word(table + function * WORD)
        error = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p)(address)(arguments)
        if error and function != DESTROY_ERROR:
            call(DESTROY_ERROR, 0, error)
            raise Unsupported("its profiler returned an error")
        return arguments

    options = ctypes.create_string_buffer(ONLY_PLANS)
    profiler = call(CREATE, ctypes.addressof(options), len(ONLY_PLANS), 0)[3]
    try:
        call(START, profiler)
        call(STOP, profiler)
        _size, _profiler, data, length = call(COLLECT, profiler, 0, 0)
        return ctypes.string_at(data, length)
    finally:
        call(DESTROY, profiler)


def install(module: Any, channel: Channel) -> None:
    """JAX loads the plugin by calling this module's `initialize`, and makes its client later."""
    initialize = module.initialize
    path = os.path.join(os.path.dirname(module.__file__), PLUGIN)

    is_tracked = False

    def start() -> None:
        nonlocal is_tracked
        is_tracked = is_tracked or channel.attempt(BY_COUNTERS, lambda: track(path, channel))
        channel.send("xla_starts", {"is_tracked": is_tracked})

    @wraps(initialize)
    def initialize_and_track() -> None:
        initialize()
        module.initialize = initialize
        start()

    channel.on_attach.append(lambda: start() if is_loaded(path) else None)
    if is_loaded(path):
        start()
    else:
        module.initialize = initialize_and_track
