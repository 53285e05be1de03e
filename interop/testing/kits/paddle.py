import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import paddle

from interop.testing.kit import Forms, Function, Kit, Mode, Views
from interop.testing.operations import Operations, for_float32, like, positions
from interop.testing.samples import Array, Shape, csr_indices, csr_parts, send, strided_views

_eager = paddle.base.core.eager
_FEW_KERNELS = ("uint16", "uint32", "uint64", "float8")  # Paddle can neither slice nor fill these


class NativeKit(Kit):
    channel_axis = 1
    _layer_library = "paddle"
    _has_higher_derivatives = True
    _has_complex_higher_derivatives = False  # its own second derivative of a product lacks a conjugate

    def make(self, values: Array, device: str = "cpu") -> Any:
        name, place = values.dtype.name, device.replace("cuda", "gpu")
        if name.startswith((*_FEW_KERNELS, "bfloat")):
            raw = np.array(values, order="C").view(f"i{values.itemsize}")
            return paddle.to_tensor(raw, place=place).view(getattr(paddle, name))
        return paddle.to_tensor(np.array(values, order="C"), place=place)

    def views(self, values: Array, device: str = "cpu") -> Views:
        x = self.make(values, device)
        if values.dtype.name.startswith(_FEW_KERNELS):
            return
        yield from strided_views(x, values, "mirrored")
        yield "permuted", x.transpose([2, 0, 1]), values.transpose(2, 0, 1)
        if x.is_floating_point():
            yield "parameter", paddle.base.framework.EagerParamBase.from_tensor(x), values

    def _view(self, x: Any) -> Array:
        """From raw memory, since Tensor.numpy mislabels some dtypes."""
        dtype = np.dtype(x.dtype.name.lower())
        shape, strides = tuple(x.shape), [stride * dtype.itemsize for stride in x.strides]
        if 0 in shape:
            return np.empty(shape, dtype)
        first = np.frombuffer(
            (ctypes.c_char * dtype.itemsize).from_address(x.data_ptr()), f"V{dtype.itemsize}"
        )
        return np.asarray(np.lib.stride_tricks.as_strided(first, shape, strides).view(dtype))

    def read(self, x: Any) -> Array:
        on_host = x if x.place.is_cpu_place() else x.cpu()
        return self._view(on_host).copy()

    def address(self, x: Any) -> int:
        return int(x.data_ptr())

    def device(self, x: Any) -> str:
        return f"cuda:{x.place.gpu_device_id()}" if x.place.is_gpu_place() else "cpu"

    def _late(self, x: Any) -> Any:
        if x.place.is_gpu_place():
            matrix = self.make(np.zeros((self._slow_side,) * 2, np.float32), self.device(x))
            for _ in range(self._slow_products):
                matrix = paddle.matmul(matrix, matrix)
        return x.clone()

    def is_tensor(self, x: Any) -> bool:
        return isinstance(x, paddle.Tensor)

    def operate(self, x: Any) -> Array:
        if x.dtype.name in ("UINT16", "UINT32", "UINT64"):  # these have next to no kernels
            return np.asarray(x.numpy())
        return self.read(x.clone())

    def overwrite(self, x: Any) -> bool:
        if x.place.is_cpu_place() and x.dtype.name.lower().startswith(_FEW_KERNELS):
            self._view(x)[...] = 0
        else:
            x.detach().zero_()
        return True

    def sparse_forms(self, indices: Array, values: Array, shape: Shape) -> Forms:
        yield "coo", _eager.sparse_coo_tensor(self.make(indices), self.make(values), list(shape), True)
        if parts := csr_parts(indices, values, shape):
            yield "csr", _eager.sparse_csr_tensor(*map(self.make, parts), list(shape), True)

    def other_sparse_forms(self, dense: Array) -> Forms:
        for sparse_dims in range(1, dense.ndim + 1):
            yield f"coo with {sparse_dims} sparse dimensions", self.make(dense).to_sparse_coo(sparse_dims)
        if dense.ndim in (2, 3):
            yield "csr", self.make(dense).to_sparse_csr()
        if dense.ndim == 2:
            yield "transposed", paddle.sparse.transpose(self.make(dense.T).to_sparse_coo(2), [1, 0])

    def read_sparse(self, x: Any) -> tuple[str, Array, Array, Shape]:
        if x.is_sparse_coo():
            return "coo", self.read(x.indices()), self.read(x.values()), tuple(x.shape)
        indices = csr_indices(self.read(x.crows()), self.read(x.cols()))
        return "csr", indices, self.read(x.values()), tuple(x.shape)

    def sparse_values(self, x: Any) -> Any:
        return x.values()

    def densify(self, x: Any) -> Array:
        return self.read(x.to_dense())

    def multiply(self, x: Any, dense: Array) -> Array | None:
        device = self.device(x)
        return None if device == "cpu" else self.read(paddle.sparse.matmul(x, self.make(dense, device)))

    def _pull(self, fn: Function, inputs: Sequence[Any], seeds: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        nested = not all(x.stop_gradient for x in inputs)
        for x in inputs:
            x.stop_gradient = False
        outputs = list(fn(*inputs))
        return outputs, paddle.grad(outputs, list(inputs), list(seeds), create_graph=nested)

    def operations(self) -> Operations:
        return super().operations() | {
            "concatenation": lambda x: paddle.concat([x, x], -1),
            "gather": lambda x: paddle.gather(x, positions(self, x, 0)),
            "a cast": lambda x: x.astype("float32"),
            "its compiler": for_float32(_compiled_square()),
            "its autograd": _gradient,
        }

    def writes(self) -> Operations:
        return super().writes() | {"add_": lambda x: x.add_(like(self, x, x.shape))}

    def tracked(self, x: Any) -> Any:
        x.stop_gradient = False
        return x

    def later_writes(self) -> Operations:
        def step(x: Any) -> None:
            weight = self.tracked(x.detach())
            weight.sum().backward()
            paddle.optimizer.SGD(1.0, [weight]).step()

        return {
            "an in-place operation": lambda x: x.detach().subtract_(paddle.ones_like(x)),
            "an optimiser step": step,
        }

    def later_moves(self) -> Operations:
        def free(x: Any) -> bool:
            x._clear_data()
            return True

        def grow(x: Any) -> bool:
            x.detach().resize_([64 * x.size])
            return True  # it has more elements than memory until an operation fills it

        return {"resize_": grow, "freeing its data": free, "sending to a process": send}

    def modes(self) -> dict[str, Mode]:
        def in_static_graph(make: Callable[[], Any]) -> Array:
            paddle.enable_static()
            try:
                with paddle.static.program_guard(paddle.static.Program()):
                    return np.asarray(paddle.static.Executor().run(fetch_list=[make() * 2])[0])
            finally:
                paddle.disable_static()

        def compiled(full_graph: bool) -> Mode:
            def run(make: Callable[[], Any]) -> Array:
                def double(two: Any) -> Any:
                    return two * _dense(make())

                return self.read(
                    paddle.jit.to_static(double, full_graph=full_graph, backend=None)(paddle.full([], 2.0))
                )

            return run

        return {
            "a static graph": in_static_graph,
            "to_static": compiled(False),
            "a full graph": compiled(True),
        }

    def make_sharded(self, values: Array, dimension: int | None) -> Any:
        dist = paddle.distributed
        placement = dist.Replicate() if dimension is None else dist.Shard(dimension)
        return dist.shard_tensor(self.make(values), dist.ProcessMesh([0], dim_names=["x"]), [placement])

    def local_shards(self, x: Any) -> list[Any]:
        return [x._local_value()]

    def make_sparse(self, dense: Array, layout: str, device: str = "cpu") -> Any:
        if dense.dtype == bool and device == "cpu":  # which Paddle stores, but has no kernel to make
            return super().make_sparse(dense, layout)
        x = self.make(dense, device)
        return x.to_sparse_csr() if layout == "csr" else x.to_sparse_coo(dense.ndim)

    def sparse_operations(self) -> Operations:
        def native(x: Any) -> Any:
            return self.make_sparse(self.densify(x), self.read_sparse(x)[0], self.device(x))

        return super().sparse_operations() | {
            "a sum with a native one": lambda x: paddle.sparse.add(x, native(x)).to_dense(),
            "transposing": lambda x: paddle.sparse.transpose(x, [1, 0]).to_dense(),
            "a slice": lambda x: paddle.sparse.slice(x, [0, 1], [1, 0], [4, 5]).to_dense(),
            "reshape": lambda x: paddle.sparse.reshape(x, [2, 12]).to_dense(),
            "sum": lambda x: paddle.sparse.sum(x).to_dense(),
            "a function of its values": lambda x: paddle.sparse.square(x).to_dense(),
        }

    def clean_ups(self) -> Operations:
        return {"coalesce": lambda x: paddle.sparse.coalesce(x) if x.is_sparse_coo() else None}


def _dense(x: Any) -> Any:
    return x.to_dense() if isinstance(x, paddle.Tensor) and x.is_sparse() else x


def _square(x: Any) -> Any:
    return (x * x).reshape([-1])


@functools.cache
def _compiled_square() -> Any:
    return paddle.jit.to_static(_square, full_graph=True, backend=None)


def _gradient(x: Any) -> Any:
    leaf = x.detach()
    leaf.stop_gradient = False
    return paddle.grad((leaf * leaf).sum(), leaf)[0]
