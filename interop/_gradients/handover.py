"""Moves tensors across the boundary so that neither side can change what the other holds."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from interop._base.aliases import Array, Tensor, Tree
from interop._base.devices import GPU_KINDS
from interop._base.errors import InteropBufferError, InteropTypeError, type_name
from interop._convert import (
    Narrowing,
    Placement,
    describe,
    export_copy,
    host_array,
    narrowing_of,
    warn_of_leftovers,
)
from interop._core import Buffer, LoadedBackend, to
from interop._protocol.gradients import Gradients, Pullback, Vjp, vjp_of
from interop._protocol.registry import backend_named, backend_of, backend_of_type
from interop._trees.hidden import REGISTER, hidden_tensors
from interop._trees.walk import paths_to

Place = str | Placement | None  # None where there is only one device
Form = tuple[str, Place]  # with a dtype
_CHEAP_TO_COPY = 1 << 16  # bytes, which are copied sooner than their other users are counted
_dtype_names: dict[tuple[LoadedBackend, Any], str] = {}


class Side:
    """A backend as the caller or the callee."""

    def __init__(self, loaded: LoadedBackend) -> None:
        self.loaded, self.name, self.adapter = loaded, loaded.name, loaded.adapter
        self.gradients: Gradients | None = loaded.adapter.gradients()
        self.dense_types = self.gradients.dense_types if self.gradients else ()
        memory = loaded.capabilities.memory
        self.immutable, self.ignores_read_only = memory == "immutable", memory == "writable"
        firsts = ("cpu:1", *(f"{kind}:0" for kind in GPU_KINDS))
        # A framework can hide its first GPU. The current one is asked for last, as that may start it.
        others = chain(firsts, map(loaded.adapter.current_device, GPU_KINDS))
        self._has_one_device = not any(map(loaded.adapter.has_device, others))

    @cached_property
    def vjp(self) -> Vjp:
        """One that does not differentiate only runs the function."""
        return vjp_of(self.gradients) if self.gradients else lambda fn, inputs: (fn(inputs), None)

    def narrowing_of(self, dtype: str) -> Narrowing | None:
        return narrowing_of(dtype, self.loaded)

    def dtype_of(self, x: Tensor) -> str:
        key = self.loaded, getattr(x, "dtype", None)
        name = _dtype_names.get(key)
        if name is None:
            name = describe(x, self.loaded).dtype
            if key[1] is not None:
                _dtype_names[key] = name
        return name

    def device_of(self, x: Tensor) -> str | None:
        """None where no device need be asked for."""
        device = None if self._has_one_device else self.adapter.device_of(x)
        return None if device == "cpu" and not self.adapter.is_committed(x) else device

    def placement_of(self, x: Tensor) -> Placement | None:
        """For what has to meet `x`, if that is sharded."""
        sharding = self.adapter.sharding_of(x)
        return Placement.beside(sharding, len(x.shape)) if sharding else None

    def form_of(self, x: Tensor) -> Form:
        return self.dtype_of(x), self.placement_of(x) or self.device_of(x)

    def cast_to(self, dtype: str, x: Any) -> str | None:
        """No dtype where none is needed, as that is the quicker conversion."""
        return None if self.dtype_of(x) == dtype else dtype

    def densified(self, x: Tensor) -> Tensor:
        """The gradient of a look-up is sparse."""
        return x if self.is_dense(x) else to(x, self.name, layout="dense")

    def values_of(self, x: Tensor) -> Array:
        """In host memory, to be read only."""
        return host_array(self.densified(x))

    def is_dense(self, x: Tensor) -> bool:
        if self.adapter.is_plain(x) or isinstance(x, self.dense_types):
            return True
        layout = describe(x, self.loaded).layout
        if layout == "ragged":
            raise ragged_error()
        return layout == "dense"

    def take(
        self, x: Tensor, dtype: str | None = None, device: Place = None, *, copy: bool = False
    ) -> Tensor:
        """`x` for the callee. A framework that could write to it gets a copy."""
        return to(x, self.name, dtype=dtype, device=device, copy=copy or not self.immutable or None)

    def filled_like(self, x: Tensor, value: float) -> Tensor:
        return self.take(np.full(tuple(x.shape), value, np.float32), *self.form_of(x), copy=True)


def ragged_error() -> InteropTypeError:
    return InteropTypeError(
        "A ragged tensor cannot pass into or out of a wrapped function.",
        "Pass its values and its offsets as two tensors, or pad it first.",
    )


def is_inexact(dtype: str) -> bool:
    return "float" in dtype or "complex" in dtype


_sides: dict[LoadedBackend, Side] = {}


def side_of(loaded: LoadedBackend) -> Side:
    return _sides.get(loaded) or _sides.setdefault(loaded, Side(loaded))


def host_side() -> Side:
    return side_of(backend_named("numpy"))


def place_of_results(inputs: Sequence[Tensor], caller: Side, callee: Side) -> Place:
    for x in inputs:
        if placement := caller.placement_of(x):
            return placement
    # A callee that lacks the caller's device has worked on the host.
    device = caller.device_of(inputs[0]) if inputs else None
    return None if device is None or callee.adapter.has_device(device) else device


def _references(items: list[Any], index: int) -> int:
    return sys.getrefcount(items[index])


_ONLY_IN_LIST = _references([object()], 0)


def _memory_of(x: Tensor) -> Buffer | None:
    """None if its values are not in memory as they are, as with a lazy conjugate."""
    try:
        return export_copy(x)[1]
    except InteropBufferError:
        return None


def give_back(
    tensors: list[Tensor],
    index: int,
    callee: Side,
    caller: Side,
    pullback: Pullback | None,
    dtype: str | None,
    device: Place,
) -> Tensor:
    """One of the callee's outputs or gradients for the caller.

    It may be a weight, a constant or a value saved for the backward pass. So if either side can write, it
    is shared only when nothing else uses its memory.
    """
    alone = _references(tensors, index) <= _ONLY_IN_LIST
    x = tensors[index]
    if callee.immutable and not caller.ignores_read_only:
        return to(x, caller.name, dtype=dtype, device=device)
    is_cheap = (
        caller.name == "numpy" and type(size := getattr(x, "nbytes", None)) is int and size <= _CHEAP_TO_COPY
    )
    if is_cheap or not (alone and callee.gradients and callee.gradients.owns(x, pullback)):
        return to(x, caller.name, dtype=dtype, device=device, copy=True)
    if callee.adapter.device_of(x) == "cpu" and (memory := _memory_of(x)) is not None:
        return to(memory, caller.name, dtype=dtype, device=device)
    if not caller.loaded.capabilities.reuses_device_imports:
        with suppress(InteropBufferError):  # it needs a copy for another reason
            return to(x, caller.name, dtype=dtype, device=device, copy=False)
    return to(x, caller.name, dtype=dtype, device=device)


def check_hidden(
    tree: Tree, leaves: list[Any], destination: Side, root: str, *, recording: bool = True
) -> None:
    """The `leaves` of `tree` that cross unconverted must not take a gradient or a tracer with them."""
    for leaf in leaves:
        for x in hidden_tensors(leaf):
            source = None if backend_of(x) == destination.name else backend_of_type(type(x))
            gradients = side_of(source).gradients if source and recording else None
            if source and gradients and gradients.tracks(x):
                ((path, _),) = paths_to(tree, {id(leaf)})
                raise InteropTypeError(
                    f"{root}{path} is a {type_name(leaf)}, which is not converted, and it holds a "
                    f"{source.name} tensor that is traced or needs a gradient.",
                    REGISTER,
                )
    warn_of_leftovers(tree, leaves, destination.name, root)
