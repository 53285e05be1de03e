"""The adapter for TensorFlow."""

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from interop.backend import (
    FLOAT8_DTYPES,
    FOUR_BIT_DTYPES,
    STANDARD_DTYPES,
    Buffer,
    Capabilities,
    Deferred,
    Ragged,
    Sharded,
    Shortcuts,
    Sparse,
    SparseCapabilities,
    Spec,
    Streams,
    Tensor,
    allocate,
    dtype_error,
    host_array,
    traced_error,
)

from . import containers, shortcut
from .checkpoints import CheckpointReaders
from .devices import FIRST_CPU, DeviceAdapter, builds_v1_graph, eager, logical_name
from .own_calls import Calls, prove_tape_test
from .ragged import RaggedAdapter, export_ragged, require_one_ragged_axis
from .shards import ShardAdapter
from .sparse import SparseAdapter, export_sparse, shape_of_slices

# DLPack does not carry these into or out of TensorFlow.
_SMALL = frozenset(name for name in FLOAT8_DTYPES | FOUR_BIT_DTYPES if hasattr(tf.dtypes.experimental, name))
_DTYPES = STANDARD_DTYPES | {"bfloat16"} | _SMALL
_DTYPE_NUMBERS = frozenset(tf.as_dtype(name).as_datatype_enum for name in _DTYPES)
_EagerTensor = tf.__internal__.EagerTensor
_from_capsule = tf.experimental.dlpack.from_dlpack


class Adapter(ShardAdapter, SparseAdapter, RaggedAdapter, DeviceAdapter, CheckpointReaders):
    name = "tensorflow"
    aliases = ("tf",)
    types = (tf.Tensor, tf.Variable, tf.SparseTensor, tf.IndexedSlices, tf.RaggedTensor)
    capabilities = Capabilities(
        dtypes=_DTYPES,
        alignment=64,  # less is accepted, and then aborts the first op
        max_rank=254,
        memory="immutable",
        copied_dtypes=_SMALL,
        exact_booleans=True,
        sharded=True,
        sparse=SparseCapabilities(dtypes=_DTYPES - _SMALL, index_form="entries_first"),
    )

    def __init__(self) -> None:
        self._dtype_number: Callable[[Tensor], int] = operator.attrgetter("dtype.as_datatype_enum")

    def shortcuts(self) -> Shortcuts:
        view = _EagerTensor.__array__
        if accessors := self.fast_path("tensor accessors", _prove_accessors):
            self._dtype_number, view = accessors
        export = shortcut.exporter(_EagerTensor, FIRST_CPU, self._dtype_number, _DTYPE_NUMBERS, view)
        importing = self.fast_path("capsule import", _prove_import)
        import_dense = shortcut.importer(*importing, _SMALL) if importing else None
        return Shortcuts(export=export, import_dense=import_dense)

    def review(self, result: Spec) -> str | None:
        return "a TensorFlow 1 graph holds its constants itself" if builds_v1_graph() else None

    def export(self, x: Tensor, streams: Streams) -> Buffer | Deferred | Sparse | Ragged | Sharded:
        found = self.describe(x)
        if found.dtype not in _DTYPES:
            raise dtype_error(found.dtype)
        if found.layout != "dense":
            return export_ragged(x) if found.layout == "ragged" else export_sparse(x)
        if found.sharding:
            return self._export_sharded(x, found.sharding)
        x = eager(x)
        if found.device.startswith("cpu") and (found.shape or found.dtype not in _SMALL):
            # A scalar's view is a copy.
            buffer = Buffer.from_numpy(np.asarray(x.__array__()), True) if found.shape else _from_dlpack(x)
        elif found.device.startswith("cuda") and found.dtype not in _SMALL:
            buffer = _from_dlpack(x)  # which waits for the device (TFE_TensorHandleDevicePointer in c_api.cc)
        else:
            return Deferred(
                f"TensorFlow cannot share it from {found.device}", found, lambda: np.asarray(x.numpy())
            )
        return buffer.view(device=found.device)

    def import_dense(self, buffer: Buffer) -> Tensor:
        if builds_v1_graph():  # it cannot use an eager tensor, as a tf.function can
            with tf.init_scope():
                return tf.constant(host_array(buffer))
        if buffer.device == "cpu" and buffer.dtype not in _SMALL:
            return buffer.feed(_from_capsule)
        place = logical_name(buffer.device)
        if buffer.device.startswith("cuda"):
            return buffer.view(device=f"cuda:{place.rpartition(':')[2]}").feed(_from_capsule)
        host = buffer.view(device="cpu")
        with tf.init_scope(), tf.device(place):
            return tf.identity(host.to_numpy() if buffer.dtype in _SMALL else host.feed(_from_capsule))

    def row_views(self, x: Tensor) -> Callable[[int | slice], Any] | None:
        """A row of GPU memory is seldom aligned, and would otherwise be copied through the host."""
        if self.device_of(x).startswith("cpu") or x.dtype.name in _SMALL or builds_v1_graph():
            return None
        whole = eager(x)

        def row(index: int | slice) -> Any:
            with tf.init_scope(), tf.device(whole.device):
                return tf.stop_gradient(whole)[index]

        return row

    def all_row_views(self, x: Tensor) -> list[Tensor] | None:
        is_eager = type(x) is _EagerTensor and tf.executing_eagerly()
        if not is_eager or x.backing_device != FIRST_CPU or x.dtype.name in _SMALL or not (count := len(x)):
            return None
        with tf.device(FIRST_CPU):
            return list(tf.raw_ops.Unpack(value=x, num=count))

    def describe(self, x: Tensor) -> Spec:
        layout = "coo" if isinstance(x, tf.SparseTensor | tf.IndexedSlices) else "dense"
        if isinstance(x, tf.RaggedTensor):
            require_one_ragged_axis(x)
            layout = "ragged"
        shape = shape_of_slices(x) if isinstance(x, tf.IndexedSlices) else x.shape
        if shape.rank is None:
            raise traced_error("The TensorFlow tensor of unknown rank")
        extents = tuple(-1 if extent is None else extent for extent in shape.as_list())
        extents = (extents[0], -1, *extents[2:]) if layout == "ragged" else extents
        trainable = isinstance(x, tf.Variable) and x.trainable
        sharding = self.sharding_of(x)
        device = sharding.devices[0] if sharding else self.device_of(x)
        return Spec(self.name, x.dtype.name, extents, device, layout, trainable, sharding)

    def is_plain(self, x: Tensor) -> bool:
        return type(x) is _EagerTensor and self._dtype_number(x) in _DTYPE_NUMBERS

    def is_numeric(self, x: Tensor) -> bool:
        return x.dtype not in (tf.string, tf.resource, tf.variant)

    def is_variable(self, x: Tensor) -> bool:
        return isinstance(x, tf.Variable)

    def open_container(self, node: Any) -> Any:
        return containers.open_node(node)

    def with_thread_settings(self, work: Callable[[], Any]) -> Callable[[], Any] | None:
        if not tf.executing_eagerly() or (self._has_tape and self._has_tape()):
            return None
        return work

    def own_calls(self) -> Calls:
        return Calls(self.name, self._has_tape)

    @cached_property
    def _has_tape(self) -> Callable[[], bool] | None:
        return self.fast_path("tape test", prove_tape_test)

    def gradients(self) -> Any:
        from .gradients import Primitives

        return Primitives()


