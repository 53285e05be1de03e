from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from interop.testing.kit import Forms, Function, Kit, Mode, Views
from interop.testing.operations import Operations, ends, for_float32, like, pickled, without
from interop.testing.samples import Array, Shape, capsule_address, send


def _visible_gpus() -> list[str]:
    """TensorFlow numbers only these, from 0."""
    return [f"cuda:{gpu.name.rpartition(':')[2]}" for gpu in tf.config.get_visible_devices("GPU")]


class NativeKit(Kit):
    _layer_library = "keras"
    _has_higher_derivatives = True

    def make(self, values: Array, device: str = "cpu") -> Any:
        with tf.device(f"gpu:{_visible_gpus().index(device)}" if device.startswith("cuda") else device):
            return tf.identity(tf.constant(np.array(values, order="C")))

    def views(self, values: Array, device: str = "cpu") -> Views:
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
        return _visible_gpus()[int(index)] if kind == "gpu" else f"{kind}:{index}".replace("cpu:0", "cpu")

    def is_tensor(self, x: Any) -> bool:
        return isinstance(x, tf.Tensor | tf.Variable)

    def operate(self, x: Any) -> Array:
        if x.dtype.name.startswith("float8"):  # only Cast has a kernel for these
            return self.read(tf.identity(x))
        if x.dtype.is_floating:
            tf.math.abs(x)  # an Eigen kernel, which aborts on unaligned memory
        return self.read(tf.raw_ops.DeepCopy(x=x))

    def _late(self, x: Any) -> Any:
        if self.device(x).startswith("cpu"):
            return super()._late(x)
        matrix = self.make(np.zeros((self._slow_side,) * 2, np.float32), self.device(x))
        with tf.device(x.device):
            for _ in range(self._slow_products):
                matrix = tf.matmul(matrix, matrix)
            return tf.raw_ops.Snapshot(input=x)

    def ragged_forms(self, values: Array, offsets: Array, device: str = "cpu") -> Forms:
        nest = partial(tf.RaggedTensor.from_row_splits, validate=False)
        for dtype in ("int64", "int32"):
            yield f"{dtype} splits", nest(self.make(values, device), self.make(offsets.astype(dtype), device))
        if values.ndim > 1:
            flat = self.make(values.reshape(-1, *values.shape[2:]), device)
            inner = tf.RaggedTensor.from_uniform_row_length(flat, values.shape[1], len(values))
            yield "uniform inner rows", nest(inner, self.make(offsets.astype("int64"), device))

    def ragged_parts(self, x: Any) -> tuple[Any, Any]:
        assert isinstance(x, tf.RaggedTensor)
        return x.values, x.row_splits

    def sparse_forms(self, indices: Array, values: Array, shape: Shape) -> Forms:
        yield "coo", tf.SparseTensor(self.make(indices.T.astype(np.int64)), self.make(values), shape)

    def other_sparse_forms(self, dense: Array) -> Forms:
        rows = np.arange(len(dense), dtype=np.int32)[::-1]
        yield "2-d indices", tf.IndexedSlices(*map(tf.constant, (dense[rows][None], rows[None], dense.shape)))
        yield "from_dense", tf.sparse.from_dense(dense)
        # Out of order, and with every row split in two.
        halves = np.concatenate([dense[rows] * 2, -dense[rows]])
        yield "IndexedSlices", tf.IndexedSlices(*map(tf.constant, (halves, np.tile(rows, 2), dense.shape)))

    def read_sparse(self, x: Any) -> tuple[str, Array, Array, Shape]:
        return "coo", self.read(x.indices).T, self.read(x.values), tuple(x.dense_shape.numpy().tolist())

    def sparse_values(self, x: Any) -> Any:
        return x.values

    def densify(self, x: Any) -> Array:
        return self.read(tf.sparse.to_dense(x))

    def multiply(self, x: Any, dense: Array) -> Array | None:
        return self.read(tf.sparse.sparse_dense_matmul(x, dense))

    def _pull(self, fn: Function, inputs: Sequence[Any], seeds: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = list(fn(*inputs))
        return outputs, tape.gradient(outputs, list(inputs), list(seeds))

    def operations(self) -> Operations:
        indexing = ("a list index on the first axis", "a list index on the last axis", "a tensor index")
        return without(super().operations(), *indexing, "item at a position", "tolist") | {
            "gather": lambda x: tf.gather(x, ends(x, -1), axis=-1),
            "item": lambda x: x[(-1,) * len(x.shape)].numpy(),
            "reshape": lambda x: tf.reshape(x, [-1]),
            "concatenation": lambda x: tf.concat([x, x], -1),
            "sum": lambda x: tf.reduce_sum(x, 0),
            "max": tf.reduce_max,
            "a cast": lambda x: tf.cast(x, tf.float32),
            "a cast to bytes": lambda x: tf.cast(x, tf.uint8),
            "its compiler": for_float32(lambda x: (_traced(x), _compiled(x))),
            "its autograd": _gradient,
        }

    def writes(self) -> Operations:
        def through_a_variable(x: Any) -> Any:
            variable = tf.Variable(x)
            variable[..., 0].assign(like(self, x, x.shape[:-1]))
            return variable.assign_add(x)

        return {
            "a scattered update": lambda x: tf.tensor_scatter_nd_update(x, [[0]], x[-1:]),
            "assignment to a variable made of it": through_a_variable,
        }

    def later_moves(self) -> Operations:
        def train(x: Any) -> None:
            tf.Variable(x).assign_sub(tf.ones_like(x))

        return {"training a variable made of it": train, "sending to a process": send}

    def modes(self) -> dict[str, Mode]:
        def double(make: Callable[[], Any]) -> Any:
            x = make()
            return 2 * (tf.sparse.to_dense(x) if isinstance(x, tf.SparseTensor) else x)

        def in_graph(make: Callable[[], Any]) -> Array:
            with tf.Graph().as_default(), tf.compat.v1.Session() as session:
                return np.asarray(session.run(double(make)))

        def on_second_device(make: Callable[[], Any]) -> Array:
            with tf.device("/cpu:1"):
                return self.read(double(make))

        return {
            "a graph": in_graph,
            "tf.function": lambda make: self.read(tf.function(lambda: double(make), autograph=False)()),
            "a default device among several": on_second_device,
        }

    def _add_devices(self) -> None:
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

    def make_sharded(self, values: Array, dimension: int | None) -> Any:
        dtensor = tf.experimental.dtensor
        mesh = dtensor.create_mesh([("x", 2)], devices=["CPU:0", "CPU:1"])
        parts = [values] * 2 if dimension is None else np.split(values, 2, dimension)
        specs = ["x" if axis == dimension else dtensor.UNSHARDED for axis in range(values.ndim)]
        return dtensor.pack(list(map(self.make, parts, ("cpu", "cpu:1"))), dtensor.Layout(specs, mesh))

    def local_shards(self, x: Any) -> list[Any]:
        return list(tf.experimental.dtensor.unpack(x))

    def make_sparse(self, dense: Array, layout: str, device: str = "cpu") -> Any:
        parts = (self.make(part, device) for part in (np.argwhere(dense), dense[dense != 0]))
        return tf.SparseTensor(*parts, dense.shape)

    def sparse_operations(self) -> Operations:
        dense = tf.sparse.to_dense
        return super().sparse_operations() | {
            "a sum with a native one": lambda x: dense(tf.sparse.add(x, tf.sparse.from_dense(dense(x)))),
            "matmul": lambda x: tf.sparse.sparse_dense_matmul(x, like(self, x.values, (x.shape[1], 2))),
            "transposing": lambda x: dense(tf.sparse.transpose(x)),
            "a slice": lambda x: dense(tf.sparse.slice(x, [1, 0], [3, 5])),
            "sum": lambda x: tf.sparse.reduce_sum(x, 0),
            "its compiler": for_float32(_traced_densify),
            "pickling": lambda x: dense(pickled(x)),
        }

    def clean_ups(self) -> Operations:
        return {"reorder": tf.sparse.reorder}


def _square(x: Any) -> Any:
    return tf.reshape(x * x, [-1])


_traced = tf.function(_square, autograph=False, reduce_retracing=True)
_compiled = tf.function(_square, autograph=False, reduce_retracing=True, jit_compile=True)
_traced_densify = tf.function(lambda x: tf.sparse.to_dense(x), autograph=False)


def _gradient(x: Any) -> Any:
    if not (x.dtype.is_floating or x.dtype.is_complex):
        return None
    with tf.GradientTape() as tape:
        tape.watch(x)
        square = x * x
    return tape.gradient(square, x)
