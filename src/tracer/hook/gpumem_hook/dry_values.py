"""Works out on the CPU the values of a dry run's small tensors, such as token ids and masks.

A GPU storage may have a copy on the host, which is exact or made up. An operation is repeated on
the copies if it is small, and either yields integers or has a copy of every input.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from .dry_doubts import Doubts

# A storage of more elements than these has no copy. Floats seldom decide a shape or a branch.
MOST_INTEGERS = 1 << 22
MOST_FLOATS = 1 << 16
# All the copies together stay under this many bytes.
MOST_BYTES = 512 << 20
# A storage keeps its copy in this attribute, so that both end together.
ATTRIBUTE = "_gpumem_copy"
# These write their first argument without reading it.
FILLS = ("fill_", "zero_")
OVERWRITING = (*FILLS, "copy_", "random_")
NOT_FINITE_TESTS = ("isnan", "isposinf", "isneginf", "_amp_foreach_non_finite_check_and_unscale_")
# These can make a shape depend on values only by calling `nonzero`, which is intercepted itself.
INDEXING = ("index", "masked_select")


def tensors_in(things: Iterable[Any], torch: Any) -> list[Any]:
    """Returns the dense GPU tensors among the things, and in the lists among them."""
    found = []
    for thing in things:
        if isinstance(thing, torch.Tensor):
            if thing.is_cuda and thing.layout is torch.strided:
                found.append(thing)
        elif isinstance(thing, (list, tuple)) and thing and not isinstance(thing[0], int):
            found += tensors_in(thing, torch)
    return found


class Operation:
    """One overload of a PyTorch operator, with what its schema says."""

    def __init__(self, torch: Any, name: str) -> None:
        self.torch = torch
        self.name, _, self.overload_name = name.partition(".")
        self.namespace, _, self.short_name = self.name.partition("::")
        self.is_collective = self.namespace == "c10d"
        self.schema = torch._C._get_schema(self.name, self.overload_name)
        aliases = [it.alias_info for it in self.schema.returns if it.alias_info]
        is_alias = any(not alias.is_write for alias in aliases) and not self.is_collective
        self.is_view = is_alias or self.short_name in ("set_", "resize_", "record_stream")

    @cached_property
    def overload(self) -> Any:
        packet = getattr(getattr(self.torch.ops, self.namespace), self.short_name)
        return getattr(packet, self.overload_name or "default")

    @cached_property
    def redispatch(self) -> Any:
        return self.overload._handle.redispatch_boxed

    @cached_property
    def has_dynamic_shape(self) -> bool:
        is_tagged = self.torch.Tag.dynamic_output_shape in self.overload.tags
        is_dynamic = is_tagged or "unique" in self.short_name
        return is_dynamic and self.short_name not in INDEXING and not self.schema.is_mutable

    @cached_property
    def is_random(self) -> bool:
        return self.torch.Tag.nondeterministic_seeded in self.overload.tags

    @cached_property
    def runs_on_cpu(self) -> bool:
        has_kernel = self.torch._C._dispatch_has_computed_kernel_for_dispatch_key
        return bool(has_kernel(self.overload.name(), "CPU"))

    @cached_property
    def tensor_places(self) -> list[int]:
        parameters = enumerate(self.schema.arguments)
        return [at for at, it in parameters if str(it.type) == "Tensor" and not it.kwarg_only]

    @cached_property
    def written_places(self) -> list[int | str]:
        parameters = enumerate(self.schema.arguments)
        written = [(at, it) for at, it in parameters if it.alias_info and it.alias_info.is_write]
        return [it.name if it.kwarg_only else at for at, it in written]

    def written(self, arguments: Any, named: Any) -> list[Any]:
        given = {**dict(enumerate(arguments)), **named} if self.written_places else {}
        return [given.get(place) for place in self.written_places]

    def with_tensors(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """PyTorch hands over the 2 in `x * 2` as a number, but takes it back only as a tensor."""
        torch = self.torch
        for place in self.tensor_places:
            number = arguments[place]
            if isinstance(number, (int, float, complex)):
                others = [arguments[at] for at in self.tensor_places if at != place]
                other: Any = others[-1] if others and others[-1] is not None else number
                dtype = torch.result_type(other, number)
                # With dimensions, the other tensor decides the type, and the number stays exact.
                if getattr(other, "ndim", 0) and other.is_floating_point() and not dtype.is_complex:
                    dtype = torch.float64
                wide = torch.complex128 if isinstance(number, complex) else None
                wide = torch.float64 if isinstance(number, float) else wide
                tensor = torch.tensor(number, dtype=wide, device="cpu").to(dtype)
                arguments = (*arguments[:place], tensor, *arguments[place + 1 :])
        return arguments


class HostCopy:
    """The values of one GPU storage."""

    total_bytes = 0

    def __init__(self, storage: Any) -> None:
        self.storage = storage
        self.size: int = storage.nbytes()
        self.is_exact = False
        HostCopy.total_bytes += self.size

    def __del__(self) -> None:
        type(self).total_bytes -= self.size


def is_discrete(tensor: Any) -> bool:
    return not (tensor.dtype.is_floating_point or tensor.dtype.is_complex)


def copy_of(tensor: Any) -> HostCopy | None:
    storage = tensor.untyped_storage()
    copy: HostCopy | None = getattr(storage, ATTRIBUTE, None)
    return copy if copy and copy.size == storage.nbytes() else None


def is_exact(tensor: Any) -> bool:
    copy = copy_of(tensor)
    return copy.is_exact if copy else tensor.numel() == 0


def can_keep(tensor: Any) -> bool:
    size = tensor.untyped_storage().nbytes()
    most = (MOST_INTEGERS if is_discrete(tensor) else MOST_FLOATS) * tensor.element_size()
    return bool(size <= most and HostCopy.total_bytes + size <= MOST_BYTES)


def distrust(tensors: Iterable[Any]) -> None:
    """The old values stay, as the likeliest ones."""
    for copy in filter(None, map(copy_of, tensors)):
        copy.is_exact = False


class Values:
    """Keeps the host's copies up to date, and supplies the values that the program reads back."""

    def __init__(self, torch: Any, doubts: Doubts) -> None:
        self.torch = torch
        self.doubts = doubts
        self.last_fills: deque[HostCopy] = deque(maxlen=2)

    @cached_property
    def random_numbers(self) -> Any:
        """They never change, so that a checkpoint's second forward pass repeats its first."""
        torch = self.torch
        generator = torch.Generator("cpu").manual_seed(0)
        return torch.rand(MOST_INTEGERS, generator=generator, dtype=torch.float32, device="cpu")

    def view(self, tensor: Any, copy: HostCopy) -> Any:
        empty = self.torch.empty(0, dtype=tensor.dtype, device="cpu")
        return empty.set_(copy.storage, tensor.storage_offset(), tensor.shape, tensor.stride())

    def on_host(self, tensor: Any) -> Any:
        """Unknown integers are 0 and a lone float is 1. Other floats are random, so that `argmax`
        and `topk` spread their choices."""
        copy = copy_of(tensor) if tensor.is_cuda else None
        if copy or not tensor.is_cuda:
            return self.view(tensor, copy) if copy else tensor
        if is_discrete(tensor) or tensor.numel() == 1:
            value = not is_discrete(tensor)
            return self.torch.full(tensor.shape, value, dtype=tensor.dtype, device="cpu")
        numbers = self.random_numbers[: tensor.numel()].view(tensor.shape)
        return numbers.to(tensor.dtype, copy=True)

    def keep(self, tensor: Any, values: Any, are_exact: bool) -> None:
        """Stores the values of a tensor, which may be a part of its storage."""
        storage, copy = tensor.untyped_storage(), copy_of(tensor)
        if not copy and can_keep(tensor):
            zeros = self.torch.zeros(storage.nbytes(), dtype=self.torch.uint8, device="cpu")
            copy = HostCopy(zeros.untyped_storage())
            setattr(storage, ATTRIBUTE, copy)
        if copy:
            self.view(tensor, copy).copy_(values)
            is_whole = tensor.numel() * tensor.element_size() == copy.size
            copy.is_exact = are_exact and (is_whole or copy.is_exact)

    def distrust_last_fills(self) -> None:
        """An extension's kernel has run, and those often write into a tensor of zeros."""
        while self.last_fills:
            self.last_fills.pop().is_exact = False

    def repeat(self, operation: Operation, arguments: Any, named: Any) -> tuple[Any, list[Any]]:
        """Runs an operation on the CPU, and returns its result and the arguments that it wrote."""
        torch = self.torch

        def moved(thing: Any) -> Any:
            if isinstance(thing, (list, tuple)):
                return [moved(each) for each in thing]
            if isinstance(thing, torch.Generator):
                return None
            return self.on_host(thing) if isinstance(thing, torch.Tensor) else thing

        given, named = moved(arguments), {name: moved(it) for name, it in named.items()}
        # The program's own random numbers on the CPU must not change.
        state = torch.get_rng_state() if operation.is_random else None
        try:
            return operation.overload(*given, **named), operation.written(given, named)
        finally:
            if state is not None:
                torch.set_rng_state(state)

    def compute_first(
        self, operation: Operation, arguments: Any, named: Any, inputs: list[Any]
    ) -> Any:
        """Returns the result of an operation whose shape depends on values, or None if it is too
        large for the CPU. A mask that is unknown is taken to select everything."""
        torch, (first, *_) = self.torch, inputs
        are_exact = all(map(is_exact, inputs))
        if not are_exact:
            self.doubts.add(f"the shape from {operation.short_name} depends on made-up values")
        if operation.short_name == "nonzero" and not copy_of(first):
            return first.new_empty((first.ndim, first.numel()), dtype=torch.int64).t()
        if any(each.numel() > MOST_INTEGERS for each in inputs) or not operation.runs_on_cpu:
            return None

        def uploaded(values: Any) -> Any:
            tensor = torch.empty_like(values, device=first.device)
            self.keep(tensor, values, are_exact)
            return tensor

        result, _ = self.repeat(operation, arguments, named)
        return torch.utils._pytree.tree_map_only(torch.Tensor, uploaded, result)

    def compute(
        self,
        operation: Operation,
        arguments: Any,
        named: Any,
        tensors: list[Any],
        result: Any,
        results: list[Any],
    ) -> Any:
        """Follows an operation that the GPU has run on `tensors`, and returns its true result."""
        torch, name = self.torch, operation.short_name
        written = tensors_in(operation.written(arguments, named), torch)
        outputs = written + [it for it in results if not any(it is each for each in written)]
        unread = written if name in OVERWRITING else tensors_in(named.values(), torch)
        inputs = tensors[len(unread) :] if name in OVERWRITING else tensors
        if name not in OVERWRITING and written:
            inputs = tensors_in(arguments, torch)
        is_read = isinstance(result, (int, float, complex)) or (name == "copy_" and not written)
        if is_read or any(is_discrete(each) and each.numel() for each in outputs):
            is_wanted = all(each.numel() <= MOST_INTEGERS for each in tensors + outputs)
            is_wanted &= not operation.is_random or all(map(is_discrete, outputs))
        else:
            is_wanted = bool(outputs) and all(map(can_keep, outputs)) and all(map(copy_of, inputs))
            is_wanted = is_wanted and not operation.is_random and not is_of_weights(arguments)
        are_exact = (is_read or is_wanted) and all(map(is_exact, inputs))
        if is_read and not are_exact:
            self.doubts.note_read(inputs[0].dtype if name != "equal" else torch.bool)
        assumed = None if are_exact else assumed_answer(name, arguments)
        if assumed is not None:
            for each in results:
                self.keep(each, torch.tensor(assumed, device="cpu"), name != "all")
            return result
        try:
            if is_wanted and operation.runs_on_cpu:
                found, changed = self.repeat(operation, arguments, named)
                if is_read:
                    return found if name != "copy_" else result
                self.store(written + results, (changed, found), are_exact, operation)
                return result
        except (RuntimeError, IndexError, ValueError, TypeError):
            # Made-up values can be out of range, and the CPU lacks kernels for some types.
            pass
        distrust(outputs)
        return result

    def store(self, outputs: list[Any], found: Any, are_exact: bool, operation: Operation) -> None:
        leaves = self.torch.utils._pytree.tree_leaves(found)
        for tensor, values in zip(outputs, filter(self.torch.is_tensor, leaves)):
            self.keep(tensor, values, are_exact and not operation.is_random)
        if operation.short_name in FILLS:
            self.last_fills.extend(filter(None, map(copy_of, outputs)))


def assumed_answer(name: str, arguments: Any) -> bool | None:
    """Every value is taken to be finite, and a test of `all` that cannot be computed to pass.
    PyTorch builds `isfinite` and `isinf` from comparisons of x with itself and with infinity."""
    if name in ("eq", "ne"):
        left, right = arguments
        if left is right or (isinstance(right, float) and math.isinf(right)):
            return (name == "eq") == (left is right)
    if name == "all" and not copy_of(arguments[0]):
        return True
    return False if name in NOT_FINITE_TESTS else None


def is_of_weights(arguments: Any) -> bool:
    """Following a model's weights would train it on the CPU."""
    return any(getattr(each, "requires_grad", False) for each in arguments)
