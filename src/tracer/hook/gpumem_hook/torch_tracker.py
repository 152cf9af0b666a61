"""Checks the private parts of PyTorch that the library uses, and hands them over."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from .binary import WORD, ElfLibrary, peek, peek_word, peek_words
from .channel import ABSENT, Channel, Unsupported, immortal, require, words
from .frames import slot_of

HEADERS = ("c10/core/CachingDeviceAllocator.h", "c10/cuda/CUDACachingAllocator.h")
# This has the size and alignment of each type that a `TraceEntry` has been seen to begin with.
TYPES = {
    "Action": (4, 4),
    "int": (4, 4),
    "c10::DeviceIndex": (1, 1),
    "size_t": (8, 8),
    "int64_t": (8, 8),
    "void*": (8, 8),
    "cudaStream_t": (8, 8),
    "std::shared_ptr<GatheredContext>": (16, 8),
    "MempoolId_t": (16, 8),
}
# These follow the order of the library's `TraceEntryLayout`, and of its `TORCH_ACTIONS`.
FIELDS = ("action_", "device_", "addr_", "stream_", "size_")
ACTIONS = (
    "ALLOC",
    "FREE_REQUESTED",
    "FREE_COMPLETED",
    "SEGMENT_ALLOC",
    "SEGMENT_FREE",
    "SEGMENT_MAP",
    "SEGMENT_UNMAP",
    "OOM",
)

ALLOCATOR = "_ZN3c104cuda20CUDACachingAllocator9allocatorE"
NATIVE = "_ZN3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocator"
# `TraceEntry` has moved from one namespace to another.
ATTACH_TRACKER = [
    f"{NATIVE}27attachAllocatorTraceTrackerESt8functionIFvRKN{namespace}10TraceEntryEEE"
    for namespace in ("S_22CachingDeviceAllocator", "S1_")
]
# This is more virtual functions than the allocator has.
VIRTUAL_FUNCTIONS = 96
# These are well above the sizes of the allocator, of a GPU's part of it, and of their vectors.
ALLOCATOR_BYTES = 48 << 10
DEVICE_BYTES = 8 << 10
MOST_ITEMS = 256
PIECE_WORDS = 128
FUNCTION_SIZE = 4 * WORD

CURRENT_NODE = "_ZN5torch8autogradL27tls_current_evaluating_nodeE"
NEXT_SEQUENCE = "_ZN2at15sequence_number4peekEv"
# A node's Python object has its pointer to the C++ node at this offset.
NODE_IN_WRAPPER = object.__basicsize__
# The sequence number is among a node's first words.
NODE_WORDS = 8


def library(torch: Any, name: str) -> ElfLibrary:
    return ElfLibrary(os.path.join(os.path.dirname(torch.__file__), "lib", name))


def entry_declaration(torch: Any) -> str:
    """Returns the body of `struct TraceEntry` from the running version's own headers."""
    for header in HEADERS:
        path = os.path.join(os.path.dirname(torch.__file__), "include", header)
        if os.path.exists(path):
            with open(path, encoding="utf-8") as file:
                source = re.sub(r"//.*", "", file.read())
            found = re.search(r"^struct TraceEntry \{(.*?)^\};", source, re.DOTALL | re.MULTILINE)
            if found:
                return found[1]
    raise Unsupported("its headers do not declare TraceEntry")


def entry_layout(declaration: str) -> list[int]:
    offsets = {}
    end = 0
    # A member is indented once, and is no function.
    for kind, name in re.findall(
        r"^  (\S[^(\n]*?) (\w+)(?:\{.*\}| = .*)?;", declaration, re.MULTILINE
    ):
        if kind not in TYPES:
            break
        size, alignment = TYPES[kind]
        offsets[name] = end + -end % alignment
        end = offsets[name] + size
    listed = re.search(r"enum Action \{([\w\s,]*)\}", declaration)
    actions = re.findall(r"\w+", listed[1]) if listed else []
    is_known = set(FIELDS) <= set(offsets) and set(ACTIONS) <= set(actions)
    require(
        is_known and not re.search(r"virtual|#", declaration), "its TraceEntry is of a new form"
    )
    places = [offsets[name] for name in FIELDS] + [offsets.get("mempool_", ABSENT)]
    return places + [actions.index(name) for name in ACTIONS]


