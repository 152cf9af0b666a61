"""Finds the lines at which a dry run's made-up values decide a shape or a branch.

Most values that a program reads back are only printed. So the source around each read is searched
for a condition or a size that the value reaches, through assignments and returns.
"""

from __future__ import annotations

import ast
import atexit
import linecache
import os
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import FrameType
from typing import Any

from . import errors
from .channel import Channel
from .frames import program_frames

MOST_DOUBTS = 3
# Calls with these names read a tensor's values.
READERS = ("item", "tolist", "numpy", "cpu", "to", "copy_", "int", "float", "bool", "equal")
# These attributes and calls tell nothing of a tensor's values.
METADATA = (
    *("shape", "dtype", "device", "ndim", "size", "numel", "dim", "len", "isinstance"),
    *("data_ptr", "is_contiguous"),
)
# Calls with these names take sizes.
SIZE_TAKERS = (
    *("range", "arange", "zeros", "ones", "empty", "full", "rand", "randn", "view", "reshape"),
    *("expand", "repeat", "split", "narrow", "topk", "pad", "new_zeros", "new_empty", "new_ones"),
)
# Calls with these names leave the memory as it is, so a branch to them does not matter.
REPORTERS = ("print", "warn", "warning", "warning_once", "info", "debug", "error", "write")
# Functions with these names read values only to show or to save them.
PRINTERS = ("__repr__", "__format__", "_save", "save_file")
PACKAGES = "-packages" + os.sep
IN_LIBRARY = " (in "
BRANCH = "a branch depends on a made-up value"
SIZE = "a size depends on a made-up value"
RETURNED = "returned"


def name_of(node: ast.AST) -> str | None:
    """Returns the name of a variable or an attribute, or of the function in a call."""
    node = node.func if isinstance(node, ast.Call) else node
    return getattr(node, "id", None) or getattr(node, "attr", None)


@lru_cache(maxsize=64)
def parsed(file: str) -> ast.AST:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return ast.parse("")


def own_parts(statement: ast.stmt) -> Iterator[ast.AST]:
    """Yields a statement's expressions, without those of the statements inside it."""
    for part in ast.iter_child_nodes(statement):
        if isinstance(part, ast.expr):
            # All uses of an operator share one node, so those nodes would tie strangers together.
            yield from (it for it in ast.walk(part) if isinstance(it, ast.expr))


