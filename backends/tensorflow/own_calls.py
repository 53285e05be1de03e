"""TensorFlow's own calls, for tensors under a tape or in a graph."""

import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import tensorflow as tf

from interop.backend import FLOAT8_DTYPES, FOUR_BIT_DTYPES, OwnCalls, Sharding, Tensor

from . import shards
from .devices import logical_name

_EagerTensor = tf.__internal__.EagerTensor
_SMALL = FLOAT8_DTYPES | FOUR_BIT_DTYPES
_CAST_FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
_CAST_TO_FLOAT8 = ("float16", "bfloat16", "float32", "float64")


def _widening_four_bits(method: Callable[..., Any]) -> Any:
    """TensorFlow has no kernel that joins or cuts such tensors, so that is done in float32."""

    @functools.wraps(method)
    def call(self: "Calls", given: Any, *args: Any) -> Any:
        dtype = (given[0] if isinstance(given, list | tuple) else given).dtype.name
        if dtype not in FOUR_BIT_DTYPES:
            return method(self, given, *args)
        result = method(self, tf.nest.map_structure(lambda x: self.copy(x, "float32", None), given), *args)
        return tf.nest.map_structure(lambda x: self.copy(x, dtype, None), result)

    return call


class Calls(OwnCalls):
    def __init__(self, name: str, has_tape: Callable[[], bool] | None) -> None:
        super().__init__(name)
        self.has_tape = has_tape or (lambda: True)  # there is no public way to ask

    def in_graph(self, tensors: Sequence[Tensor]) -> bool:
        if tf.executing_eagerly():
            return self.has_tape()
        # A TensorFlow 1 graph cannot use an eager tensor, as a tf.function can.
        return tf.inside_function() or not any(type(x) is _EagerTensor for x in tensors)

    def can_cast(self, source: str, result: str) -> bool:
        return result not in FLOAT8_DTYPES or (result in _CAST_FLOAT8 and source in _CAST_TO_FLOAT8)

    def copy(self, x: Tensor, dtype: str, device: str | None) -> Tensor:
        if isinstance(x, tf.SparseTensor):
            with _on(device):
                return tf.SparseTensor(
                    tf.identity(x.indices), self.copy(x.values, dtype, None), x.dense_shape
                )
        with _on(device):
            x = tf.identity(x)
            lacks_cast = x.dtype.name in _SMALL and x.dtype.name not in _CAST_FLOAT8
            if x.dtype.name in ("int4", "uint4") and x.dtype.name != dtype:
                x, lacks_cast = tf.cast(x, tf.int8), False  # its only cast
            if dtype in FOUR_BIT_DTYPES and x.dtype.name != dtype and tf.executing_eagerly():
                return _cast_by_numpy(x, tf.as_dtype(dtype))
            if lacks_cast and x.dtype.name != dtype and tf.executing_eagerly():
                x = _cast_by_numpy(x, tf.float32)
            if x.dtype.is_complex and not dtype.startswith("complex"):
                x = tf.not_equal(x, 0) if dtype == "bool" else tf.math.real(x)  # TensorFlow would warn
            return tf.cast(x, dtype) if x.dtype.name != dtype else _with_own_memory(x)

    def with_layout(self, x: Tensor, layout: str) -> Tensor:
        if isinstance(x, tf.IndexedSlices):
            x = tf.convert_to_tensor(x) if layout == "dense" else _spread(x)
        if not isinstance(x, tf.SparseTensor):
            return x if layout == "dense" else tf.sparse.from_dense(x)
        return tf.sparse.to_dense(_summed(x)) if layout == "dense" else _summed(x)

    def with_sharding(self, x: Tensor, sharding: Sharding) -> Tensor:
        return tf.experimental.dtensor.relayout(x, shards.layout_of(sharding, len(x.shape)))

    @_widening_four_bits
    def stack(self, tensors: Sequence[Tensor]) -> Tensor:
        if not isinstance(tensors[0], tf.SparseTensor | tf.IndexedSlices):
            return tf.stack(list(tensors))
        items = [self.with_layout(x, "coo") for x in tensors]  # tf.sparse.concat has no gradient
        indices = [tf.pad(x.indices, [[0, 0], [1, 0]], constant_values=at) for at, x in enumerate(items)]
        shape = tf.concat([[len(items)], items[0].dense_shape], 0)
        return tf.SparseTensor(tf.concat(indices, 0), tf.concat([x.values for x in items], 0), shape)

    @_widening_four_bits
    def concatenate(self, tensors: Sequence[Tensor]) -> Tensor:
        return tf.concat(list(tensors), 0)

    @_widening_four_bits
    def split(self, x: Tensor, lengths: Sequence[int]) -> list[Any]:
        return list(tf.split(x, list(lengths)))

    @_widening_four_bits
    def pad(self, x: Tensor, shape: Sequence[int] | None, fill: Any) -> Tensor:
        fill = tf.constant(fill, x.dtype)
        if shape is None:
            return x.to_tensor(fill)
        widths = [(0, wanted - extent) for wanted, extent in zip(shape, x.shape, strict=True)]
        return tf.pad(x, widths, constant_values=fill)

    @_widening_four_bits
    def rows(self, x: Tensor, index: int | slice) -> Tensor:
        if not isinstance(x, tf.SparseTensor | tf.IndexedSlices):
            return x[index]
        x = self.with_layout(x, "coo")
        start, stop = (index, index + 1) if isinstance(index, int) else (index.start, index.stop)
        part = tf.sparse.slice(x, [start] + [0] * (len(x.shape) - 1), [stop - start, *x.shape[1:]])
        return tf.sparse.reshape(part, x.shape[1:]) if isinstance(index, int) else part

    @_widening_four_bits
    def unstack(self, x: Tensor) -> list[Any]:
        is_sparse = isinstance(x, tf.SparseTensor | tf.IndexedSlices)
        return super().unstack(self.with_layout(x, "coo")) if is_sparse else list(tf.unstack(x))


