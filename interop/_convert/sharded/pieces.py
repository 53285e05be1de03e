"""A conversion whose source or result is sharded, as one dense conversion for each local shard."""

from functools import partial

from interop._base.aliases import Tensor
from interop._base.devices import is_host
from interop._base.errors import InteropTypeError
from interop._base.sharding import Box, Sharding, extents, overlap, whole_box, within
from interop._base.spec import Spec
from interop._convert.classification import classify
from interop._convert.conversion import Conversion
from interop._convert.dense import DenseConversion
from interop._convert.exported import Dense, export_dense
from interop._convert.neutral import NEUTRAL
from interop._convert.sharded.placement import Placement, adopted, resolve
from interop._convert.sharded_source import absent_error, assembled, shards_of
from interop._core import Buffer, LoadedBackend, Request
from interop._protocol.forms import Deferred, Sharded

_SCATTERED = "a shard has to be contiguous"  # since the whole tensor claims to be


def placement_for(x: Tensor, source: LoadedBackend, exported: Sharded, request: Request) -> Placement | None:
    """Unless one device was asked for, a sharded tensor stays so if the target can hold it."""
    if request.placement:
        asked: Placement = request.placement
        return asked
    if request.commit and not (source is request.target and source.adapter.is_on(x, request.device or "")):
        return None
    sharding = adopted(exported, request.target)
    return Placement(sharding) if sharding else None


def without_placement(request: Request) -> Request:
    """For a sparse tensor, which can only meet a sharded example as it is."""
    if request.placement and not request.placement.is_example:
        raise InteropTypeError("A sparse tensor cannot be sharded.", 'Pass layout="dense", or one device.')
    return request.replace(placement=None)


class _Pieces:
    """The parts of the source that this process holds."""

    def __init__(self, whole: Dense | Sharded) -> None:
        found = whole.spec if isinstance(whole, Dense) else whole
        self.whole, self.shape, self.dtype = whole, found.shape, found.dtype
        self.shards = (
            {whole_box(self.shape): [whole.tensor]} if isinstance(whole, Dense) else shards_of(whole)
        )
        self.read: dict[Box, Buffer] = {}

    def _export(self, x: Tensor, target: LoadedBackend | None) -> Dense:
        whole = self.whole
        if isinstance(whole, Sharded):
            return export_dense(x, None, target)
        if whole.buffer is None:
            return whole
        if is_host(whole.buffer.device):
            return Dense(x, whole.source, whole.buffer.view())
        return export_dense(x, whole.source, target)

    def _on_host(self, box: Box) -> Buffer:
        if box not in self.read:
            self.read[box] = self._export(self.shards[box][0], None).on_host()
        return self.read[box]

    def _copied(self, box: Box, reason: str) -> Dense:
        make = partial(assembled, box, self.dtype, self.shards, self._on_host)
        return Dense(None, NEUTRAL, Deferred(reason, Spec(None, self.dtype, extents(box)), make))

    def take(self, box: Box, device: str, target: LoadedBackend) -> Dense:
        outer = next((outer for outer in self.shards if overlap(box, outer) == box), None)
        if outer is None:
            return self._copied(box, "its shards have to be joined")
        replicas = self.shards[outer]
        nearest = (x for x in replicas[1:] if (classify(x) or NEUTRAL).adapter.device_of(x) == device)
        shard = self._export(next(nearest, replicas[0]), target)
        if isinstance(shard.form, Deferred):
            return shard if outer == box else self._copied(box, shard.form.reason)
        if outer != box and not is_host(shard.form.device):
            return self._copied(box, "it is cut into shards on the host")
        part = shard.form._box(within(box, outer))
        if part.contiguous:
            return Dense(shard.tensor, shard.source, part)
        if is_host(part.device):
            return self._copied(box, _SCATTERED)
        make = partial(shard.source.adapter.copy, shard.tensor, part.device, self.dtype)
        found = Spec(None, self.dtype, part.shape, part.device)
        return Dense(shard.tensor, shard.source, Deferred(_SCATTERED, found, make))


class ShardedConversion(Conversion):
    sharding: Sharding

    def __init__(self, whole: Dense | Sharded, request: Request, placement: Placement) -> None:
        target, pieces = request.target, _Pieces(whole)
        self.request, self.shape = request, pieces.shape
        self.sharding = sharding = resolve(placement, self.shape, None if isinstance(whole, Dense) else whole)
        if isinstance(whole, Sharded) and not pieces.shards and sharding.local:
            raise absent_error(whole)
        self.shards = [
            DenseConversion(
                pieces.take(sharding.box(position, self.shape), device, target),
                Request(target, dtype=request.dtype, device=device, copy=request.copy),
            )
            for position, device in zip(sharding.local, sharding.devices, strict=True)
        ]
        if self.shards:
            self.dtype, self.device = self.shards[0].dtype, self.shards[0].device
        else:
            self.choose((0,), pieces.dtype, "cpu", request)
        self.reason = next((shard.reason for shard in self.shards if shard.reason), None)

    def check(self) -> None:
        for shard in self.shards:
            shard.check()

    def run(self) -> Tensor:
        made = Sharded(self.shape, self.dtype, self.sharding, [shard.run() for shard in self.shards])
        return self.request.target.adapter.import_sharded(made)