class TraceTracker:
    """Attaches the library as a trace tracker of PyTorch's allocator. Its checks need no CUDA."""

    def __init__(self, torch: Any, channel: Channel) -> None:
        require(channel.reads_python, "this Python's stacks cannot be read")
        self.channel = channel
        self.cuda = library(torch, "libc10_cuda.so")
        found = [each for each in map(self.cuda.find, ATTACH_TRACKER) if each]
        require(found, "this version takes no tracker of a known form")
        self.attach_tracker = found[0][0]
        self.layout = entry_layout(entry_declaration(torch))
        self.cuda.file.close()
        self.list_ends: set[int] = set()

    def attach(self, after_loss: object) -> None:
        """Call this after CUDA has started. The library calls
        `after_loss` when the ring, having been full, has room again."""
        allocator = peek_word(self.cuda.exported(ALLOCATOR))
        functions = peek_words(peek_word(allocator), VIRTUAL_FUNCTIONS)
        require(self.attach_tracker in functions, "the allocator is not PyTorch's own")
        layout = words(self.layout)
        self.channel.call(
            "track_torch", self.attach_tracker, allocator, layout, immortal(after_loss)
        )

    def let_go(self, devices: int) -> None:
        """Finds each GPU's vector of trackers, from which ours will then remove itself."""
        if self.list_ends:
            return
        mark = self.channel.call("tracker_mark", result=ctypes.c_size_t)
        allocator = peek_word(self.cuda.exported(ALLOCATOR))
        ends = {
            end
            for _, start, stop in vectors_in(allocator, ALLOCATOR_BYTES, WORD)
            if stop - start == devices * WORD
            for of_device in readable_words(start, devices)
            for end, _, last in vectors_in(of_device, DEVICE_BYTES, FUNCTION_SIZE)
            if readable_words(last - WORD, 1) == [mark]
        }
        if len(ends) == devices:
            self.list_ends = ends
            self.channel.call("set_tracker_lists", words(ends), devices)


def readable_words(address: int, count: int) -> list[int]:
    try:
        return peek_words(address, count)
    except Unsupported:
        return []


def vectors_in(address: int, size: int, item_size: int) -> Iterator[tuple[int, int, int]]:
    """Yields what looks like a short `std::vector` in an allocator's object: the address of its end
    pointer, and its items' start and end."""
    pieces = range(address, address + size, PIECE_WORDS * WORD)
    # The object may lie near the end of its mapping.
    found = [word for it in pieces for word in readable_words(it, PIECE_WORDS) or [0] * PIECE_WORDS]
    for index, (start, end, limit) in enumerate(zip(found, found[1:], found[2:])):
        is_short = start < end <= limit <= start + MOST_ITEMS * item_size
        if is_short and (end - start) % item_size == (limit - start) % item_size == 0:
            yield address + (index + 1) * WORD, start, end


def name_modules(torch: Any, channel: Channel) -> None:
    # A program that we attach to may have hooks for all modules, which must not see ours.
    hooks = vars(torch.nn.modules.module)
    is_hooked = any(hooks[name] for name in hooks if re.fullmatch("_global_.*hooks", name))
    require(not is_hooked, "the program has hooks on all modules")
    code = torch.nn.Module._call_impl.__code__
    slot = slot_of(code, "self")

    def forward() -> None:
        found = channel.call("local", id(code), 0, slot, result=ctypes.c_size_t)
        require(sys._getframe(1).f_code is code and found == id(module), "its calls have changed")

    # This is no subclass, because the program could come across one.
    module = torch.nn.Module()
    module.forward = forward
    module()
    del module.forward
    on_death = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("gpumem_model_died", channel.library))
    calls = words([immortal(code), slot, immortal(on_death), immortal([])])
    require(channel.call("name_modules", calls), "Python lacks a function")


def type_name(node: int) -> bytes:
    """Returns the start of a node's C++ type name, read as the library will read it."""
    description = peek_word(peek_word(node) - WORD)
    return peek(peek_word(description + WORD), len("N5torch8autograd9generated12NegBackward0E"))


def follow_autograd(torch: Any, channel: Channel) -> None:
    """Makes two nodes on the CPU. A backward pass would start autograd's threads."""
    cpu = library(torch, "libtorch_cpu.so")
    current_node = peek_word(cpu.address_of(CURRENT_NODE, "current node"))
    next_sequence = cpu.exported(NEXT_SEQUENCE)
    call = ctypes.PYFUNCTYPE(ctypes.c_size_t)
    # The variable should hold the function that follows the library's base, and gives a pointer.
    require(0 < current_node - cpu.base < len(cpu.file), "its current node is kept otherwise")
    require(peek_word(call(current_node)()) == 0, "a node seems to be running")

    with torch.inference_mode(False), torch.enable_grad():
        leaf = torch.empty(0, device="cpu", requires_grad=True)
        first = call(next_sequence)()
        nodes = [leaf.neg().grad_fn, leaf.neg().grad_fn]
    addresses = [peek_word(id(node) + NODE_IN_WRAPPER) for node in nodes]
    require(nodes[0].name().encode() in type_name(addresses[0]), "its nodes have changed")
    early, late = (peek_words(address, NODE_WORDS) for address in addresses)
    places = [i for i in range(NODE_WORDS) if (early[i], late[i]) == (first, first + 1)]
    require(len(places) == 1, "its nodes have no sequence number")
    channel.call("follow_autograd", words([current_node, next_sequence, places[0] * WORD]))
