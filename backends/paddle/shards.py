"""Paddle's distributed tensors."""

from typing import Any

import paddle
import paddle.distributed as dist

from interop.backend import Backend, InteropValueError, Sharded, Sharding, Tensor

from .modes import tracked_like


def _irregular_error() -> InteropValueError:
    return InteropValueError(
        "A Paddle distributed tensor is converted only if each dimension is split by one axis, into equal "
        "parts.",
        "Use paddle.distributed.reshard or unshard_dtensor first.",
    )


def _require_regular(sharding: Sharding, shape: tuple[int, ...]) -> None:
    if any(len(axes) > 1 or shape[at] % sharding.parts(at) for at, axes in enumerate(sharding.splits or ())):
        raise _irregular_error()


def _placements(sharding: Sharding) -> list[Any]:
    placements = [dist.Replicate() for _ in sharding.mesh]
    for dimension, axes in enumerate(sharding.splits or ()):
        for axis in axes:
            placements[axis] = dist.Shard(dimension)
    return placements


def _from_local(local: Tensor, mesh: Any, placements: list[Any]) -> Tensor:
    return dist.auto_parallel.api.dtensor_from_local(local, mesh, placements)


def distribute(x: Tensor, sharding: Sharding) -> Tensor:
    """Differentiably. Each process has its part already, so only the backward pass may communicate."""
    _require_regular(sharding, tuple(x.shape))
    if not x.is_dist():
        x = _from_local(x, sharding.native, [dist.Replicate() for _ in sharding.mesh])
    return dist.reshard(x, sharding.native, _placements(sharding))


class ShardAdapter(Backend):
    def _read_mesh(self, mesh: Any, **fields: Any) -> Sharding:
        ranks, rank = tuple(mesh.process_ids), dist.get_rank()
        device = self.read_device(paddle.framework._current_expected_place()) or "cpu"
        return Sharding(
            backend=self.name,
            mesh=tuple(mesh.shape),
            names=tuple(mesh.dim_names),
            processes=ranks,
            process=rank,
            devices=(device,) * ranks.count(rank),
            needs_equal_shards=True,
            native=mesh,
            **fields,
        )

    def sharding_of(self, x: Tensor) -> Sharding | None:
        if not (isinstance(x, paddle.Tensor) and x.is_dist()):
            return None
        placements = list(enumerate(x.placements))
        splits = tuple(
            tuple(axis for axis, placement in placements if placement.is_shard(dimension))
            for dimension in range(x.ndim)
        )
        partial = tuple(axis for axis, placement in placements if placement.is_partial())
        return self._read_mesh(x.process_mesh, splits=splits, partial=partial)

    def read_sharding(self, given: Any) -> Sharding | None:
        return self._read_mesh(given) if isinstance(given, dist.ProcessMesh) else None

    def _export_sharded(self, x: Tensor, sharding: Sharding) -> Sharded:
        _require_regular(sharding, tuple(x.shape))
        if any(placement.is_shard() and placement.get_split_factor() != 1 for placement in x.placements):
            raise _irregular_error()
        return Sharded(
            tuple(x.shape),
            x.dtype.name.lower(),
            sharding,
            [tracked_like(x, x._local_value()) for _ in sharding.devices],
            gather_call="paddle.distributed.unshard_dtensor(x)",
            reshard_call="paddle.distributed.reshard(x, mesh, placements)",
        )

    def import_sharded(self, sharded: Sharded) -> Tensor:
        sharding = sharded.sharding
        _require_regular(sharding, sharded.shape)
        if not sharded.shards:
            raise InteropValueError(
                "This process is not in the Paddle mesh.", "Convert only on those that are."
            )
        return _from_local(sharded.shards[0], sharding.native, _placements(sharding))
