"""Follows JAX: its errors and its live arrays."""

from __future__ import annotations

import atexit
import os
import sys
import time
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

from . import collector, debugging, errors, jax_values, measuring, routine, xla_plugin
from .channel import Channel
from .frames import current_stack
from .scan import SHARE_OF_TIME, ArrayGetters, HeapScanner

# A heap scan may stall the program for half a second, of which this is left for listing shards.
SECONDS_FOR_SHARDS = 0.08
NO_SHARDS = (
    "Arrays that are spread over several devices have no names: JAX runs Python code to list their "
    "shards, which the heap scan cannot allow beside other threads or for very many arrays."
)


def make_shards(backend: Any) -> bool:
    """Has JAX make and keep each array's list of shards. Returns whether all have one now."""
    if backend.device_count() == 1 or not collector.is_single_threaded():
        return False
    deadline = time.monotonic() + SECONDS_FOR_SHARDS
    for array in backend.live_arrays():
        if time.monotonic() > deadline:
            return False
        array._arrays  # noqa: B018
    return True


def describe_arrays(channel: Channel, is_routine: bool = False) -> ArrayGetters | None:
    """No getter waits for the work that fills an array. One that was deleted or donated raises."""
    backends = xla_plugin.started_backends()
    if not backends:
        return None
    has_shards = not is_routine and make_shards(backends[0])
    if not is_routine and not has_shards and backends[0].device_count() > 1:
        channel.send("note", NO_SHARDS)
    kind: Any = sys.modules["jax._src.array"].ArrayImpl
    count_devices = (attrgetter("_sharding._internal_device_list"), len)
    # An array's own `shape` and `dtype` are written in Python.
    return ArrayGetters(
        kind,
        address=kind.unsafe_buffer_pointer,
        item_size=attrgetter("aval.dtype.itemsize"),
        shape=attrgetter("aval.shape"),
        dtype=attrgetter("aval.dtype"),
        shards=attrgetter("_arrays") if has_shards else None,
        conditions={count_devices: 1},
    )


def existing_state() -> dict[str, Any]:
    """With another allocator than BFC, the driver lists each buffer."""
    allocator = os.environ.get("XLA_PYTHON_CLIENT_ALLOCATOR", "default").lower()
    if allocator not in ("default", "bfc"):
        return {}
    return {"xla": xla_plugin.read_figures()}


@lru_cache(maxsize=None)
def scanner_for(_jax: Any, channel: Channel) -> HeapScanner:
    describe = partial(describe_arrays, channel)
    return HeapScanner(channel, "JAX", describe, mode=errors.UnpatchedExceptions)


class JaxHook:
    """Reports JAX's OOMs, with XLA's counters, the failed function's values and a heap scan."""

    def __init__(self, jax: Any, channel: Channel) -> None:
        self.jax = jax
        self.channel = channel
        self.scanner = scanner_for(jax, channel)
        debugging.list_variables_of(self.scanner, channel)
        routine.scans.add(self.scanner, channel)
        channel.call("hook_pauses_at_oom")
        self.is_busy = False
        self.plans_due = 0.0
        atexit.register(self.report_figures)
        channel.on_report.append(self.report_figures)

    def report_figures(self) -> None:
        if self.channel.is_open():
            xla_plugin.report_figures(self.channel)

    def report(self, error: BaseException) -> None:
        values: list[dict[str, Any]] = []
        plans = bytearray()
        began = time.monotonic()
        if began >= self.plans_due:
            loss = "The temporaries of the failed function are not known"
            self.channel.attempt(loss, lambda: plans.extend(xla_plugin.live_plans()))
            self.channel.attempt(loss, lambda: values.extend(jax_values.largest_values(self.jax)))
            self.plans_due = began + (time.monotonic() - began) / SHARE_OF_TIME
        xla_plugin.report_figures(self.channel)
        body = {"message": errors.message_of(error), "stack": current_stack(), "values": values}
        self.channel.send("error", body, bytes(plans))
        self.scanner.scan()

    def notice(self, error: BaseException) -> None:
        """JAX raises a plain ValueError for some OOMs, so the type says little."""
        message = error.args[0] if error.args else None
        if self.is_busy or not isinstance(message, str) or "RESOURCE_EXHAUSTED" not in message:
            return
        if errors.may_be_oom(error) and errors.mark_seen(error):
            # The scan meets the same error again, in the arrays whose computation failed.
            self.is_busy = True
            try:
                with collector.PausedCollector():
                    self.channel.attempt("A JAX OOM was not read", lambda: self.report(error))
                debugging.pause_at_oom(self.channel)
            finally:
                self.is_busy = False
            measuring.hold_if_fatal(error, self.channel)


def install(jax: Any, channel: Channel) -> None:
    own_error = getattr(jax.errors, "JaxRuntimeError", None)
    kind = own_error or jax.lib.xla_extension.XlaRuntimeError
    errors.watch(kind, JaxHook(jax, channel).notice, channel)
