"""Exports of tensors that are known to be dense, and their values on the host."""

from collections.abc import Callable, Iterable
from typing import Any

from interop._base.aliases import Array, Tensor
from interop._base.devices import is_host
from interop._base.dtypes import bits_of
from interop._base.errors import InteropBufferError, InteropValueError
from interop._base.sharding import Box, covers, extents, overlap, within
from interop._base.spec import Spec
from interop._convert.external import EXTERNAL
from interop._convert.provisional import settled
from interop._core import Buffer, LoadedBackend, allocate
from interop._protocol.forms import Deferred, Sharded, Sparse
from interop._protocol.registry import backend_of_type


def source_of_part(x: Tensor) -> LoadedBackend:
    return backend_of_type(type(x)) or EXTERNAL


def export_whole(
    x: Tensor, source: LoadedBackend, target: LoadedBackend | None = None
) -> Buffer | Deferred | Sparse:
    """For callers that have no use for shards."""
    exported = source.export(x, target)
    if not isinstance(exported, Sharded):
        return exported
    x, source, whole = whole_of(exported, target)
    if isinstance(whole, Deferred) or is_host(whole.device):
        return whole
    found = Spec(None, whole.dtype, whole.shape, whole.device)
    return Deferred("it is a replica", found, lambda: on_host(x, source, whole))


def export_dense(x: Tensor, source: LoadedBackend, target: LoadedBackend | None = None) -> Buffer | Deferred:
    exported = settled(export_whole(x, source, target))
    if not isinstance(exported, Buffer | Deferred):
        raise InteropBufferError("A dense tensor is needed here, and this one is sparse.")
    return exported


def export_made(made: Any, target: LoadedBackend | None = None) -> tuple[LoadedBackend, Buffer]:
    """Exports a copy that only we hold, which may be written whatever framework made it."""
    source = source_of_part(made)
    buffer = export_dense(made, source, target)
    if isinstance(buffer, Deferred) and not is_host(buffer.spec.device):
        # It is on a device whose memory cannot be exported.
        source = source_of_part(made := buffer.make())
        buffer = export_dense(made, source, target)
    if not isinstance(buffer, Buffer):
        raise InteropBufferError(
            f"The {source.name} backend made a copy that it cannot export.", "Report this to it."
        )
    # An array that another library built is given as read-only, since that library may have kept it.
    is_borrowed = buffer.readonly and source.capabilities.memory == "flagged"
    return source, buffer if is_borrowed else buffer._as_own()


def on_host(x: Tensor, source: LoadedBackend, exported: Buffer | Deferred) -> Buffer:
    """The values in host memory: `exported` itself if it is there, else a new copy."""
    if isinstance(exported, Deferred):
        x = exported.make()
        source, exported = export_made(x)
    if is_host(exported.device):
        return exported
    _, buffer = export_made(source.adapter.copy(x, "cpu", exported.dtype))
    if not is_host(buffer.device):
        raise InteropBufferError(
            f"The tensor stayed on {buffer.device} when it was asked for a host copy.",
            "Move it with its own library.",
        )
    return buffer


def _host_buffer(x: Tensor) -> Buffer:
    source = source_of_part(x)
    return on_host(x, source, export_dense(x, source))


def host_array(x: Tensor) -> Array:
    """A dense tensor's values as a NumPy array, to be read only. It is a view wherever that is possible."""
    return _host_buffer(x).to_numpy()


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
                place.view(bits).to_numpy()[...] = (
                    (values if values._is_canonical() else values._copy()).view(bits).to_numpy()
                )
    return result._as_own()


def whole_of(
    sharded: Sharded, target: LoadedBackend | None
) -> tuple[Tensor, LoadedBackend, Buffer | Deferred]:
    """A local replica, or else a gather within this process: the tensor, its backend and its export."""
    shards = shards_of(sharded)
    if sharded.whole in shards:
        replica = shards[sharded.whole][0]
        return replica, source_of_part(replica), export_dense(replica, source_of_part(replica), target)
    if not covers(set(shards), sharded.whole):
        raise sharded.absent_error()
    first = sharded.sharding.devices[0] if sharded.sharding.devices else "cpu"
    found = Spec(None, sharded.dtype, sharded.shape, first)

    def gather() -> Buffer:
        return assembled(sharded.whole, sharded.dtype, shards, lambda box: _host_buffer(shards[box][0]))

    return None, EXTERNAL, Deferred("its shards have to be gathered", found, gather)
