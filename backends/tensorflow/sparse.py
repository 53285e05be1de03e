"""TensorFlow's SparseTensor and IndexedSlices."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from interop.backend import Backend, InteropTypeError, Sparse, Tensor, host_array


class SparseAdapter(Backend):
    @cached_property
    def _construct(self) -> Callable[[Tensor, Tensor, Any], Tensor]:
        return self.fast_path("unchecked sparse tensors", _prove_unchecked) or tf.SparseTensor

    def import_sparse(self, sparse: Sparse) -> Tensor:
        with nullcontext() if tf.executing_eagerly() else tf.init_scope():
            construct = self._construct if tf.executing_eagerly() else tf.SparseTensor
            return construct(sparse.indices, sparse.values, np.array(sparse.shape, np.int64))

    def is_finished(self, x: Tensor) -> bool:
        return isinstance(x, tf.SparseTensor)


def _prove_unchecked() -> Callable[[Tensor, Tensor, Any], Tensor] | None:
    """The constructor checks the ranks again, which takes longer than all the rest of a conversion."""

    def construct(indices: Tensor, values: Tensor, shape: Any) -> Tensor:
        made = object.__new__(tf.SparseTensor)
        made._indices, made._values = indices, values
        made._dense_shape, made._dense_shape_default = tf.constant(shape), tf.TensorShape(shape.tolist())
        return made

    parts = tf.constant([[1]], tf.int64), tf.constant([2.0]), np.array([3], np.int64)
    return construct if repr(vars(construct(*parts))) == repr(vars(tf.SparseTensor(*parts))) else None


def shape_of_slices(x: Tensor) -> Any:
    if x.dense_shape is None:
        raise InteropTypeError(
            "The IndexedSlices has no dense_shape, so its size is unknown.", "Give it one."
        )
    return tf.TensorShape(tf.get_static_value(x.dense_shape))


def export_sparse(x: Tensor) -> Sparse:
    shape = tuple(host_array(x.dense_shape).tolist())
    if isinstance(x, tf.IndexedSlices):
        indices = host_array(x.indices)
        if indices.ndim == 1:
            return Sparse(shape, x.values, (x.indices,))
        values = host_array(x.values)
        return Sparse(shape, values.reshape(indices.size, *values.shape[indices.ndim :]), (indices.ravel(),))
    return Sparse(shape, x.values, x.indices, transposed=True)