def _sample() -> Buffer:
    buffer = allocate((2,), "int32")
    buffer.to_numpy()[:] = 1, 2
    return buffer


def _prove_accessors() -> tuple[Callable[[Any], int], Callable[[Any], Any]] | None:
    number, view, buffer = _EagerTensor._datatype_enum, _EagerTensor._numpy_internal, _sample()
    tensor = buffer.feed(_from_capsule)
    right = number(tensor) == tf.int32.as_datatype_enum and view(tensor).ctypes.data == buffer.address
    return (number, view) if right else None


def _prove_import() -> tuple[Any, Any, Callable[[Any, Any], Any]] | None:
    from tensorflow.python import pywrap_tfe
    from tensorflow.python.eager import context
    from tensorflow.python.framework import ops

    _sample().feed(_from_capsule)  # which starts the context
    tensor = _sample().feed(pywrap_tfe.TFE_FromDlpackCapsule, context._context._context_handle)
    graphs = ops._default_graph_stack
    with tf.Graph().as_default() as graph:
        right = graphs.stack[-1] is graph and context.default_execution_mode in (0, context.EAGER_MODE)
    return (
        (context, graphs, pywrap_tfe.TFE_FromDlpackCapsule)
        if right and tensor.numpy().tolist() == [1, 2]
        else None
    )


def _from_dlpack(x: Tensor) -> Buffer:
    return Buffer.from_capsule(tf.experimental.dlpack.to_dlpack(x), True)
