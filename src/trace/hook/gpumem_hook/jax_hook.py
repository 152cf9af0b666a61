"""Follows JAX: its errors, its live arrays, and its profiler."""

from __future__ import annotations

import atexit
import sys
import time
from functools import partial, wraps
from typing import Any

from . import errors, heap, jax_values, xla_plugin
from .frames import current_stack
from .link import Link
from .look import SHARE_OF_TIME, Looker, Sightings, add_variables


def add_array(sightings: Sightings, array: Any, **facts: str) -> None:
    """Neither question waits for the work that fills the array."""
    try:
        for shard in [array] if len(array.devices()) == 1 else array._arrays:
            sightings.add(shard.unsafe_buffer_pointer(), shard, shard.nbytes, **facts)
    except (RuntimeError, ValueError):
        # It was deleted or donated, or it is the result of the failure.
        pass


def fill(link: Link, sightings: Sightings) -> None:
    arrays = [each for backend in xla_plugin.started_backends() for each in backend.live_arrays()]
    if arrays:
        add_variables(link, type(arrays[0]), partial(add_array, sightings))
    for array in arrays:
        add_array(sightings, array)


class Follower:
    def __init__(self, jax: Any, link: Link) -> None:
        self.jax = jax
        self.link = link
        self.looker = Looker(link, "JAX", partial(fill, link))
        self.is_busy = False
        self.plans_due = 0.0
        atexit.register(self.at_exit)

    def at_exit(self) -> None:
        if self.link.is_open():
            xla_plugin.report_figures(self.link)

    def report(self, error: BaseException) -> None:
        values: list[dict[str, Any]] = []
        plans = bytearray()
        began = time.monotonic()
        if began >= self.plans_due:
            loss = "The temporaries of the failed function are not known"
            self.link.attempt(loss, lambda: plans.extend(xla_plugin.live_plans()))
            self.link.attempt(loss, lambda: values.extend(jax_values.largest_values(self.jax)))
            self.plans_due = began + (time.monotonic() - began) / SHARE_OF_TIME
        xla_plugin.report_figures(self.link)
        body = {"message": errors.message_of(error), "stack": current_stack(), "values": values}
        self.link.send("error", body, bytes(plans))
        self.looker.look()

    def notice(self, error: BaseException) -> None:
        """JAX raises a plain ValueError for some refusals, so the type says little."""
        message = error.args[0] if error.args else None
        if self.is_busy or not isinstance(message, str) or "RESOURCE_EXHAUSTED" not in message:
            return
        if errors.may_be_about_memory(error) and errors.is_news(error):
            # The look meets the same error again, in the arrays that it has spoilt.
            self.is_busy = True
            try:
                with heap.undisturbed():
                    self.link.attempt("An error of JAX's was not read", lambda: self.report(error))
            finally:
                self.is_busy = False


def give_way_to_profiler(jax: Any, link: Link) -> None:
    """CUPTI takes one subscriber, and the program's own profiler comes first."""

    def giving_way(start: Any) -> Any:
        @wraps(start)
        def give_way_and_start(*arguments: Any, **named: Any) -> Any:
            link.call("give_up_cupti")
            return start(*arguments, **named)

        return give_way_and_start

    # `jax.profiler.trace` calls the function in the private module.
    private: Any = sys.modules["jax._src.profiler"]
    for module in (jax.profiler, private):
        module.start_trace = giving_way(module.start_trace)
    jax.profiler.start_server = giving_way(jax.profiler.start_server)


def follow(jax: Any, link: Link) -> None:
    follower = Follower(jax, link)
    if not errors.watch_every_raise(follower.notice):
        own_error = getattr(jax.errors, "JaxRuntimeError", None)
        errors.watch_making(own_error or jax.lib.xla_extension.XlaRuntimeError, follower.notice)
    give_way_to_profiler(jax, link)
