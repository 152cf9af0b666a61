"""Intercepts each of PyTorch's operations in a dry run, just above its CUDA kernel.

The operation still runs, so its allocations are the real ones. Autograd has already done its part,
and cannot tell, as it could under a `TorchDispatchMode`.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator
from typing import Any

from .channel import Channel
from .dry_collectives import Collectives
from .dry_doubts import Doubts
from .dry_values import Operation, Values, tensors_in

# Every operation passes this dispatch key, in every thread, and only factories have a kernel there.
KEY = "BackendSelect"
# This launches kernels and copies, though it is registered for all devices at once.
COPY = "aten::copy_"
# `2 ** x` calls this with a number that lies on the GPU, which PyTorch cannot hand to Python.
POWER = "aten::pow.Tensor_Tensor_out"
# These are not simulated. They find no real driver, and PyTorch's error then names them.
REAL_LIBRARIES = re.compile("cusolver|cufft|cusparse", re.IGNORECASE)
# These bits are as in the simulated library's operations.rs.
READ_OUTSIDE, LAUNCHED_OUTSIDE, UNSUPPORTED_INSIDE = 1, 2, 4
OPERATIONS_PER_CHECK = 100


class Interceptor:
    """Runs each operation on the simulated GPU, and has its values worked out where that pays."""

    def __init__(
        self, torch: Any, library: Any, channel: Channel, after_some: Callable[[int], None]
    ) -> None:
        self.torch = torch
        self.cross = library.gpumem_cross_operation
        self.channel = channel
        self.after_some = after_some
        self.doubts = Doubts(torch, channel)
        self.values = Values(torch, self.doubts)
        self.collectives = Collectives(torch, self.values)
        self.count = 0
        self.estimated: set[str] = set()
        # A registration lasts only as long as its library object.
        self.libraries = {it: torch.library.Library(it, "IMPL") for it in ("aten", "c10d")}

    def names(self) -> Iterator[str]:
        has_kernel = self.torch._C._dispatch_has_kernel_for_dispatch_key
        for name in self.torch._C._dispatch_get_all_op_names():
            is_ours = name.partition("::")[0] in self.libraries and name != POWER
            if is_ours and (name == COPY or has_kernel(name, "CUDA")) and not has_kernel(name, KEY):
                yield name

    def install(self) -> None:
        for name in self.names():
            operation = Operation(self.torch, name)
            if not operation.is_view:
                library = self.libraries[name.partition("::")[0]]
                library.impl(name, self.kernel_for(operation), KEY, with_keyset=True)

    def kernel_for(self, operation: Operation) -> Callable[..., Any]:
        keys = self.torch._C.DispatchKey
        cuda, meta = keys.CUDA, keys.Meta
        below = self.torch._C._dispatch_keyset_full_after(getattr(keys, KEY))
        without_modes = self.torch._C.DisableTorchFunction

        def kernel(keyset: Any, /, *arguments: Any, **named: Any) -> Any:
            with without_modes():
                arguments = operation.with_tensors(arguments)
                # A fake tensor has both keys.
                if not keyset.has(cuda) or keyset.has(meta):
                    return operation.redispatch(keyset & below, *arguments, **named)
                return self.run(operation, keyset & below, arguments, named)

        return kernel

    def report(self, step: int, tensors: list[Any]) -> int:
        """Tells the library that an operation begins or ends, and which tensors it uses."""
        addresses = [each.untyped_storage().data_ptr() for each in tensors]
        packed = struct.pack(f"{len(addresses)}Q", *addresses)
        happened: int = self.cross(step, packed, len(packed))
        return happened

    def run(self, operation: Operation, keyset: Any, arguments: Any, named: Any) -> Any:
        self.count += 1
        if self.count % OPERATIONS_PER_CHECK == 0:
            self.after_some(OPERATIONS_PER_CHECK)
        tensors = tensors_in((*arguments, *named.values()), self.torch)
        if operation.has_dynamic_shape:
            result = self.values.compute_first(operation, arguments, named, tensors)
            if result is not None:
                return result
        happened = self.report(1, tensors)
        if happened & READ_OUTSIDE:
            self.doubts.add("an extension has read made-up values from the GPU")
        if happened & LAUNCHED_OUTSIDE:
            self.values.distrust_last_fills()
        try:
            result = operation.redispatch(keyset, *arguments, **named)
        except BaseException as error:
            happened = self.report(-1, [])
            is_unsupported = happened & UNSUPPORTED_INSIDE or REAL_LIBRARIES.search(str(error))
            if not is_unsupported or type(error) is not RuntimeError:
                raise
            result = self.estimate(operation, arguments, named)
            results = tensors_in((result,), self.torch)
        else:
            results = tensors_in((result,), self.torch)
            self.report(-1, results)
        if operation.is_collective:
            self.collectives.exchange(operation, arguments)
            return result
        return self.values.compute(operation, arguments, named, tensors, result, results)

    def estimate(self, operation: Operation, arguments: Any, named: Any) -> Any:
        """Allocates only the results of an operation whose library, such as cuFFT, is missing."""
        torch = self.torch
        originals: dict[int, Any] = {}

        def to_meta(tensor: Any) -> Any:
            meta = torch.empty_like(tensor, device="meta")
            originals[id(meta)] = tensor
            return meta

        def to_device(meta: Any) -> Any:
            if id(meta) in originals:
                return originals[id(meta)].resize_(meta.shape)
            return torch.empty_like(meta, device="cuda")

        each = torch.utils._pytree.tree_map_only
        given, given_named = each(torch.Tensor, to_meta, (arguments, named))
        try:
            shapes = operation.overload(*given, **given_named)
        except RuntimeError:
            raise NotImplementedError(f"A dry run does not simulate {operation.name}.") from None
        if operation.name not in self.estimated:
            self.estimated.add(operation.name)
            missing = "calls a library that is not simulated, so its workspace is not counted"
            self.channel.send("note", f"{operation.name} {missing}.")
        return each(torch.Tensor, to_device, shapes)
