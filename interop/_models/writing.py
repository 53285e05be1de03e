"""Writes a model's weights, and can put every one of them back."""

import bisect
import itertools
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from interop._base.aliases import Array, Tensor
from interop._base.dtypes import FLOATING_DTYPES
from interop._base.errors import InteropValueError
from interop._convert import as_own, copied, export_dense
from interop._core import Buffer, allocate, to
from interop._models.model import Model, Piece, Weight


def _host_memory(weight: Weight) -> Buffer | None:
    buffer = None if weight.spec.sharding else export_dense(weight.hooks.read(weight.stored)).buffer
    return buffer if buffer is not None and buffer.device == "cpu" else None


def _assign(place: Array, values: Array) -> None:
    """By the tiled kernel wherever `place` is one block, since NumPy is ten times as slow to transpose."""
    order = np.argsort([-stride for stride in place.strides], kind="stable")
    block = place.transpose(order)
    if block.flags.c_contiguous:
        copied(Buffer.from_numpy(values.transpose(order)), into=Buffer.from_numpy(block))
    else:
        place[...] = values


def _cast(values: Array, weight: Weight) -> Array:
    cast: Array = to(values, "numpy", dtype=weight.spec.dtype)
    if weight.spec.dtype not in FLOATING_DTYPES or not values.size:
        return cast
    with np.errstate(invalid="ignore"):
        if np.isfinite(to(np.array([values.min(), values.max()]), "numpy", dtype=weight.spec.dtype)).all():
            return cast
    overflowed = np.isfinite(values) & ~np.isfinite(cast)
    if not overflowed.any():
        return cast
    if weight.is_buffer and not weight.units:  # a mask's fill, which the target has in its own dtype
        return np.where(overflowed, weight.values().reshape(cast.shape), cast)
    raise InteropValueError(
        f"The target's {weight.path} is {weight.spec.dtype}, and the source's values are too large for that.",
        "Give the target a wider dtype.",
    )


class Writer:
    """It keeps each weight's old values from before the first write to it."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._kept: dict[Weight, Callable[[], object]] = {}  # what puts each back

    def _own_memory(self, weight: Weight) -> Array | None:
        """Where it can be written in place."""
        buffer = _host_memory(weight) if self.model.is_mutable else None
        if buffer is None or buffer.readonly:
            return None
        values = buffer.to_numpy()
        return values if values.flags.c_contiguous else None

    def keep(self, weight: Weight) -> None:
        if weight in self._kept:
            return
        old = weight.hooks.read(weight.stored)
        if (memory := self._own_memory(weight)) is not None:
            self._kept[weight] = partial(self._put_back, weight, copied(Buffer.from_numpy(memory)).to_numpy())
        else:
            old = to(old, weight.hooks.backend, copy=True) if self.model.is_mutable else old
            self._kept[weight] = partial(weight.hooks.write, weight.stored, old)

    def _put_back(self, weight: Weight, old: Array) -> None:
        if (memory := self._own_memory(weight)) is not None and memory.shape == old.shape:
            _assign(memory, old)

    def write(self, weight: Weight, pieces: list[tuple[Piece, Array]]) -> None:
        self.keep(weight)
        memory = place = self._own_memory(weight)
        if place is None:
            place = allocate(weight.spec.shape, weight.spec.dtype).to_numpy()
            if sum(piece.size for piece, _ in pieces) < place.size:
                _assign(place, weight.values())
        for piece, values in pieces:
            if values.dtype != place.dtype:
                values = _cast(values, weight)
            _assign(piece.view(place), values)
        if memory is None:
            weight.hooks.write(weight.stored, to(as_own(place), weight.hooks.read(weight.stored)))

    def part_from(self, source: Model) -> None:
        """Gives new memory to the weights that share theirs with the source."""
        own = {id(weight.stored): weight for weight in source.weights}
        shares = _overlap_test(source.weights) if self.model.is_mutable else lambda weight: False
        for weight in self.model.weights:
            if id(weight.stored) in own:
                raise _shared(weight)
            if shares(weight):
                old: Tensor = weight.hooks.read(weight.stored)
                if not weight.hooks.move(weight.stored, to(old, weight.hooks.backend, copy=True)):
                    raise _shared(weight)
                self._kept[weight] = partial(weight.hooks.move, weight.stored, old)

    def undo(self) -> None:
        while self._kept:
            self._kept.popitem()[1]()  # the latest first, in case two weights overlap

    def commit(self) -> None:
        for weight in self._kept:
            weight.hooks.mark_written(weight.stored)
        self._kept.clear()


def _span(weight: Weight) -> tuple[int, int] | None:
    buffer = _host_memory(weight) if weight.spec.device == "cpu" and weight.spec.layout == "dense" else None
    return (buffer.address, buffer.end_address) if buffer is not None and buffer.nbytes else None


def _overlap_test(weights: Iterable[Weight]) -> Callable[[Weight], bool]:
    spans = sorted(filter(None, map(_span, weights)))
    reach = list(itertools.accumulate((end for _, end in spans), max))

    def overlaps(weight: Weight) -> bool:
        start, end = _span(weight) or (0, 0)
        count = bisect.bisect_left(spans, (end,))  # of those that start before its end
        return count > 0 and reach[count - 1] > start

    return overlaps


def _shared(weight: Weight) -> InteropValueError:
    return InteropValueError(
        f"The target's {weight.path} is also a weight of the source, which must not change.",
        "Build the target with layers of its own.",
    )