def _cast_by_numpy(x: Tensor, wanted: Any) -> Tensor:
    """With its gradient, where TensorFlow has no kernel for the cast in either direction."""

    def cast(tensor: Tensor, dtype: Any) -> Tensor:
        return tf.convert_to_tensor(tensor.numpy().astype(dtype.as_numpy_dtype))

    return tf.custom_gradient(lambda x: (cast(x, wanted), lambda g: cast(g, x.dtype)))(x)


def _on(device: str | None) -> Any:
    return nullcontext() if device is None else tf.device(logical_name(device))


def _with_own_memory(x: Tensor) -> Tensor:
    """tf.identity keeps the memory, which may be another framework's, and DeepCopy has no gradient."""
    if not tf.executing_eagerly() or x.dtype.name in _SMALL:
        return x
    return tf.where(tf.ones((), tf.bool), x, tf.zeros((), x.dtype))


def _summed(x: Tensor) -> Tensor:
    cells, places = tf.raw_ops.UniqueV2(x=x.indices, axis=[0])
    is_bool = x.dtype == tf.bool
    sums = tf.math.unsorted_segment_sum(
        tf.cast(x.values, tf.int32) if is_bool else x.values, places, tf.shape(cells)[0]
    )
    result = tf.sparse.reorder(tf.SparseTensor(cells, sums > 0 if is_bool else sums, x.dense_shape))
    result.set_shape(x.shape)
    return result


def _spread(x: Tensor) -> Tensor:
    """An entry for each element of each slice."""
    shape = tf.cast(x.dense_shape, tf.int64)
    rows = tf.reshape(tf.cast(x.indices, tf.int64), [-1])
    values = tf.reshape(x.values, tf.concat([tf.shape(rows, tf.int64), shape[1:]], 0))
    cells = tf.where(tf.ones_like(values, tf.bool))
    indices = tf.concat([tf.gather(rows, cells[:, :1]), cells[:, 1:]], 1)
    return tf.SparseTensor(indices, tf.reshape(values, [-1]), shape)


def prove_tape_test() -> Callable[[], bool] | None:
    from tensorflow.python.eager import record

    # No tape is opened to try it, as that would start TensorFlow.
    return record.could_possibly_record if isinstance(record.could_possibly_record(), bool) else None
