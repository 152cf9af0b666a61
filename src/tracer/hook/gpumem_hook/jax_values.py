"""Lists the values of the function that JAX is compiling.

XLA autotunes kernels as it compiles, on buffers of the real size. If that fails there is no
executable yet, and so no plan: the function's own jaxpr is all that can name the buffer.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from typing import Any

from .frames import program_frames

# The supervisor picks those whose size matches the failed request.
MOST_VALUES = 500
MOST_FRAMES = 8
# These functions of JAX run a jaxpr for the first time, and hand it to XLA.
FIRST_CALL = "_pjit_call_impl_python"
COMPILING = "backend_compile"


def is_compiling() -> bool:
    return any(frame.f_code.co_name.startswith(COMPILING) for frame in program_frames())


def jaxpr_being_compiled() -> Any:
    """These frames are about to be unwound, so a copy of their locals keeps nothing alive."""
    for frame in program_frames():
        if frame.f_code.co_name == FIRST_CALL:
            return frame.f_locals.get("jaxpr")
    return None


def equations(jaxpr: Any, callers: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """Yields each equation that does work itself, followed by those that it lies inside."""
    for equation in jaxpr.eqns:
        inner: list[Any] = []
        for value in equation.params.values():
            parts = value if isinstance(value, tuple) else (value,)
            inner.extend(part for part in parts if hasattr(part, "eqns"))
        # A scan stacks its steps' results, so its own are larger than any inside it.
        if not inner or equation.primitive.name == "scan":
            yield (equation, *callers)
        for each in inner:
            yield from equations(each, (equation, *callers))


def stack_of(nested: tuple[Any, ...], jax_folder: str) -> list[tuple[str, str, int]]:
    tracebacks = [each.source_info.traceback for each in nested]
    frames = [frame for traceback in tracebacks if traceback for frame in traceback.frames]
    outside = [frame for frame in frames if not frame.file_name.startswith(jax_folder)]
    return [(each.function_name, each.file_name, each.line_num) for each in outside[:MOST_FRAMES]]


def largest_values(jax: Any) -> list[dict[str, Any]]:
    jaxpr = jaxpr_being_compiled() if is_compiling() else None
    if jaxpr is None:
        return []
    sized = []
    for nested in equations(jaxpr):
        for result in nested[0].outvars:
            # A token has no shape.
            if hasattr(result.aval, "shape"):
                size = math.prod(result.aval.shape) * result.aval.dtype.itemsize
                sized.append((size, result.aval, nested))
    sized.sort(key=lambda value: -value[0])
    folder = os.path.dirname(jax.__file__) + os.sep
    return [
        {
            "size": size,
            "shape": list(value.shape),
            "dtype": str(value.dtype),
            "operation": nested[0].primitive.name,
            "stack": stack_of(nested, folder),
        }
        for size, value, nested in sized[:MOST_VALUES]
    ]
