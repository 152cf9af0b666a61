"""Lists the offsets of CPython's frames, and tests them before the library may read frames."""

from __future__ import annotations

import ctypes
import sys

from . import OWN_CODE
from .binary import WORD, peek, peek_word
from .channel import ABSENT, Channel, Unsupported, require, thread_state, words

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType, FrameType

    # Each frame is a function, a file and a line, and the innermost comes first.
    Stack = list[tuple[str, str, int]]

# Each is a minor version of Python 3, with "t" for a free-threaded build.
VERSIONS = ("10", "11", "12", "13", "14", "15", "14t")
# Each row has a byte offset for each version. The rows follow the library's `FrameLayout`.
OFFSETS = {
    # A thread state points to its innermost frame, in some versions through a C frame.
    "c_frame": (ABSENT, 56, 56, ABSENT, ABSENT, ABSENT, ABSENT),
    "current_frame": (24, 8, 0, 72, 72, 72, 72),
    # These lie in a frame. In 3.10 the instruction is an index, and later a pointer.
    "previous": (24, 48, 8, 8, 8, 8, 8),
    "code": (32, 32, 0, 0, 0, 0, 0),
    "instruction": (96, 56, 56, 56, 56, 56, 56),
    "owner": (ABSENT, 69, 70, 70, 74, 74, 78),
    "locals": (352, 72, 72, 72, 80, 80, 80),
    # These lie in a code object.
    "bytecode": (ABSENT, 184, 192, 200, 208, 208, 232),
    "file": (104, 112, 112, 112, 112, 112, 128),
    "name": (112, 120, 120, 120, 120, 120, 136),
    "first_line": (40, 72, 68, 68, 68, 68, 84),
    "first_instruction": (ABSENT, 168, 176, 184, 192, 192, 208),
    "version": (ABSENT, ABSENT, 92, 92, 92, 92, 108),
    "lines": (120, 136, ABSENT, ABSENT, ABSENT, ABSENT, ABSENT),
    # These lie in a string, whose state is shifted up by `state_shift` bits.
    "ascii_data": (48, 48, 40, 40, 40, 40, 56),
    "wide_data": (72, 72, 56, 56, 56, 56, 72),
    "state_shift": (0, 0, 0, 0, 0, 0, 6),
    # A frame says which copy of the bytecode its thread runs, and a code object lists the copies.
    "copy_index": (ABSENT, ABSENT, ABSENT, ABSENT, ABSENT, ABSENT, 72),
    "copies": (ABSENT, ABSENT, ABSENT, ABSENT, ABSENT, ABSENT, 224),
}
# These are as in the library's python.rs.
FIRST_MARKER_OWNER = 3
TAGS = 3
CODE_UNIT = 2
HEADER = object.__basicsize__
FRAME_DATA = HEADER + WORD
STRING_LENGTH = HEADER
STRING_STATE = HEADER + 16
# These bits of a string's state give its width, and whether it is compact and ASCII.
STATE_BITS = 0x7C
ASCII_STATE = 0x64
TWO_BYTE_STATE = 0x28
DEEPEST_STACK = 128


def raw_frames(layout: dict[str, int]) -> Iterator[int]:
    """Yields the address of each of this thread's frames, found as the library will find them."""
    holder = thread_state()
    if layout["c_frame"] != ABSENT:
        # It lies on the C stack, and is this generator's own for as long as that runs.
        holder = ctypes.c_size_t.from_address(readable(holder + layout["c_frame"])).value
    frame = ctypes.c_size_t.from_address(readable(holder + layout["current_frame"])).value
    for _ in range(DEEPEST_STACK):
        if frame == 0:
            return
        previous = peek_word(frame + layout["previous"])
        if layout["owner"] == ABSENT or peek_word(frame + layout["owner"], 1) < FIRST_MARKER_OWNER:
            yield frame
        frame = previous


def readable(address: int) -> int:
    """Checks the address of a word that changes with each call, so that `peek` cannot read it."""
    peek(address, WORD)
    return address


