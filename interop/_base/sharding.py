"""How a tensor is spread over a mesh of devices, in no framework's terms."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Box = tuple[tuple[int, int], ...]  # a start and a stop for each dimension


@dataclass(frozen=True, kw_only=True)
class Sharding:
    """Describes a mesh, and which of its axes split each dimension. A position indexes the mesh in C order.

    An axis that splits nothing holds replicas. Each split makes equal parts, rounded up, so the last ones can
    be short or empty.

    Attributes:
        backend: The name of the backend whose mesh it is.
        mesh: The size of each axis.
        names: The name of each axis. It is empty if they have none.
        processes: The process that owns each position.
        process: This process.
        devices: The devices of this process's positions, in order.
        splits: For each dimension, the axes that split it, outermost first. None describes a mesh alone.
        partial: The axes along which the shards are terms that have yet to be reduced.
        needs_equal_shards: Whether the framework refuses uneven shards.
        unordered: The axes along which the framework's collectives take the processes in another order.
        native: The framework's own object, for the backend's use.
    """

    __module__ = "interop.backend"
    backend: str
    mesh: tuple[int, ...]
    names: tuple[str, ...]
    processes: tuple[int, ...]
    process: int
    devices: tuple[str, ...]
    splits: tuple[tuple[int, ...], ...] | None = None
    partial: tuple[int, ...] = ()
    needs_equal_shards: bool = False
    unordered: tuple[int, ...] = field(default=(), compare=False, repr=False)
    native: Any = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        while self.splits and not self.splits[-1]:
            object.__setattr__(self, "splits", self.splits[:-1])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"native": None}  # it belongs to this process

    def __str__(self) -> str:
        names = self.names or [f"axis {axis}" for axis in range(len(self.mesh))]
        clauses = [
            f"dimension {dimension} split by {' and '.join(names[axis] for axis in axes)}"
            for dimension, axes in enumerate(self.splits or ())
            if axes
        ] + [f"partial over {names[axis]}" for axis in self.partial]
        mesh = ", ".join(f"{name}={size}" for name, size in zip(names, self.mesh, strict=True))
        return f"mesh ({mesh})" + ("" if self.splits is None else f", {', '.join(clauses) or 'replicated'}")

    @property
    def local(self) -> list[int]:
        """These are the positions that this process owns."""
        return [position for position, owner in enumerate(self.processes) if owner == self.process]

    def parts(self, dimension: int) -> int:
        """Returns the number of parts that `dimension` is split into."""
        axes = self.splits[dimension] if self.splits and dimension < len(self.splits) else ()
        return math.prod(self.mesh[axis] for axis in axes)

    def box(self, position: int, shape: tuple[int, ...]) -> Box:
        """Returns the start and stop, in each dimension, of what `position` holds of a tensor of `shape`."""
        coordinates, box = np.unravel_index(position, self.mesh), [(0, extent) for extent in shape]
        for dimension, axes in enumerate(self.splits or ()):
            start, stop = box[dimension]
            for axis in axes:
                step = -((start - stop) // self.mesh[axis])
                start = min(start + step * int(coordinates[axis]), stop)
                stop = min(start + step, stop)
            box[dimension] = start, stop
        return tuple(box)


def whole_box(shape: tuple[int, ...]) -> Box:
    return tuple((0, extent) for extent in shape)


def extents(box: Box) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in box)


def overlap(box: Box, other: Box) -> Box:
    starts = [max(a[0], b[0]) for a, b in zip(box, other, strict=True)]
    return tuple((start, max(start, min(a[1], b[1]))) for start, a, b in zip(starts, box, other, strict=True))


def within(box: Box, outer: Box) -> Box:
    """`box`, measured from the corner of `outer`."""
    return tuple(
        (start - corner, stop - corner) for (start, stop), (corner, _) in zip(box, outer, strict=True)
    )


def covers(boxes: set[Box], box: Box) -> bool:
    """`boxes` do not overlap."""
    return box in boxes or sum(math.prod(extents(overlap(box, other))) for other in boxes) == math.prod(
        extents(box)
    )
