"""PyTorch's part of a look: parameters, gradients, optimizer state, graphs and garbage."""

from __future__ import annotations

from typing import Any

from . import heap
from .link import Link
from .look import Sightings, add_variables

# Finding garbage takes about a second, which less than this is not worth.
NOTABLE_BYTES = 16 << 20
SAVED = "_raw_saved_"


class TensorLook:
    def __init__(self, torch: Any, sightings: Sightings) -> None:
        self.torch = torch
        self.sightings = sightings
        # By id. The nodes are kept so that their ids are not used again.
        self.nodes: dict[int, object] = {}
        self.saved_names: dict[type, list[str]] = {}

    def address_of(self, tensor: Any) -> int:
        """Of its storage. It is 0 where asking would run the program's code, or copy the data."""
        torch = self.torch
        kind = type(tensor)
        if not issubclass(kind, torch.Tensor):
            return 0
        if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return 0
        try:
            is_lazy_copy = hasattr(torch._C, "_is_cow_tensor") and torch._C._is_cow_tensor(tensor)
            if not tensor.is_cuda or is_lazy_copy or tensor.numel() == 0:
                return 0
            return int(tensor.data_ptr() - tensor.storage_offset() * tensor.element_size())
        except RuntimeError:
            # It is sparse, or a transform's wrapper without storage.
            return 0

    def add(self, tensor: Any, **facts: str) -> None:
        address = self.address_of(tensor)
        if address and not tensor.is_nested:
            self.sightings.add(address, tensor, tensor.numel() * tensor.element_size(), **facts)

    def add_module(self, module: Any, path: str, seen: set[int]) -> None:
        """As `named_parameters` would, but a subclass can override that."""
        seen.add(id(module))
        state = vars(module)
        owner = path or type(module).__name__
        prefix = path + "." if path else ""
        for name, weight in list(state.get("_parameters", {}).items()):
            if self.address_of(weight):
                self.add(weight, name=prefix + name, module=owner, role="parameter")
                gradient = weight.grad if weight.is_leaf else None
                self.add(gradient, name=f"{prefix}{name}.grad", module=owner, role="gradient")
        for name, buffer in list(state.get("_buffers", {}).items()):
            self.add(buffer, name=prefix + name, module=owner)
        for name, child in list(state.get("_modules", {}).items()):
            if child is not None and id(child) not in seen:
                self.add_module(child, prefix + name, seen)

    def add_models(self, modules: list[Any]) -> None:
        parts = {id(part) for each in modules for part in vars(each).get("_modules", {}).values()}
        seen: set[int] = set()
        for module in modules:
            if id(module) not in parts:
                self.add_module(module, "", seen)

    def add_optimizers(self, optimizers: list[Any]) -> None:
        states = [pair for each in optimizers for pair in vars(each).get("state", {}).items()]
        for weight, state in states:
            known = self.sightings.by_address.get(self.address_of(weight), {})
            for key, value in list(state.items()) if isinstance(state, dict) else ():
                name = f"{key} of {known['name']}" if "name" in known else str(key)
                self.add(value, name=name, module=known.get("module", ""), role="optimizer")

    def saved_by(self, node: Any) -> list[Any]:
        """The raw form runs no unpacking hook, which under checkpointing would compute again."""
        kind = type(node)
        if kind not in self.saved_names:
            self.saved_names[kind] = [name for name in dir(kind) if name.startswith(SAVED)]
        tensors = []
        for name in self.saved_names[kind]:
            try:
                saved = getattr(node, name)
            except RuntimeError:
                # A backward pass has freed it.
                continue
            for each in saved if isinstance(saved, tuple) else (saved,):
                tensors.append(getattr(each, "data", None))
        return tensors

    def add_graph(self, tensor: Any, **facts: str) -> None:
        # A view's `grad_fn` is made anew if its base has changed, so the base's is taken.
        base = tensor if tensor._base is None else tensor._base
        waiting = [base.grad_fn]
        while waiting:
            node = waiting.pop()
            if node is None or id(node) in self.nodes:
                continue
            self.nodes[id(node)] = node
            for saved in self.saved_by(node):
                self.add(saved, **facts)
            waiting.extend(earlier for earlier, _ in node.next_functions)

    def add_variable(self, tensor: Any, **facts: str) -> None:
        self.add(tensor, **facts)
        if self.address_of(tensor):
            holder = facts.get("held") or f"`{facts['name']}`"
            self.add_graph(tensor, held=f"the autograd graph of {holder}")

    def has_notable_strays(self, objects: list[object]) -> bool:
        strays: list[Any] = [each for each in self.tensors_in(objects) if self.is_unseen(each)]
        has_graph = any(each.requires_grad and not each.is_leaf for each in strays)
        return has_graph or sum(t.numel() * t.element_size() for t in strays) >= NOTABLE_BYTES

    def is_unseen(self, tensor: Any) -> bool:
        address = self.address_of(tensor)
        return address != 0 and address not in self.sightings.by_address

    def tensors_in(self, objects: list[object]) -> list[Any]:
        return instances(objects, self.torch.Tensor)

    def add_strays(self, objects: list[object]) -> None:
        """Tensors that no variable leads to. Garbage comes last, since it may share its buffer."""
        garbage = heap.garbage_among(objects) if self.has_notable_strays(objects) else {}
        holders = heap.holders_in(garbage)
        for tensor in sorted(self.tensors_in(objects), key=lambda each: id(each) in garbage):
            if not self.address_of(tensor):
                continue
            cycle = heap.describe_cycle(id(tensor), holders) if id(tensor) in garbage else ""
            self.add(tensor, garbage=cycle)
            if cycle:
                self.add_graph(tensor, garbage=cycle)
            else:
                self.add_graph(tensor, held="an autograd graph")


def instances(objects: list[object], base: type) -> list[Any]:
    """`isinstance` would ask each object for its `__class__`, and a proxy may act on that."""
    return [each for each in objects if issubclass(type(each), base)]


def fill(torch: Any, link: Link, sightings: Sightings) -> None:
    if not torch.cuda.is_initialized() or torch.cuda._is_in_bad_fork():
        return
    objects = heap.tracked_objects()
    look = TensorLook(torch, sightings)
    with torch._C.DisableTorchFunction():
        look.add_models(instances(objects, torch.nn.Module))
        look.add_optimizers(instances(objects, torch.optim.Optimizer))
        add_variables(link, torch.Tensor, look.add_variable)
        look.add_strays(objects)
