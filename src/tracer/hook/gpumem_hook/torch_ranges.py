"""Tells the library of `record_function` blocks, and after attaching of PyTorch's NVTX ranges."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

from .channel import Channel, as_c_text


class InstanceOnly:
    """Replaces a method for instances alone. TorchScript compiles what the class itself gives."""

    def __init__(self, original: object, replacement: Callable[..., Any]) -> None:
        self.original = original
        self.replacement = replacement

    def __get__(self, instance: object, _owner: type | None = None) -> object:
        return self.original if instance is None else MethodType(self.replacement, instance)


def follow_record_function(torch: Any, channel: Channel) -> None:
    kind = torch.autograd.profiler.record_function
    enter, leave = kind.__enter__, kind.__exit__
    push, pop = channel.library.gpumem_push_range, channel.library.gpumem_pop_range
    own_folder = os.path.dirname(torch.__file__) + os.sep
    # Dynamo takes this for true as it traces, and so never meets the library's functions.
    is_compiling = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", None)
    if is_compiling is None:
        return

    def enter_and_push(self: Any) -> Any:
        result = enter(self)
        if not is_compiling():
            # PyTorch's own blocks, such as `Optimizer.step`, say no more than the phase does.
            is_torchs = sys._getframe(1).f_code.co_filename.startswith(own_folder)
            push(b"" if is_torchs else as_c_text(self.name))
        return result

    def pop_and_leave(self: Any, *error: Any, **named: Any) -> Any:
        if not is_compiling():
            pop()
        return leave(self, *error, **named)

    channel.patch(kind, "__enter__", InstanceOnly(enter, enter_and_push))
    channel.patch(kind, "__exit__", InstanceOnly(leave, pop_and_leave))


def follow_nvtx(torch: Any, channel: Channel) -> None:
    """NVTX looks for a tool only once, which is before we attach. So its caller is wrapped."""
    nvtx = torch._C._nvtx
    push, pop = nvtx.rangePushA, nvtx.rangePop

    def push_both(name: Any) -> Any:
        result = push(name)
        channel.library.gpumem_push_range(as_c_text(name))
        return result

    def pop_both() -> Any:
        channel.library.gpumem_pop_range()
        return pop()

    channel.patch(nvtx, "rangePushA", push_both)
    channel.patch(nvtx, "rangePop", pop_both)


def install(torch: Any, channel: Channel) -> None:
    follow_record_function(torch, channel)
    if channel.pid is not None:
        follow_nvtx(torch, channel)
