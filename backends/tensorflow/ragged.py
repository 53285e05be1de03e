"""TensorFlow's ragged tensors."""

from typing import Any

import tensorflow as tf

from interop.backend import Backend, Ragged, Tensor, nesting_error


class RaggedAdapter(Backend):
    def import_ragged(self, ragged: Ragged, lengths: Any) -> Tensor:
        offsets = ragged.offsets
        offsets = offsets if offsets.dtype in (tf.int32, tf.int64) else tf.cast(offsets, tf.int64)
        return tf.RaggedTensor.from_row_splits(ragged.values, offsets, validate=False)


def require_one_ragged_axis(x: Tensor) -> None:
    inner = x.values
    while isinstance(inner, tf.RaggedTensor):
        if inner.uniform_row_length is None:
            raise nesting_error(
                "The RaggedTensor", "Make the inner axes dense, as by x.with_values(x.values.to_tensor())."
            )
        inner = inner.values


def export_ragged(x: Tensor) -> Ragged:
    values = x.values
    if isinstance(values, tf.RaggedTensor):  # whose rows have one length
        partitions, inner = [values.nrows()], values
        while isinstance(inner, tf.RaggedTensor):
            partitions.append(inner.uniform_row_length)
            inner = inner.values
        extents = [tf.cast(extent, tf.int64) for extent in partitions]
        values = tf.reshape(inner, tf.concat([extents, tf.shape(inner, tf.int64)[1:]], 0))
    return Ragged(values, x.row_splits)
