"""PyTorch's DTensor. Its module takes a second to import, so that is left to its users."""

import functools
import itertools
import math
import operator
import sys
from typing import Any

import numpy as np
import torch

from interop.backend import Backend, InteropValueError, Sharded, Sharding, Tensor

_MODULE = "torch.distributed.tensor"
_PLAIN = "Shard", "Replicate", "Partial"


def is_dtensor(x: Tensor) -> bool:
    return type(x) is not torch.Tensor and isinstance(x, getattr(sys.modules.get(_MODULE), "DTensor", ()))


def is_mesh(given: Any) -> bool:
    return isinstance(given, getattr(sys.modules.get("torch.distributed.device_mesh"), "DeviceMesh", ()))


@functools.lru_cache(64)
def _unordered_axes(mesh: tuple[int, ...], ranks: tuple[int, ...]) -> tuple[int, ...]:
    """A process group sorts its ranks."""
    grid = np.reshape(ranks, mesh)
    return tuple(axis for axis in range(len(mesh)) if (np.diff(grid, axis=axis) < 0).any())


def _irregular(placements: Any, shape: tuple[int, ...]) -> InteropValueError:
    return InteropValueError(
        f"With the placements {tuple(placements)}, the shards of shape {shape} are uneven or irregular.",
        "Use x.redistribute to reach Shard and Replicate placements.",
    )


def _splits(mesh: tuple[int, ...], placements: Any, rank: int) -> tuple[tuple[int, ...], ...]:
    """An earlier axis splits first, unless it is strided, as FSDP's is around tensor parallelism."""
    splits: list[list[int]] = [[] for _ in range(rank)]
    for axis, placement in reversed(list(enumerate(placements))):
        if hasattr(placement, "dim"):
            inner = splits[placement.dim]
            sizes = list(itertools.accumulate((mesh[other] for other in inner), operator.mul, initial=1))
            factor = getattr(placement, "split_factor", 1)
            inner.insert(sizes.index(factor) if factor in sizes else 0, axis)
    return tuple(map(tuple, splits))


def _placements(sharding: Sharding) -> list[Any]:
    from torch.distributed.tensor import Replicate, Shard, placement_types

    placements = [Replicate()] * len(sharding.mesh)
    for dimension, axes in enumerate(sharding.splits or ()):
        for depth, axis in enumerate(axes):
            factor = math.prod(sharding.mesh[outer] for outer in axes[:depth] if outer > axis)
            placements[axis] = (
                Shard(dimension)
                if factor == 1
                else placement_types._StridedShard(dimension, split_factor=factor)
            )
    return placements


def _require_described(sharding: Sharding, placements: Any, shape: tuple[int, ...]) -> None:
    for placement, plain in zip(placements, _placements(sharding), strict=True):
        is_known = hasattr(placement, "dim") or placement.is_replicate() or placement.is_partial()
        if not is_known or getattr(placement, "split_factor", 1) != getattr(plain, "split_factor", 1):
            raise _irregular(placements, shape)


def _require_regular(sharding: Sharding, placements: Any, shape: tuple[int, ...]) -> None:
    """torch cuts in a way of its own where a strided axis lies within parts that are uneven."""
    for axis, placement in enumerate(placements):
        if getattr(placement, "split_factor", 1) != 1:
            axes = (sharding.splits or ())[placement.dim]
            if shape[placement.dim] % math.prod(sharding.mesh[outer] for outer in axes[: axes.index(axis)]):
                raise _irregular(placements, shape)


def distribute(x: Tensor, sharding: Sharding) -> Tensor:
    """Differentiably. Each process has its part already, so only the backward pass may communicate."""
    from torch.distributed.tensor import DTensor

    placements = _placements(sharding)
    _require_regular(sharding, placements, tuple(x.shape))
    if not is_dtensor(x):
        x = DTensor.from_local(x, sharding.native, run_check=False)
    return x.redistribute(sharding.native, placements)


class ShardAdapter(Backend):
    def _read_mesh(self, mesh: Any, **fields: Any) -> Sharding:
        ranks, rank = tuple(mesh.mesh.flatten().tolist()), mesh.get_rank()
        kind = "rocm" if mesh.device_type == "cuda" and torch.version.hip else mesh.device_type
        device = "cpu" if kind == "cpu" else self.current_device(kind)
        return Sharding(
            backend=self.name,
            mesh=tuple(mesh.shape),
            names=tuple(mesh.mesh_dim_names or ()),
            processes=ranks,
            process=rank,
            devices=(device,) * ranks.count(rank),
            unordered=_unordered_axes(tuple(mesh.shape), ranks),
            native=mesh,
            **fields,
        )

    def sharding_of(self, x: Tensor) -> Sharding | None:
        if not is_dtensor(x):
            return None
        mesh, placements = x.device_mesh, x.placements
        partial = tuple(axis for axis, placement in enumerate(placements) if placement.is_partial())
        sharding = self._read_mesh(
            mesh, splits=_splits(tuple(mesh.shape), placements, x.ndim), partial=partial
        )
        if any(type(placement).__name__ not in _PLAIN for placement in placements):
            _require_described(sharding, placements, tuple(x.shape))
        return sharding

    def read_sharding(self, given: Any) -> Sharding | None:
        return self._read_mesh(given) if is_mesh(given) else None

    def _export_sharded(self, x: Tensor, sharding: Sharding) -> Sharded:
        _require_regular(sharding, x.placements, tuple(x.shape))
        with torch.no_grad():
            local = x.to_local()
        # The result of a collective that the program has already started.
        local = local.wait() if type(local).__name__ == "AsyncCollectiveTensor" else local
        local = local.detach().requires_grad_() if x.requires_grad else local
        return Sharded(
            tuple(x.shape),
            str(x.dtype).removeprefix("torch."),
            sharding,
            [local] * len(sharding.devices),
            gather_call="x.full_tensor()",
            reshard_call="x.redistribute(placements=...)",
        )

    def import_sharded(self, sharded: Sharded) -> Tensor:
        from torch.distributed.tensor import DTensor

        shape, placements = sharded.shape, _placements(sharded.sharding)
        _require_regular(sharded.sharding, placements, shape)
        local = sharded.shards[0] if sharded.shards else torch.empty(0, dtype=getattr(torch, sharded.dtype))
        strides = tuple(math.prod(extent or 1 for extent in shape[axis + 1 :]) for axis in range(len(shape)))
        return DTensor.from_local(
            local,
            sharded.sharding.native,
            placements,
            run_check=False,
            shape=torch.Size(shape),
            stride=strides,
        )
