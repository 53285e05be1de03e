"""torch's own differentiable calls."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch.autograd import forward_ad

from interop.backend import OwnCalls, Sharding, Tensor

from . import float4, shards, shortcut
from .sparse import silence_sparse_notices

GraphTest = Callable[[Sequence[Tensor]], bool]
_BLOCKED = (torch.sparse_bsr, torch.sparse_bsc)


class Calls(OwnCalls):
    def __init__(self, name: str, quick_test: GraphTest | None) -> None:
        super().__init__(name, attrgetter("requires_grad"))
        if quick_test:
            self.in_graph = quick_test  # type: ignore[assignment, method-assign]

    def in_graph(self, tensors: Sequence[Tensor]) -> bool:
        return torch.jit.is_tracing() or any(
            x.requires_grad or is_transformed(x) or type(x).__name__ in STAND_INS or _has_tangent(x)
            for x in tensors
        )

    def can_cast(self, source: str, result: str) -> bool:
        return True

    def copy(self, x: Tensor, dtype: str, device: str | None) -> Tensor:
        if (x.dtype is float4.PACKED) != (dtype == float4.NAME):  # for which torch has no kernel
            raise self.refusal("cast")
        if x.is_complex() and not dtype.startswith(("complex", "bool")):
            x = x.real  # torch would warn
        is_dense = x.layout is torch.strided
        return x.to(
            device and device.replace("rocm", "cuda"),
            float4.PACKED if dtype == float4.NAME else getattr(torch, dtype),
            copy=True,
            memory_format=torch.contiguous_format if is_dense else torch.preserve_format,
        )

    def with_layout(self, x: Tensor, layout: str) -> Tensor:
        if layout == "dense":
            return x.to_dense()
        silence_sparse_notices()
        wanted = getattr(torch, f"sparse_{layout}")
        if x.layout is not torch.strided and x.layout is not wanted:
            block = x.values().shape[-2:] if x.layout in _BLOCKED else (1, 1)
            x = x.to_sparse_coo().coalesce()  # the other ways between blocks and rows have no gradient
        else:
            block = (1, 1)
        if x.layout is not wanted:
            x = x.to_sparse(layout=wanted, blocksize=block if wanted in _BLOCKED else None)
        return x.coalesce() if wanted is torch.sparse_coo else x

    def with_sharding(self, x: Tensor, sharding: Sharding) -> Tensor:
        return shards.distribute(x, sharding)

    def stack(self, tensors: Sequence[Tensor]) -> Tensor:
        if tensors[0].layout is torch.strided:
            return torch.stack(list(tensors))
        return torch.stack([self.with_layout(x, "coo") for x in tensors]).coalesce()

    def concatenate(self, tensors: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(tensors))

    def split(self, x: Tensor, lengths: Sequence[int]) -> list[Any]:
        return list(x.split(list(lengths)))

    def pad(self, x: Tensor, shape: Sequence[int] | None, fill: Any) -> Tensor:
        if shape is None:
            return super().pad(x, shape, fill)
        for axis, wanted in enumerate(shape):  # its own pad takes the fill as a float
            if wanted > x.shape[axis]:
                block = (*x.shape[:axis], wanted - x.shape[axis], *x.shape[axis + 1 :])
                x = torch.cat([x, x.new_full(block, fill)], axis)
        return x

    def rows(self, x: Tensor, index: int | slice) -> Tensor:
        if x.layout is torch.strided:
            return x[index]
        # Slicing a sparse tensor has no gradient, and picking among its values has.
        whole = self.with_layout(x, "coo")
        start, stop = (index, index + 1) if isinstance(index, int) else (index.start, index.stop)
        indices = whole.indices()
        span = slice(*torch.searchsorted(indices[0], indices.new_tensor([start, stop])).tolist())
        if isinstance(index, int):
            indices, shape = indices[1:, span].contiguous(), x.shape[1:]
        else:
            indices = torch.cat([indices[:1, span] - start, indices[1:, span]])
            shape = (stop - start, *x.shape[1:])
        part = torch.sparse_coo_tensor(
            indices, whole.values()[span], shape, is_coalesced=True, check_invariants=False
        )
        return part.to_sparse_csr() if x.layout is torch.sparse_csr and part.ndim == x.ndim == 2 else part

    def unstack(self, x: Tensor) -> list[Any]:
        return list(x.unbind()) if x.layout is torch.strided else super().unstack(self.with_layout(x, "coo"))


STAND_INS = ("FakeTensor", "FunctionalTensor")


def is_transformed(x: Tensor) -> bool:
    """Whether torch.func has wrapped the tensor, which leaves it without storage."""
    if type(x) is not torch.Tensor or x.layout is not torch.strided or x.is_nested or x._is_zerotensor():
        return False
    try:
        x.untyped_storage().data_ptr()
    except RuntimeError:
        return True
    return False


def _has_tangent(x: Tensor) -> bool:
    return x.layout is torch.strided and forward_ad.unpack_dual(x).tangent is not None


def prove_graph_test() -> GraphTest | None:
    """It asks for the modes, and so also notices one that records ordinary tensors, as make_fx does."""
    state = torch._C
    keys = state._TorchDispatchModeKey.PROXY, state._TorchDispatchModeKey.FAKE

    def is_capturing() -> bool:
        return any(state._get_dispatch_mode(key) is not None for key in keys)

    modes = state._is_tracing, state._are_functorch_transforms_active, state._len_torch_dispatch_stack
    answers = [mode() for mode in (*modes, is_capturing)]
    is_right = all(isinstance(answer, int) for answer in (*answers, forward_ad._current_level))
    return shortcut.graph_test(*modes, is_capturing, forward_ad) if is_right else None
