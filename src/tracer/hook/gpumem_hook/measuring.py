"""Adds what `fit` needs to a measuring run.

It keeps an out-of-memory error from reaching the program's exit code: `fit` chooses sizes that
fail, and a `finally` block would then save an untrained model over a good checkpoint. It also says
while an optimizer has yet to show its peak, and applies `--limit` to an older PyTorch.
"""

from __future__ import annotations

import ast
import builtins
import linecache
import os
import re
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from types import FrameType
from typing import Any

from .channel import Channel
from .frames import program_frames
from .imports import release_of

# The supervisor's trial/mod.rs makes the first file, and looks for the others.
IS_MEASURING = "measuring"
HAS_FATAL_OOM = "ran-out"
AWAITS_OPTIMIZER = "awaits-optimizer"
# An optimizer makes its state in its first step, so the next round is the first whole one.
STEPS_AWAITED = 2
# Context managers with these names swallow an exception.
SUPPRESSING_MANAGERS = ("suppress", "raises", "assertRaises")
SECONDS_BETWEEN_CHECKS = 0.5
# `fit --verify` puts the memory fraction last in this variable.
CONF_VARIABLE = "PYTORCH_CUDA_ALLOC_CONF"
FRACTION_SETTING = re.compile(r"(?:^|,)per_process_memory_fraction:([\d.]+)$")
FIRST_WITH_FRACTION_SETTING = (2, 10)


def is_measuring(channel: Channel) -> bool:
    return os.path.exists(os.path.join(channel.folder, IS_MEASURING))


def may_match(kinds: ast.expr | None, error: BaseException) -> bool:
    """Only a built-in exception is known by its name."""
    if isinstance(kinds, ast.Tuple):
        return any(may_match(kind, error) for kind in kinds.elts)
    kind = getattr(builtins, kinds.id, None) if isinstance(kinds, ast.Name) else None
    return not isinstance(kind, type) or isinstance(error, kind)


def has_way_out(node: ast.AST, ways: tuple[type, ...]) -> bool:
    """A `continue` or `break` inside a loop of the handler's own does not leave the handler."""
    inner = (ast.Return,) if isinstance(node, (ast.For, ast.While)) else ways
    parts = ast.iter_child_nodes(node)
    return isinstance(node, ways) or any(has_way_out(part, inner) for part in parts)


def always_raises(handler: ast.ExceptHandler) -> bool:
    ways = (ast.Return, ast.Continue, ast.Break)
    return isinstance(handler.body[-1], ast.Raise) and not has_way_out(handler, ways)


def may_swallow(node: ast.AST, error: BaseException) -> bool:
    if isinstance(node, ast.With):
        return any(word in ast.dump(item) for item in node.items for word in SUPPRESSING_MANAGERS)
    handlers: list[ast.ExceptHandler] = getattr(node, "handlers", [])
    return any(may_match(each.type, error) and not always_raises(each) for each in handlers)


def may_catch(frame: FrameType, error: BaseException) -> bool:
    """Returns whether a frame's current line lies in a statement that may swallow the error."""
    file = frame.f_code.co_filename
    lines = linecache.getlines(file)
    if not lines:
        # Python's own frozen modules only start the program.
        return not file.startswith("<frozen")
    for node in ast.walk(ast.parse("".join(lines))):
        if isinstance(node, ast.With) or hasattr(node, "handlers"):
            body: list[ast.stmt] = vars(node)["body"]
            is_inside = body[0].lineno <= frame.f_lineno <= (body[-1].end_lineno or 0)
            if is_inside and may_swallow(node, error):
                return True
    return False


def hold_if_fatal(error: BaseException, channel: Channel) -> None:
    """Waits to be killed. If `fit` ends instead and takes its folder away, the program goes on."""
    if not is_measuring(channel) or threading.current_thread() is not threading.main_thread():
        return
    try:
        if any(may_catch(frame, error) for frame in program_frames()):
            return
        open(os.path.join(channel.folder, HAS_FATAL_OOM), "wb").close()
    except (OSError, SyntaxError, ValueError, RecursionError):
        return
    while is_measuring(channel):
        time.sleep(SECONDS_BETWEEN_CHECKS)


class StepCounter:
    """Counts the steps of each live optimizer, and passes all the counts on after each step."""

    def __init__(self, torch: Any, report: Callable[[list[int]], None]) -> None:
        self.steps: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        make = torch.optim.Optimizer.__init__

        def after_step(optimizer: Any, *_arguments: object) -> None:
            self.steps[optimizer] = self.steps.get(optimizer, 0) + 1
            report(list(self.steps.values()))

        @wraps(make)
        def make_and_count(optimizer: Any, *arguments: object, **named: object) -> None:
            make(optimizer, *arguments, **named)
            # A subclass may have no hash, and an old PyTorch no hooks.
            with suppress(TypeError, AttributeError):
                self.steps[optimizer] = 0
                optimizer.register_step_post_hook(torch.compiler.disable(after_step))

        torch.optim.Optimizer.__init__ = make_and_count


def mark_awaited(channel: Channel, steps: list[int]) -> None:
    """With several optimizers, one may step far more seldom than the others."""
    marker = Path(channel.folder, AWAITS_OPTIMIZER)
    with suppress(OSError):
        if len(steps) > 1 and min(steps) < STEPS_AWAITED:
            marker.touch()
        else:
            marker.unlink()


def support_fraction_setting(torch: Any) -> None:
    """An older PyTorch rejects the setting, so it is hidden there and applied by the call."""
    if release_of(torch) >= FIRST_WITH_FRACTION_SETTING:
        return
    initialize = torch._C._cuda_init

    def initialize_without_setting() -> None:
        conf = os.environ.get(CONF_VARIABLE, "")
        if not FRACTION_SETTING.search(conf):
            initialize()
            return
        os.environ[CONF_VARIABLE] = FRACTION_SETTING.sub("", conf)
        try:
            initialize()
        finally:
            # Processes that start later need the setting too.
            os.environ[CONF_VARIABLE] = conf

    def set_fraction() -> None:
        found = FRACTION_SETTING.search(os.environ.get(CONF_VARIABLE, ""))
        if not found:
            return
        # The call makes a context on the device, so a rank leaves the other ranks' devices alone.
        devices = range(torch.cuda.device_count())
        own = [device for device in devices if str(device) == os.environ.get("LOCAL_RANK")]
        for device in own or devices:
            with torch.cuda.device(device):
                torch.cuda.set_per_process_memory_fraction(float(found[1]), device)

    torch._C._cuda_init = initialize_without_setting
    torch.cuda._lazy_call(set_fraction)