def only_reports(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return all(map(only_reports, statement.body + statement.orelse))
    is_call = isinstance(statement, ast.Expr) and name_of(statement.value) in REPORTERS
    return is_call or isinstance(statement, (ast.Raise, ast.Assert))


def sizes_in(part: ast.AST) -> list[Any]:
    """Returns the parts of an expression that are sizes. The second argument of `full` is none."""
    if isinstance(part, ast.Call) and name_of(part) in SIZE_TAKERS:
        return part.args[:1] if name_of(part) == "full" else part.args
    return [part] if isinstance(part, ast.Slice) else []


def conditions_in(statement: ast.stmt) -> Iterator[ast.AST]:
    """Yields the tests that choose what runs. `a if test else b` counts if it chooses a call."""
    if isinstance(statement, (ast.If, ast.While)):
        yield statement.test
    for part in own_parts(statement):
        if isinstance(part, ast.IfExp):
            arms = (*ast.walk(part.body), *ast.walk(part.orelse))
            if any(isinstance(it, ast.Call) for it in arms):
                yield part.test


def effect_of(statement: ast.stmt, has_value: Callable[[Any], bool]) -> str | None:
    """Says what a statement does with a value. `has_value` tests an expression for it."""
    if only_reports(statement):
        return None
    if any(map(has_value, conditions_in(statement))):
        return BRANCH
    if any(has_value(size) for part in own_parts(statement) for size in sizes_in(part)):
        return SIZE
    return RETURNED if isinstance(statement, ast.Return) and has_value(statement.value) else None


def statements_from(first: ast.stmt, around: list[ast.stmt], tree: ast.AST) -> list[ast.stmt]:
    """Returns the statements of its function that can run from `first` on, in that order."""

    def start(statement: ast.stmt) -> tuple[int, int]:
        return statement.lineno, statement.col_offset

    loop_starts: list[tuple[int, int]] = []
    for outer in around:
        if isinstance(outer, (ast.FunctionDef, ast.AsyncFunctionDef)):
            tree, loop_starts = outer, []
        elif isinstance(outer, (ast.For, ast.AsyncFor, ast.While)):
            loop_starts.append(start(outer))
    earliest = min([*loop_starts, start(first)])
    found = [it for it in ast.walk(tree) if isinstance(it, ast.stmt) and start(it) >= earliest]
    return sorted(found, key=lambda it: (start(it) < start(first), start(it)))


@lru_cache(maxsize=4096)
def follow_value(file: str, line: int, is_size: bool, callee: str | None) -> tuple[str | None, int]:
    """Returns what becomes of the value that a line reads or gets from `callee`, and where."""
    statements = [it for it in ast.walk(parsed(file)) if isinstance(it, ast.stmt)]
    around = [it for it in statements if it.lineno <= line <= (it.end_lineno or 0)]
    if not around:
        return None, line
    # Semicolons put several statements on one line.
    on_line = [it for it in around if it.lineno == around[-1].lineno]
    parts = [part for statement in on_line for part in own_parts(statement)]
    sources = [callee] if callee else READERS
    calls = [it for it in parts if isinstance(it, ast.Call) and name_of(it) in sources]
    if not calls and not callee and is_size and not all(map(only_reports, on_line)):
        # PyTorch has turned a tensor into a number by itself, as in `x[:n]`.
        return BRANCH if isinstance(on_line[0], (ast.If, ast.While)) else SIZE, line
    reads = calls or parts
    names: set[str | None] = set()

    def has_value(node: ast.AST | None) -> bool:
        if node is None or (not isinstance(node, ast.Name) and name_of(node) in METADATA):
            return False
        is_source = node in reads or (isinstance(node, ast.Name) and node.id in names)
        return is_source or any(map(has_value, ast.iter_child_nodes(node)))

    outcome: tuple[str | None, int] = None, line
    for statement in statements_from(on_line[0], around, parsed(file)):
        effect = effect_of(statement, has_value)
        if effect in (BRANCH, SIZE):
            return effect, statement.lineno
        outcome = (effect, line) if effect else outcome
        if isinstance(statement, (ast.Assign, ast.AugAssign, ast.AnnAssign)):
            targets = vars(statement).get("targets") or [vars(statement)["target"]]
            stored = [it for target in targets for it in getattr(target, "elts", [target])]
            if has_value(statement.value):
                names.update(it.id for it in stored if isinstance(it, ast.Name))
    return outcome


def is_printing(frames: list[FrameType]) -> bool:
    return any(frame.f_code.co_name in PRINTERS for frame in frames)


def place_of(frames: list[FrameType], line: int) -> str:
    """Names the user's innermost line, and also the innermost of all if that is in a library."""

    def at(frame: FrameType) -> str:
        number = line if frame is frames[0] else frame.f_lineno
        folder, _, in_package = frame.f_code.co_filename.rpartition(PACKAGES)
        return f"{in_package if folder else os.path.basename(in_package)}:{number}"

    def is_users(frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        return PACKAGES not in file and not file.startswith(("<", os.path.dirname(os.__file__)))

    own = next(filter(is_users, frames), frames[0])
    return at(own) if own is frames[0] else f"{at(own)}{IN_LIBRARY}{at(frames[0])})"


class Doubts:
    """Tells the report where a dry run may have gone another way than a real run would."""

    def __init__(self, torch: Any, channel: Channel) -> None:
        self.torch = torch
        self.channel = channel
        self.places: set[str] = set()
        self.last_read = ""
        atexit.register(self.explain_failure)

    def add(self, reason: str, frames: list[FrameType] | None = None, line: int = 0) -> None:
        frames = frames or program_frames()
        place = place_of(frames, line or frames[0].f_lineno) if frames else "the backward pass"
        users_line = place.partition(IN_LIBRARY)[0]
        is_new = users_line not in self.places and len(self.places) < MOST_DOUBTS
        if is_new and not is_printing(frames):
            self.places.add(users_line)
            self.channel.send("doubt", f"At {place}, {reason}. What follows may differ.")

    def note_read(self, dtype: Any) -> None:
        """Follows a made-up value that the program has just read."""
        frames = program_frames()
        if not frames or is_printing(frames):
            return
        self.last_read = place_of(frames, frames[0].f_lineno)
        is_size = not dtype.is_floating_point and dtype != self.torch.bool
        callee = None
        for depth, frame in enumerate(frames):
            effect, line = follow_value(frame.f_code.co_filename, frame.f_lineno, is_size, callee)
            if effect != RETURNED:
                if effect:
                    self.add(effect, frames[depth:], line)
                return
            callee = frame.f_code.co_name

    def explain_failure(self) -> None:
        error = errors.uncaught()
        if self.last_read and isinstance(error, Exception) and not errors.may_be_oom(error):
            cause = f"The program read a made-up value at {self.last_read}"
            self.channel.send("doubt", f"{cause}, which may be why it failed.")
