"""Reads the local shards of a sharded tensor, and joins parts of them."""

from collections.abc import Callable, Iterable

from interop._base.aliases import Tensor
from interop._base.dtypes import bits_of
from interop._base.errors import InteropValueError
from interop._base.sharding import Box, extents, overlap, within
from interop._convert.buffers import as_written
from interop._core import Buffer, allocate
from interop._protocol.forms import Sharded


def local_boxes(sharded: Sharded) -> set[Box]:
    return {sharded.sharding.box(position, sharded.shape) for position in sharded.sharding.local}


def absent_error(sharded: Sharded) -> InteropValueError:
    return InteropValueError(
        "It is sharded, and other processes hold parts of it. interop never communicates.",
        f"Gather it first, on every process, with {sharded.gather_call}.",
    )


def shards_of(sharded: Sharded) -> dict[Box, list[Tensor]]:
    """The replicas of each part that this process holds."""
    sharding, found = sharded.sharding, dict[Box, list[Tensor]]()
    if sharding.partial:
        raise InteropValueError(
            f"Its shards are partial sums ({sharding}), and adding them up takes a collective.",
            f"Reduce it first, on every process, with {sharded.reshard_call} or {sharded.gather_call}.",
        )
    for position, shard in zip(sharding.local, sharded.shards, strict=True):
        box = sharding.box(position, sharded.shape)
        if tuple(shard.shape) != extents(box):
            raise InteropValueError(
                f"Its local shard has shape {tuple(shard.shape)}, where its whole shape {sharded.shape} "
                f"gives {extents(box)}. The shards may be uneven.",
                "Make it again with its true whole shape.",
            )
        found.setdefault(box, []).append(shard)
    return found


def assembled(box: Box, dtype: str, parts: Iterable[Box], read: Callable[[Box], Buffer]) -> Buffer:
    """A new copy of one box of a tensor, from the parts that cover it."""
    result, bits = allocate(extents(box), dtype), bits_of(dtype)
    for part in parts:
        if 0 not in extents(shared := overlap(box, part)):
            values, place = read(part)._box(within(shared, part)), result._box(within(shared, box))
            if place.contiguous:
                values._copy_into(place)
            else:
                place.view(bits).to_numpy()[...] = as_written(values).view(bits).to_numpy()
    return result._as_own()