def check_frame(layout: dict[str, int], raw: int, frame: FrameType) -> None:
    code = frame.f_code
    require(peek_word(raw + layout["code"]) & ~TAGS == id(code), "code")
    data = id(frame) if layout["owner"] == ABSENT else peek_word(id(frame) + FRAME_DATA)
    require(data == raw, "frame object")
    if layout["bytecode"] == ABSENT:
        offset = peek_word(raw + layout["instruction"], 4) * CODE_UNIT
    else:
        offset = peek_word(raw + layout["instruction"]) - id(code) - layout["bytecode"]
        first = peek_word(id(code) + layout["first_instruction"], 4)
        require(first * CODE_UNIT <= offset, "first instruction")
    require(offset == frame.f_lasti, "instruction")
    require(peek_word(id(code) + layout["file"]) == id(code.co_filename), "file")
    require(peek_word(id(code) + layout["name"]) == id(code.co_name), "name")
    require(peek_word(id(code) + layout["first_line"], 4) == code.co_firstlineno, "first line")
    if layout["copies"] != ABSENT:
        # The first thread runs the first copy, which is the code object's own.
        require(peek_word(raw + layout["copy_index"], 4) == 0, "copy")
        first_copy = peek_word(peek_word(id(code) + layout["copies"]) + WORD)
        require(first_copy == id(code) + layout["bytecode"], "copies")
    if layout["lines"] != ABSENT:
        require(peek_word(id(code) + layout["lines"]) == id(code.co_linetable), "lines")


def check_frames(layout: dict[str, int]) -> None:
    """Compares the raw frames of all callers, which go through C and back, with Python's own."""
    _generator, own, *callers = list(raw_frames(layout))
    require(peek_word(own + layout["locals"]) & ~TAGS == id(layout), "locals")
    expected = list(walk_outwards(sys._getframe(1)))
    require(len(callers) == len(expected), "depth")
    for index, frame in enumerate(expected):
        check_frame(layout, callers[index], frame)


def check_version(offset: int) -> None:
    """Each new code object gets the next number."""
    first, second = check_version.__code__.replace(), check_version.__code__.replace()
    require(peek_word(id(second) + offset, 4) == peek_word(id(first) + offset, 4) + 1, "version")


def check_string(text: str, encoding: str, data: int, shift: int, state: int) -> None:
    encoded = text.encode(encoding)
    require(peek_word(id(text) + STRING_LENGTH) == len(text), "length")
    require(peek_word(id(text) + STRING_STATE, 2) >> shift & STATE_BITS == state, "state")
    require(peek(id(text) + data, len(encoded)) == encoded, "characters")


def let_library_read(channel: Channel) -> None:
    """In a debug build, objects may begin differently and the test fails."""
    version = str(sys.version_info.minor) + ("t" if "t" in sys.abiflags else "")
    if version not in VERSIONS:
        return
    column = VERSIONS.index(version)
    layout = {name: offsets[column] for name, offsets in OFFSETS.items()}
    try:
        require(peek_word(id(layout) + HEADER - WORD) == id(dict), "type")
        shift = layout["state_shift"]
        check_string("gpumem", "ascii", layout["ascii_data"], shift, ASCII_STATE)
        check_string("\u03bc\u03bd", "utf-16-le", layout["wide_data"], shift, TWO_BYTE_STATE)
        check_frames(layout)
        if layout["version"] != ABSENT:
            check_version(layout["version"])
    except (Unsupported, ValueError):
        # The supervisor says so, if this process goes on to use CUDA.
        return
    channel.reads_python = channel.call("read_python", words(layout.values()))


def walk_outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def program_frames() -> list[FrameType]:
    """Returns this thread's frames, innermost first, without the hook's own."""
    frames = walk_outwards(sys._getframe(1))
    return [frame for frame in frames if not frame.f_code.co_filename.startswith(OWN_CODE)]


def current_stack() -> Stack:
    frames = program_frames()[:DEEPEST_STACK]
    return [(each.f_code.co_name, each.f_code.co_filename, each.f_lineno or 0) for each in frames]


def slot_of(code: CodeType, name: str) -> int:
    """Returns a variable's index among a frame's locals. Before 3.11 each cell has its own."""
    if sys.version_info < (3, 11) and name in code.co_cellvars:
        return code.co_nlocals + code.co_cellvars.index(name)
    cells = tuple(cell for cell in code.co_cellvars if cell not in code.co_varnames)
    return (code.co_varnames + cells).index(name)
