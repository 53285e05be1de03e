from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from interop.testing.kit import Kit
from interop.testing.samples import Array, capsule_address


class NativeKit(Kit):
    def make(self, values: Array, device: str = "cpu") -> Any:
        with tf.device(device.replace("cuda", "gpu")):
            return tf.identity(tf.constant(np.array(values, order="C")))

    def views(self, values: Array, device: str = "cpu") -> Iterator[tuple[str, Any, Array]]:
        x = self.make(values, device)
        if not values.dtype.name.startswith("float8"):
            yield "offset", x[1:], values[1:]
            with tf.device(x.device):
                variable = tf.Variable(x)
            yield "variable", variable, values

    def read(self, x: Any) -> Array:
        return np.array(x.numpy())

    def address(self, x: Any) -> int:
        x = x.value() if isinstance(x, tf.Variable) else x
        if x.dtype.name.startswith("float8"):
            return int(np.asarray(x.__array__()).ctypes.data)
        return capsule_address(tf.experimental.dlpack.to_dlpack(x))

    def device(self, x: Any) -> str:
        x = x.values if isinstance(x, tf.SparseTensor) else x
        kind, index = x.device.lower().split(":")[-2:]
        return f"{kind.replace('gpu', 'cuda')}:{index}".replace("cpu:0", "cpu")

    def is_tensor(self, x: Any) -> bool:
        return isinstance(x, tf.Tensor | tf.Variable)

    def operate(self, x: Any) -> Array:
        if x.dtype.name.startswith("float8"):  # only Cast has a kernel for these
            return self.read(tf.identity(x))
        if x.dtype.is_floating:
            tf.math.abs(x)  # an Eigen kernel, which aborts on unaligned memory
        return self.read(tf.raw_ops.DeepCopy(x=x))

    def overwrite(self, x: Any) -> bool:
        return False

    def sparse_forms(
        self, indices: Array, values: Array, shape: tuple[int, ...]
    ) -> Iterator[tuple[str, Any]]:
        yield "coo", tf.SparseTensor(self.make(indices.T), self.make(values), shape)

    def other_sparse_forms(self, dense: Array) -> Iterator[tuple[str, Any]]:
        rows = np.arange(len(dense), dtype=np.int32)[::-1]
        yield "2-d indices", tf.IndexedSlices(*map(tf.constant, (dense[rows][None], rows[None], dense.shape)))
        yield "from_dense", tf.sparse.from_dense(dense)
        # Out of order, and with every row split in two.
        halves = np.concatenate([dense[rows] * 2, -dense[rows]])
        yield "IndexedSlices", tf.IndexedSlices(*map(tf.constant, (halves, np.tile(rows, 2), dense.shape)))

    def read_sparse(self, x: Any) -> tuple[str, Array, Array, tuple[int, ...]]:
        return "coo", self.read(x.indices).T, self.read(x.values), tuple(x.dense_shape.numpy().tolist())

    def sparse_values(self, x: Any) -> Any:
        return x.values

    def densify(self, x: Any) -> Array:
        return self.read(tf.sparse.to_dense(x))

    def multiply(self, x: Any, dense: Array) -> Array | None:
        return self.read(tf.sparse.sparse_dense_matmul(x, dense))
