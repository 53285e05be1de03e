"""JAX's sharded arrays."""

import functools
from collections import Counter
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from interop.backend import InteropValueError, Sharded, Sharding, Tensor, split_device

from . import devices


@functools.lru_cache(64)
def _read_mesh(mesh: Any) -> Sharding:
    process = jax.process_index()
    return Sharding(
        backend="jax",
        mesh=mesh.devices.shape,
        names=tuple(map(str, mesh.axis_names)),
        processes=tuple(device.process_index for device in mesh.devices.flat),
        process=process,
        devices=tuple(
            devices.name_of(device) for device in mesh.devices.flat if device.process_index == process
        ),
        needs_equal_shards=True,
        native=mesh,
    )


def read_sharding(given: Any) -> Sharding | None:
    if isinstance(given, Mesh):
        return _read_mesh(given)
    if not (isinstance(given, NamedSharding) and isinstance(given.mesh, Mesh)):
        return None
    number = given.mesh.axis_names.index
    entries = getattr(given.spec, "partitions", None) or given.spec
    if any(entry is PartitionSpec.UNCONSTRAINED for entry in entries):
        raise InteropValueError(
            f"{given.spec} leaves a dimension to the compiler, so it does not say where the values go.",
            "Name an axis of the mesh there, or put None.",
        )
    splits = [() if entry is None else entry if isinstance(entry, tuple) else (entry,) for entry in entries]
    return replace(
        _read_mesh(given.mesh),
        splits=tuple(tuple(map(number, names)) for names in splits),
        partial=tuple(sorted(map(number, given.spec.unreduced))),
        native=given,
    )


def export_sharded(x: Tensor, sharding: Sharding) -> Sharded:
    by_device = {shard.device: shard.data for shard in x.addressable_shards}
    return Sharded(
        x.shape,
        x.dtype.name,
        sharding,
        [by_device[device] for device in x.sharding.mesh.devices.flat if device in by_device],
        gather_call="jax.experimental.multihost_utils.process_allgather(x, tiled=True)",
        reshard_call="jax.device_put(x, sharding)"
        if not sharding.partial
        else "jax.sharding.reshard(x, spec)",
    )


def native(sharding: Sharding) -> Any:
    """The very one that was given if that fits, since JAX tells P("x") from P("x", None)."""
    if read_sharding(sharding.native) == sharding:
        return sharding.native
    mesh = getattr(sharding.native, "mesh", sharding.native)
    entries = (tuple(mesh.axis_names[axis] for axis in axes) or None for axes in sharding.splits or ())
    return NamedSharding(mesh, PartitionSpec(*entries))


def import_sharded(sharded: Sharded) -> Tensor:
    wanted = native(sharded.sharding)
    on_devices = NamedSharding(wanted.mesh, wanted.spec)
    with jax.ensure_compile_time_eval():
        result = jax.make_array_from_single_device_arrays(
            sharded.shape, on_devices, list(sharded.shards), dtype=jax.numpy.dtype(sharded.dtype)
        )
        return result if on_devices == wanted else jax.device_put(result, wanted)


def adopt(foreign: Sharding) -> Sharding:
    """A mesh over the same processes. In each it has the devices that the shards have in this one."""
    kind = split_device(foreign.devices[0] if foreign.devices else devices.default_name())[0]
    by_process: dict[int, list[Any]] = {}
    for device in jax.devices("cpu" if kind == "cpu" else None):
        by_process.setdefault(device.process_index, []).append(device)
    is_local = set(foreign.processes) == {foreign.process}
    if is_local and all(name in devices.by_name() for name in foreign.devices):
        chosen = [devices.by_name()[name] for name in foreign.devices]
    elif not is_local and all(
        len(by_process.get(owner, ())) >= n for owner, n in Counter(foreign.processes).items()
    ):
        unused = {owner: iter(found) for owner, found in by_process.items()}
        chosen = [next(unused[owner]) for owner in foreign.processes]
    else:
        raise InteropValueError(
            f"It is sharded over {len(foreign.processes)} devices in {len(set(foreign.processes))} "
            "processes, and "
            f"JAX has {jax.device_count()} in {jax.process_count()}.",
            "Call jax.distributed.initialize on every process, with its rank as process_id, before JAX "
            "starts.",
        )
    names = foreign.names or tuple(f"axis_{axis}" for axis in range(len(foreign.mesh)))
    mesh = _read_mesh(Mesh(np.array(chosen).reshape(foreign.mesh), names))
    return replace(mesh, splits=foreign.splits, partial=foreign.partial)
