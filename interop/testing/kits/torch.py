import functools
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch

from interop.testing.kit import Forms, Function, Kit, Mode, Views
from interop.testing.operations import Operations, for_float32, like, without
from interop.testing.samples import (
    SLOW_CYCLES,
    Array,
    Shape,
    csr_indices,
    csr_parts,
    rows_of,
    send,
    strided_views,
)

with warnings.catch_warnings(action="ignore"):  # torch's once-only notices about sparse tensors
    torch.zeros(1, 1).to_sparse_csr()


class NativeKit(Kit):
    channel_axis = 1
    _layer_library = "torch"
    _has_higher_derivatives = True

    def make(self, values: Array, device: str = "cpu") -> Any:
        if values.dtype.name == "float4_e2m1fn":
            halves = values.view(np.uint8)
            return self.make(halves[..., 0::2] + 16 * halves[..., 1::2], device).view(torch.float4_e2m1fn_x2)
        result = torch.empty(values.shape, dtype=getattr(torch, values.dtype.name), device=device)
        if values.size:
            raw = torch.frombuffer(bytearray(values.tobytes()), dtype=torch.uint8)
            result.view(-1).view(torch.uint8).copy_(raw)
        return result

    def views(self, values: Array, device: str = "cpu") -> Views:
        x = self.make(values, device)
        yield from strided_views(x, values)
        yield "permuted", x.permute(2, 0, 1), values.transpose(2, 0, 1)
        yield "broadcast", x[:1].expand(x.shape), np.broadcast_to(values[:1], values.shape)
        yield "parameter", torch.nn.Parameter(x, requires_grad=x.is_floating_point()), values

    def read(self, x: Any) -> Array:
        if x.dtype is torch.float4_e2m1fn_x2:
            halves = np.stack(np.divmod(self.read(x.view(torch.uint8)), 16)[::-1], -1)
            return halves.reshape(*x.shape[:-1], 2 * x.shape[-1]).view("float4_e2m1fn")
        dtype = np.dtype(str(x.dtype).removeprefix("torch."))
        plain = torch.empty(x.shape, dtype=x.dtype).copy_(x.detach())
        raw = plain.view(-1).view(torch.uint8).numpy().tobytes() if plain.numel() else b""
        return np.frombuffer(raw, dtype).reshape(tuple(x.shape))

    def address(self, x: Any) -> int:
        return int(x.data_ptr())

    def device(self, x: Any) -> str:
        return str(x.device)

    def is_tensor(self, x: Any) -> bool:
        return isinstance(x, torch.Tensor)

    def operate(self, x: Any) -> Array:
        return self.read(torch.stack([x, x])[1])

    def overwrite(self, x: Any) -> bool:
        x.detach().zero_()
        return True

    def _late(self, x: Any) -> Any:
        late = torch.zeros_like(x)
        if x.is_cuda:
            with torch.cuda.device(x.device):
                torch.cuda._sleep(SLOW_CYCLES)
        return late.copy_(x)

    def _side_stream(self, device: str) -> AbstractContextManager[Any]:
        return nullcontext() if device == "cpu" else torch.cuda.stream(torch.cuda.Stream(device))

    def ragged_forms(self, values: Array, offsets: Array, device: str = "cpu") -> Forms:
        nest = torch.nested.nested_tensor_from_jagged
        yield "jagged", nest(self.make(values, device), self.make(offsets.astype(np.int64), device))
        if rows := rows_of(values, offsets):
            gap, lengths = np.zeros((1, *values.shape[1:]), values.dtype), np.diff(offsets).astype(np.int64)
            spread = np.concatenate([part for row in rows for part in (gap, row)])
            starts = np.minimum(offsets + np.arange(1, len(offsets) + 1), len(spread))
            yield "holes", nest(*(self.make(part, device) for part in (spread, starts, lengths)))
            with warnings.catch_warnings(action="ignore"):  # that this layout is a prototype
                strided = torch.nested.nested_tensor([self.make(row, device) for row in rows])
            yield "strided", strided

    def ragged_parts(self, x: Any) -> tuple[Any, Any]:
        assert x.layout is torch.jagged
        assert x.lengths() is None
        return x.values(), x.offsets()

    def sparse_forms(self, indices: Array, values: Array, shape: Shape) -> Forms:
        options = {"size": shape, "check_invariants": False}
        coo = torch.sparse_coo_tensor(self.make(indices), self.make(values), is_coalesced=True, **options)
        yield "coo", coo
        if parts := csr_parts(indices, values, shape):
            yield "csr", torch.sparse_csr_tensor(*map(self.make, parts), **options)

    def other_sparse_forms(self, dense: Array) -> Forms:
        x = self.make(dense)
        for sparse_dims in range(1, dense.ndim + 1):
            yield f"coo with {sparse_dims} sparse dimensions", x.to_sparse(sparse_dims)
        for dense_dims in range(dense.ndim - 1):
            for layout in (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc):
                block = (2, 2) if layout in (torch.sparse_bsr, torch.sparse_bsc) else None
                form = x.to_sparse(layout=layout, blocksize=block, dense_dim=dense_dims)
                yield f"{layout}, {dense_dims} dense", form

    def read_sparse(self, x: Any) -> tuple[str, Array, Array, Shape]:
        if x.layout is torch.sparse_coo:
            assert x._indices().is_contiguous()
            return "coo", self.read(x._indices()), self.read(x._values()), tuple(x.shape)
        indices = csr_indices(self.read(x.crow_indices()), self.read(x.col_indices()))
        return "csr", indices, self.read(x.values()), tuple(x.shape)

    def sparse_values(self, x: Any) -> Any:
        return x._values() if x.layout is torch.sparse_coo else x.values()

    def densify(self, x: Any) -> Array:
        return self.read(x.to_dense())

    def multiply(self, x: Any, dense: Array) -> Array | None:
        return self.read(x @ self.make(dense, self.device(x)))

    def flags_canonical(self, x: Any) -> bool | None:
        return bool(x.is_coalesced()) if x.layout is torch.sparse_coo else None

    def _pull(self, fn: Function, inputs: Sequence[Any], seeds: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        nested = any(x.requires_grad for x in inputs)
        outputs = list(fn(*[x.requires_grad_() for x in inputs]))
        gradients = list(torch.autograd.grad(outputs, inputs, seeds, create_graph=nested))
        return [y if nested else y.detach() for y in outputs], gradients

    def operations(self) -> Operations:
        common = without(super().operations(), "item at a position")
        return common | {
            # torch has no batched product of 8-bit floats, which its own views need too.
            "matmul": lambda x: common["matmul"](x[-1] if "float8" in str(x.dtype) else x),
            "concatenation": lambda x: torch.cat([x, x], -1),
            "a cast": lambda x: x.to(torch.float32),
            "its compiler": for_float32(_compiled),
            "its autograd": _gradient,
            "torch.save": _saved_and_loaded,
        }

    def writes(self) -> Operations:
        return super().writes() | {"out=": lambda x: torch.add(like(self, x, x.shape), 1, out=x)}

    def tracked(self, x: Any) -> Any:
        return x.requires_grad_()

    def can_be_kept(self, x: Any) -> bool:
        if x.is_cuda:
            return not x.untyped_storage().resizable()
        can_swap = hasattr(torch.UntypedStorage, "_swap_data_ptr_") and not x.is_pinned()
        return bool(x.is_shared() or (can_swap and os.environ.get("INTEROP_PUBLIC_ROUTES") != "1"))

    def later_writes(self) -> Operations:
        def step(x: Any) -> None:
            x.grad = torch.ones_like(x)
            torch.optim.SGD([x], lr=1).step()

        return {"an in-place operation": lambda x: x.detach().sub_(1), "an optimiser step": step}

    def later_moves(self) -> Operations:
        def resizable(x: Any) -> Any:
            if x.is_cpu and x.is_shared():
                raise RuntimeError("torch itself crashes when it resizes shared memory")
            return x

        def grow(x: Any) -> None:
            resizable(x).detach().resize_(64 * x.numel())

        def free(x: Any) -> bool:
            resizable(x).untyped_storage().resize_(0)
            return True

        def replace(x: Any) -> None:
            x.data = x.detach().clone()

        moves = {"resize_": grow, "freeing the storage": free, "replacing its data": replace}
        return moves | {"share_memory_": lambda x: x.share_memory_() is None, "sending to a process": _send}

    def modes(self) -> dict[str, Mode]:
        def under(context: Callable[[], Any]) -> Mode:
            def run(make: Callable[[], Any]) -> Array:
                with context():
                    result = make() * 2
                return self.read(result.to_dense())

            return run

        def inside(transform: Callable[[Any], Any]) -> Mode:
            return lambda make: self.read(transform(lambda two: make().to_dense() * two)(torch.tensor(2.0)))

        def compiled(fn: Any) -> Any:
            torch.compiler.reset()  # or it would soon stop compiling this function again
            return torch.compile(fn, backend="eager")

        modes = {
            "inference mode": under(torch.inference_mode),
            "a default device": under(lambda: torch.device("meta")),
            "torch.compile": inside(compiled),
            "torch.vmap": inside(lambda fn: lambda two: torch.vmap(fn)(two[None])[0]),
        }
        if hasattr(torch.jit, "trace"):
            modes["tracing"] = inside(lambda fn: torch.jit.trace(fn, torch.tensor(1.0), check_trace=False))
        return modes

    @property
    def has_shards(self) -> bool:
        return sys.platform == "linux"  # where gloo can be kept to the loopback interface by one name

    def make_sharded(self, values: Array, dimension: int | None) -> Any:
        from torch.distributed import tensor

        if not torch.distributed.is_initialized():
            os.environ["GLOO_SOCKET_IFNAME"] = "lo"
            torch.distributed.init_process_group(
                "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
            )
        placement = tensor.Replicate() if dimension is None else tensor.Shard(dimension)
        return tensor.distribute_tensor(self.make(values), tensor.init_device_mesh("cpu", (1,)), [placement])

    def local_shards(self, x: Any) -> list[Any]:
        return [x.to_local()]

    def make_sparse(self, dense: Array, layout: str, device: str = "cpu") -> Any:
        return self.make(dense, device).to_sparse(layout=getattr(torch, f"sparse_{layout}"))

    def sparse_operations(self) -> Operations:
        def native(x: Any) -> Any:
            return x.to_dense().to_sparse(layout=x.layout)

        return super().sparse_operations() | {
            "a sum with a native one": lambda x: (x + native(x)).to_dense(),
            "a product with a native one": lambda x: (native(x) * x).to_dense(),
            "matmul": lambda x: x @ like(self, x.to_dense(), (x.shape[1], 2)),
            "a row": lambda x: x[3].to_dense(),
            "transposing": lambda x: x.t().to_dense(),
            "sum": lambda x: x.sum(),
            "other layouts": lambda x: (x.to_sparse_csc().to_dense(), x.to_sparse_coo().to_dense()),
            "its autograd": lambda x: _gradient(x).to_dense(),
            "pickling": lambda x: _saved_and_loaded(x).to_dense(),
        }

    def clean_ups(self) -> Operations:
        return {"coalesce": torch.Tensor.coalesce}


def _send(x: Any) -> None:
    if x.is_cpu:  # a process cannot open its own handle to GPU memory
        send(x)


def _square(x: Any) -> Any:
    return (x * x).reshape(-1)


@functools.cache
def _compiled_square() -> Any:
    return torch.compile(_square, backend="aot_eager", dynamic=False)


def _compiled(x: Any) -> Any:
    compiled = _compiled_square()
    with torch._dynamo.config.patch(recompile_limit=256):  # each layout is compiled anew
        return compiled(x)


def _gradient(x: Any) -> Any:
    leaf = x.detach().requires_grad_()
    return torch.autograd.grad((leaf.to_dense() ** 2).sum(), leaf)[0]


def _saved_and_loaded(x: Any) -> Any:
    file = io.BytesIO()
    torch.save(x, file)
    file.seek(0)
    return torch.load(file)
