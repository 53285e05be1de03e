"""Moves tensors across the boundary so that neither side can change what the other holds."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from interop._base.aliases import Tensor
from interop._base.devices import GPU_KINDS
from interop._base.errors import InteropBufferError
from interop._convert.sharded.placement import Placement
from interop._convert.sources import describe
from interop._core import Buffer, LoadedBackend, to
from interop._protocol.gradients import Gradients, Pullback
from interop._protocol.registry import backend_named

Place = str | Placement | None  # None where there is only one device
Form = tuple[str, Place]  # with a dtype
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
        sharding = self.adapter.sharding_of(x) if self.loaded.shards else None
        return Placement.beside(sharding, len(x.shape)) if sharding else None

    def form_of(self, x: Tensor) -> Form:
        return self.dtype_of(x), self.placement_of(x) or self.device_of(x)

    def cast_to(self, dtype: str, x: Any) -> str | None:
        """No dtype where none is needed, as that is the quicker conversion."""
        return None if self.dtype_of(x) == dtype else dtype

    def densified(self, x: Tensor) -> Tensor:
        """The gradient of a look-up is sparse."""
        return x if self.is_dense(x) else to(x, self.name, layout="dense")

    def is_dense(self, x: Tensor) -> bool:
        return (
            self.adapter.is_plain(x)
            or isinstance(x, self.dense_types)
            or describe(x, self.loaded).layout == "dense"
        )

    def take(
        self, x: Tensor, dtype: str | None = None, device: Place = None, *, copy: bool = False
    ) -> Tensor:
        """`x` for the callee. A framework that could write to it gets a copy."""
        return to(x, self.name, dtype=dtype, device=device, copy=copy or not self.immutable or None)


def is_inexact(dtype: str) -> bool:
    return "float" in dtype or "complex" in dtype


_sides: dict[LoadedBackend, Side] = {}


def side_of(loaded: LoadedBackend) -> Side:
    return _sides.get(loaded) or _sides.setdefault(loaded, Side(loaded))


def host_side() -> Side:
    return side_of(backend_named("numpy"))


def place_of_results(inputs: Sequence[Tensor], caller: Side, callee: Side) -> Place:
    for x in inputs if caller.loaded.shards else ():
        if placement := caller.placement_of(x):
            return placement
    # A callee that lacks the caller's device has worked on the host.
    device = caller.device_of(inputs[0]) if inputs else None
    return None if device is None or callee.adapter.has_device(device) else device


def _references(items: list[Any], index: int) -> int:
    return sys.getrefcount(items[index])


_ONLY_IN_LIST = _references([object()], 0)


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
    if not (alone and callee.gradients and callee.gradients.owns(x, pullback)):
        return to(x, caller.name, dtype=dtype, device=device, copy=True)
    if callee.adapter.device_of(x) == "cpu" and isinstance(memory := callee.loaded.export(x), Buffer):
        return to(memory._as_own(), caller.name, dtype=dtype, device=device)
    if not caller.loaded.capabilities.reuses_device_imports:
        with suppress(InteropBufferError):  # it needs a copy for another reason
            return to(x, caller.name, dtype=dtype, device=device, copy=False)
    return to(x, caller.name, dtype=dtype, device=device)
