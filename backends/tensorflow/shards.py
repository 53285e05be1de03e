"""TensorFlow's DTensor, within one client. It is an eager tensor on a custom device."""

from typing import Any

import tensorflow as tf

from interop.backend import Backend, InteropValueError, Sharded, Sharding, Tensor

_dtensor = tf.experimental.dtensor


def is_dtensor(x: Tensor) -> bool:
    return "CUSTOM" in (getattr(x, "device", None) or "") and bool(_dtensor.is_dtensor(x))


def layout_of(sharding: Sharding, rank: int) -> Any:
    splits = [*(sharding.splits or ()), *[()] * rank][:rank]
    if any(len(axes) > 1 for axes in splits):
        raise InteropValueError(
            "TensorFlow splits a dimension by one axis of the mesh at most.", "Pass a Layout as the device."
        )
    specs = [sharding.names[axes[0]] if axes else _dtensor.UNSHARDED for axes in splits]
    return _dtensor.Layout(specs, sharding.native)


class ShardAdapter(Backend):
    def sharding_of(self, x: Tensor) -> Sharding | None:
        return self.read_sharding(_dtensor.fetch_layout(x)) if is_dtensor(x) else None

    def read_sharding(self, given: Any) -> Sharding | None:
        if not isinstance(given, _dtensor.Layout | _dtensor.Mesh):
            return None
        mesh = getattr(given, "mesh", given)
        if mesh.num_local_devices() < mesh.size:
            raise InteropValueError(
                "A TensorFlow DTensor that spans several clients cannot be converted.",
                "Convert its components, from dtensor.unpack(x).",
            )
        names, splits = tuple(mesh.dim_names), None
        if given is not mesh:
            splits = tuple((names.index(name),) if name in names else () for name in given.sharding_specs)
        return Sharding(
            backend=self.name,
            mesh=tuple(mesh.shape()),
            names=names,
            processes=(0,) * mesh.size,
            process=0,
            devices=tuple(str(self.read_device(device)) for device in mesh.local_devices()),
            splits=splits,
            needs_equal_shards=True,
            native=mesh,
        )

    def _export_sharded(self, x: Tensor, sharding: Sharding) -> Sharded:
        shards = _dtensor.unpack(x.read_value() if isinstance(x, tf.Variable) else x)
        return Sharded(
            tuple(x.shape), x.dtype.name, sharding, shards, reshard_call="dtensor.relayout(x, layout)"
        )

    def import_sharded(self, sharded: Sharded) -> Tensor:
        return _dtensor.pack(list(sharded.shards), layout_of(sharded.sharding, len(sharded.shape)))
