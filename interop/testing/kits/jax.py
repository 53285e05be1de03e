from collections.abc import Callable, Sequence
from functools import cache, partial
from operator import methodcaller
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import sparse

from interop.backend import split_device
from interop.testing.kit import Forms, Function, Kit, Mode
from interop.testing.operations import Operations, ends, for_float32, like, pickled
from interop.testing.samples import Array, Shape, aligned, csr_indices, csr_parts, send

# This compiles twice as fast.
_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


@partial(_jit, static_argnums=1)
def _behind_products(x: Any, side: int) -> Any:
    start = jnp.full((side, side), jnp.abs(x.ravel()[0]) + 1, jnp.float32)
    end = jax.lax.fori_loop(0, Kit._slow_products, lambda _, matrix: jnp.tanh(matrix @ matrix), start)
    return jnp.where(end[0, 0] > 0, x, 0)


class NativeKit(Kit):
    _layer_library = "flax"
    _has_higher_derivatives = True
    pads_with_large_indices = True

    def make(self, values: Array, device: str = "cpu") -> Any:
        kind, index = split_device(device)
        return jax.device_put(aligned(values), jax.devices(kind)[index]).block_until_ready()

    def read(self, x: Any) -> Array:
        return np.array(jax.device_get(x))

    def address(self, x: Any) -> int:
        return int(x.unsafe_buffer_pointer())

    def device(self, x: Any) -> str:
        device = (x if isinstance(x, jax.Array) else x.data).device
        return f"{device.platform.replace('gpu', 'cuda')}:{device.local_hardware_id}".replace("cpu:0", "cpu")

    def is_tensor(self, x: Any) -> bool:
        return isinstance(x, jax.Array)

    def operate(self, x: Any) -> Array:
        return self.read(jnp.copy(x))

    def _late(self, x: Any) -> Any:
        return _behind_products(x, 16 if self.device(x).startswith("cpu") else self._slow_side)

    def sparse_forms(self, indices: Array, values: Array, shape: Shape) -> Forms:
        options = {"shape": shape, "indices_sorted": True, "unique_indices": True}
        yield "coo", sparse.BCOO((self.make(values), self.make(indices.T)), **options)
        if parts := csr_parts(indices, values, shape):
            yield "csr", sparse.BCSR(tuple(map(self.make, parts[::-1])), **options)

    def other_sparse_forms(self, dense: Array) -> Forms:
        room = dense.size + 3
        for batch in range(dense.ndim):
            for trailing in range(dense.ndim - batch):
                options = {"n_batch": batch, "n_dense": trailing, "nse": room}
                yield f"BCOO {options}", jax.jit(partial(sparse.BCOO.fromdense, **options))(dense)
                if dense.ndim - batch - trailing == 2:
                    yield f"BCSR {options}", jax.jit(partial(sparse.BCSR.fromdense, **options))(dense)
        if dense.ndim == 2:
            for kind in (sparse.COO, sparse.CSR, sparse.CSC):
                yield kind.__name__, kind.fromdense(dense, nse=room)

    def read_sparse(self, x: Any) -> tuple[str, Array, Array, Shape]:
        if isinstance(x, sparse.BCOO):
            return "coo", self.read(x.indices).T, self.read(x.data), x.shape
        return "csr", csr_indices(self.read(x.indptr), self.read(x.indices)), self.read(x.data), x.shape

    def sparse_values(self, x: Any) -> Any:
        return x.data

    def densify(self, x: Any) -> Array:
        return np.asarray(x.todense())

    def multiply(self, x: Any, dense: Array) -> Array | None:
        return np.asarray(x @ self.make(dense, self.device(x)))

    def flags_canonical(self, x: Any) -> bool | None:
        return bool(x.indices_sorted and x.unique_indices)

    def _pull(self, fn: Function, inputs: Sequence[Any], seeds: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        outputs, pull = jax.vjp(lambda *xs: list(fn(*xs)), *inputs)
        # JAX's complex gradients are the conjugates of the others'.
        return outputs, [gradient.conj() for gradient in pull([seed.conj() for seed in seeds])]

    def operations(self) -> Operations:
        """Each operation is compiled for each dtype and shape, so other dtypes have them in one program."""
        common = super().operations()
        alone = common | {
            "concatenation": lambda x: jnp.concatenate([x, x], -1),
            "a cast": lambda x: x.astype(jnp.int16),
            "compiling ahead of time": lambda x: _compiled_for(x.shape, x.device)(x),
            "its autograd": _gradient,
        }
        uncompiled = {name: common[name] for name in ("item at a position", "tolist", "pickling")}
        alone = {name: for_float32(operation) for name, operation in alone.items()}
        return alone | uncompiled | {"its compiler": _compiled}

    def writes(self) -> Operations:
        return {"an indexed update": for_float32(lambda x: x.at[..., 0].set(1))}

    def make_own(self, values: Array, device: str = "cpu") -> Any:
        return jnp.copy(self.make(values, device))

    def later_moves(self) -> Operations:
        def donate(x: Any) -> bool:
            _donating(x).block_until_ready()
            return bool(x.is_deleted())

        return {"donation": donate, "delete": lambda x: x.delete() is None, "sending to a process": send}

    def modes(self) -> dict[str, Mode]:
        def double(make: Callable[[], Any], two: Any) -> Any:
            x = make()
            return two * (x if isinstance(x, jax.Array) else x.todense())

        def beside_shards(make: Callable[[], Any]) -> Array:
            mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")), "rows")
            twos = jax.device_put(np.full((4, 1), 2, np.float32), jax.NamedSharding(mesh, jax.P("rows")))
            return self.read(double(make, twos))

        def on_second_device(make: Callable[[], Any]) -> Array:
            with jax.default_device(jax.devices("cpu")[1]):
                result = double(make, jnp.float32(2))
            assert self.device(result) == "cpu:1"
            return self.read(result)

        def guarded(make: Callable[[], Any]) -> Array:
            with jax.transfer_guard("disallow"):
                x = make()
            return self.read(double(lambda: x, 2))

        return {
            "jit": lambda make: self.read(jax.jit(partial(double, make))(np.float32(2))),
            "several devices": beside_shards,
            "a default device": on_second_device,
            "a transfer guard": guarded,
        }

    def _add_devices(self) -> None:
        jax.config.update("jax_num_cpu_devices", 2)

    def make_sharded(self, values: Array, dimension: int | None) -> Any:
        axes = jax.P() if dimension is None else jax.P(*[None] * dimension, "x")
        return jax.device_put(values, jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu"), "x"), axes))

    def local_shards(self, x: Any) -> list[Any]:
        return [shard.data for shard in x.addressable_shards]

    def make_sparse(self, dense: Array, layout: str, device: str = "cpu") -> Any:
        x = (sparse.BCSR if layout == "csr" else sparse.BCOO).fromdense(
            self.make((dense != 0).astype("f4"), device)
        )
        x.data = self.make(dense[dense != 0], device)  # fromdense would compile for each dtype
        return x

    def sparse_operations(self) -> Operations:
        def native(x: Any) -> Any:
            return type(x).fromdense(x.todense())

        return {
            "making it dense": for_float32(self.densify),
            "its index dtype": lambda x: x.indices.dtype.itemsize,
            "matmul": for_float32(lambda x: x @ like(self, x.data, (x.shape[1], 2))),
            "a sum with a native one": for_float32(lambda x: (x + native(x)).todense()),
            "transposing": for_float32(lambda x: x.T.todense()),
            "sum": for_float32(lambda x: x.sum(0).todense()),
            "its compiler": _compiled_products,
            "pickling": lambda x: self.read_sparse(pickled(x))[2].sum(),
        }

    def clean_ups(self) -> Operations:
        return {name: for_float32(methodcaller(name)) for name in ("sum_duplicates", "sort_indices")}


def _many_operations(x: Any) -> tuple[Any, ...]:
    picked = x[..., np.array(ends(x, -1))].at[0].set(1)
    joined = jnp.concatenate([x.reshape(-1), picked.reshape(-1)])
    product = x @ x.mT if x.ndim > 1 else x @ x
    return joined.astype(jnp.float32), x.sum(0), jnp.where(x == x[0], x, x[-1]), product


_donating = _jit(lambda x: x - 1, donate_argnums=0)
_compiled = _jit(_many_operations)
_compiled_products = _jit(lambda x: (x.todense(), x @ jnp.ones((x.shape[1], 2), x.dtype)))
_gradient = jax.jit(jax.grad(lambda x: (x * x).sum()))


@cache
def _compiled_for(shape: tuple[int, ...], device: Any) -> Any:
    sharding = jax.device_put(np.zeros(0, np.float32), device).sharding
    return _compiled.lower(jax.ShapeDtypeStruct(shape, jnp.float32, sharding=sharding)).compile()
