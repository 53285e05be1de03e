"""Decides how a result is sharded, and whether each process already has the data for its part."""

import functools
from collections import defaultdict
from dataclasses import dataclass, replace

from interop._base.errors import InteropError, InteropValueError
from interop._base.sharding import Box, Sharding, covers, whole_box
from interop._convert.sharded_source import local_boxes
from interop._core import LoadedBackend
from interop._protocol.forms import Sharded


@dataclass(frozen=True)
class Placement:
    """A sharding that a call asks for.

    One that comes from an example is exact only for a tensor of the example's `shape`, since the others
    merely have to meet it in a computation.
    """

    sharding: Sharding
    is_example: bool = False
    shape: tuple[int, ...] | None = None
    rank: int | None = None  # the example's

    @classmethod
    def beside(cls, sharding: Sharding, rank: int | None = None) -> "Placement":
        return cls(sharding, True, None, rank)


def for_target(placement: Placement, target: LoadedBackend) -> Placement:
    sharding = placement.sharding
    if sharding.backend == target.name and sharding.native is not None:
        return placement
    return replace(placement, sharding=target.adapter.adopt_sharding(sharding))


def adopted(source: Sharded, target: LoadedBackend) -> Sharding | None:
    """The target's form of the source's sharding, or None if the tensor is to be made whole."""
    try:
        return for_target(Placement(source.sharding), target).sharding
    except InteropError as error:
        if covers(local_boxes(source), whole_box(source.shape)):
            return None
        problem = f"It is sharded, and other processes hold parts of it. {error.args[0]}"
        remedy = f"{error.remedy} Or gather it first, on every process, with {source.gather_call}."
        raise InteropValueError(problem, remedy) from error


def _is_exact(placement: Placement, shape: tuple[int, ...]) -> bool:
    return placement.sharding.splits is not None and (not placement.is_example or placement.shape == shape)


def is_met(placement: Placement, shape: tuple[int, ...], held: Sharding) -> bool:
    """Whether a tensor of the same backend is already placed so."""
    wanted = placement.sharding
    if not _is_exact(placement, shape):
        wanted = replace(wanted, splits=held.splits, partial=held.partial)
    return wanted == held and (wanted.native == held.native or not _is_exact(placement, shape))


def resolve(placement: Placement, shape: tuple[int, ...], source: Sharded | None) -> Sharding:
    wanted = placement.sharding
    if _is_exact(placement, shape):
        if wanted.partial and not placement.is_example:
            raise InteropValueError("A result cannot be made of partial sums.", "Ask for a reduced sharding.")
        result = replace(wanted, partial=()) if wanted.partial else wanted
    elif source and source.sharding.splits and _is_same_mesh(source.sharding, wanted):
        result = replace(wanted, splits=_renumbered(source.sharding, wanted), partial=())
    elif source and source.sharding.splits and not (placement.is_example and _is_local(source.sharding)):
        raise _disagreement(
            source, f"It is on the {_shown(source.sharding)}, and the target is the {_shown(wanted)}."
        )
    else:
        splits = wanted.splits if wanted.splits and placement.rank == len(shape) else ()
        kept = [axes if shape[at] % wanted.parts(at) == 0 else () for at, axes in enumerate(splits)]
        result = replace(wanted, splits=tuple(kept), partial=())
    _require_fit(result, shape, source)
    if source and source.sharding.splits:
        _require_data_in_place(source, result)
    if not (source and source.sharding == result):  # or else each process only keeps its part
        for sharding in (result, source.sharding) if source else (result,):
            _require_one_order(sharding)
    return result


def _require_one_order(sharding: Sharding) -> None:
    if any(axis in sharding.unordered for axes in sharding.splits or () for axis in axes):
        raise InteropValueError(
            f"The {_shown(sharding)} does not list its processes in rising order. {sharding.backend} places "
            "shards by the mesh and gathers them by rank, so it is not clear which process has which part.",
            "Make the mesh with its ranks in rising order along each axis.",
        )


def _is_local(sharding: Sharding) -> bool:
    return len(sharding.devices) == len(sharding.processes)


def _axis_order(source: Sharding, wanted: Sharding) -> list[int]:
    """The wanted mesh's number for each of the source's axes."""
    if source.names and sorted(source.names) == sorted(wanted.names):
        return [wanted.names.index(name) for name in source.names]
    return list(range(len(wanted.mesh)))


def _is_same_mesh(source: Sharding, wanted: Sharding) -> bool:
    return source.mesh == tuple(wanted.mesh[axis] for axis in _axis_order(source, wanted))


def _renumbered(source: Sharding, wanted: Sharding) -> tuple[tuple[int, ...], ...]:
    order = _axis_order(source, wanted)
    return tuple(tuple(order[axis] for axis in axes) for axes in source.splits or ())


def _shown(sharding: Sharding) -> str:
    owners = ", ".join(map(str, sharding.processes[:16])) + ", …" * (len(sharding.processes) > 16)
    return f"{sharding.backend} {sharding} (processes {owners})"


def _disagreement(source: Sharded, problem: str) -> InteropValueError:
    return InteropValueError(
        f"The meshes or placements disagree, so data would have to move between processes. {problem}",
        f"Give both the same mesh and order of processes, or first call {source.reshard_call} on every "
        "process.",
    )


def _require_fit(sharding: Sharding, shape: tuple[int, ...], source: Sharded | None) -> None:
    if len(sharding.splits or ()) > len(shape):
        raise InteropValueError(
            f"A tensor of shape {shape} has too few dimensions for the {sharding}.",
            "Pass a sharding that fits.",
        )
    for dimension, extent in enumerate(shape if sharding.needs_equal_shards else ()):
        if extent % (parts := sharding.parts(dimension)):
            raise InteropValueError(
                f"{sharding.backend} cannot hold uneven shards, and dimension {dimension} has {extent} "
                f"elements for {parts} parts.",
                f"Pad it to a multiple of {parts}, or replicate that dimension"
                + (f" with {source.reshard_call} or {source.gather_call}." if source else "."),
            )


def _require_data_in_place(source: Sharded, wanted: Sharding) -> None:
    """Judged for all processes, so that they all convert or all raise."""
    held = source.sharding
    if _is_local(wanted):
        boxes = local_boxes(source)
        if all(covers(boxes, wanted.box(position, source.shape)) for position in wanted.local):
            return
    elif held.process != wanted.process:
        raise InteropValueError(
            f"The ranks disagree: this is process {held.process} to {held.backend}, and {wanted.process} to "
            f"{wanted.backend}.",
            "Give every process the same number in both, as jax.distributed.initialize(process_id=rank) "
            "does.",
        )
    elif _all_have_their_data(replace(held, native=None), replace(wanted, native=None), source.shape):
        return
    raise _disagreement(source, f"It is on the {_shown(held)}, and the target is the {_shown(wanted)}.")


@functools.lru_cache(256)
def _all_have_their_data(held: Sharding, wanted: Sharding, shape: tuple[int, ...]) -> bool:
    boxes: dict[int, set[Box]] = defaultdict(set)
    for position, owner in enumerate(held.processes):
        boxes[owner].add(held.box(position, shape))
    return all(
        covers(boxes[owner], wanted.box(position, shape)) for position, owner in enumerate(wanted.processes)
    )
