"""Exchanges the small values of a dry run's collectives, through torch.distributed's store.

Ranks agree on sizes, seeds and Python objects in this way, and wait for each other at barriers.
Gradients and weights do not move.
"""

from __future__ import annotations

import pickle
import time
from collections import Counter
from importlib import import_module
from typing import Any

from .dry_values import Operation, Values, distrust, is_discrete, is_exact, tensors_in
from .frames import program_frames

# A collective of larger tensors than these, in bytes, moves nothing.
MOST_INTEGER_BYTES = 1 << 20
MOST_FLOAT_BYTES = 1 << 10
# This has the positions of the input and of the process group. The output always comes first.
EXCHANGED = {
    "broadcast_": (0, 1),
    "allreduce_": (0, 1),
    "barrier": (0, 1),
    "allgather_": (1, 2),
    "_allgather_base_": (1, 2),
}
WATCHDOG_SECONDS = 0.1
EARLY_STEPS = 2
# These are the methods that do what a `ReduceOp` does, by its number.
REDUCTIONS = {0: "sum", 1: "mean", 2: "prod", 3: "amin", 4: "amax"}


def number_of(reduction: Any) -> int:
    """PyTorch 2.6 hides it from kernels, so there it is read from the call of `all_reduce`."""
    if hasattr(reduction, "op"):
        return int(reduction.op())
    calls = (frame for frame in program_frames() if frame.f_code.co_name == "all_reduce")
    given = next(calls).f_locals["op"]
    return int(getattr(given, "op", given))


class Collectives:
    """Gives the outputs of small collectives their values."""

    def __init__(self, torch: Any, values: Values) -> None:
        self.torch = torch
        self.values = values
        self.counts: Counter[str] = Counter()
        self.waits_left = EARLY_STEPS
        import_module("torch.optim.optimizer").register_optimizer_step_post_hook(self.after_step)

    def after_step(self, *_arguments: object) -> None:
        """NCCL's watchdog keeps a collective's tensors until its next round. A GPU's first steps
        last long enough for that, so DDP's first buckets are gone before it makes new ones."""
        if self.counts and self.waits_left > 0:
            self.waits_left -= 1
            time.sleep(2 * WATCHDOG_SECONDS)

    def gather(self, group: Any, tensor: Any) -> tuple[Any, list[bool]]:
        """Returns every rank's values, stacked, and whether each is exact."""
        torch = self.torch
        store = torch.distributed.distributed_c10d._get_default_store()
        self.counts[group.group_name] += 1
        key = f"gpumem/{group.group_name}/{self.counts[group.group_name]}"
        own = self.values.on_host(tensor).detach().reshape(-1).view(torch.uint8)
        store.set(f"{key}/{group.rank()}", pickle.dumps((bytes(own.tolist()), is_exact(tensor))))
        parts = [pickle.loads(store.get(f"{key}/{rank}")) for rank in range(group.size())]
        joined = torch.frombuffer(bytearray().join(it for it, _ in parts), dtype=tensor.dtype)
        return joined.view(-1, *tensor.shape), [it for _, it in parts]

    def exchange(self, operation: Operation, arguments: Any) -> None:
        torch, name = self.torch, operation.short_name
        outputs = tensors_in(arguments[:1], torch)
        source, group = EXCHANGED.get(name, (0, 0))
        inputs = tensors_in([arguments[source]], torch)
        most = MOST_INTEGER_BYTES if all(map(is_discrete, inputs)) else MOST_FLOAT_BYTES
        if name not in EXCHANGED or len(inputs) != 1 or not 0 < inputs[0].nbytes <= most:
            distrust(outputs if name != "send" else [])
            return
        try:
            group = torch.distributed.ProcessGroup.unbox(arguments[group])
            parts, are_exact = self.gather(group, inputs[0])
            if name == "broadcast_":
                parts, are_exact = [parts[arguments[2]]], [are_exact[arguments[2]]]
            elif name == "allreduce_":
                parts = [getattr(parts, REDUCTIONS[number_of(arguments[2])])(0)]
            elif name == "_allgather_base_":
                parts = [parts.view(outputs[0].shape)]
            for output, part in zip(outputs, parts):
                self.values.keep(output, part, all(are_exact))
        except (RuntimeError, KeyError, AttributeError, StopIteration):
            # The rank that holds the store has ended, or the reduction is of another kind.
            distrust(outputs)
