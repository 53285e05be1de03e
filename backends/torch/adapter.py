"""The adapter for PyTorch."""

import weakref
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import repeat
from typing import Any

import torch
from torch.utils import dlpack

from interop.backend import (
    ALL_DTYPES,
    FLOAT8_DTYPES,
    STANDARD_DTYPES,
    Buffer,
    Capabilities,
    Deferred,
    Exchange,
    InteropTypeError,
    Ragged,
    Sharded,
    Shortcuts,
    Sparse,
    SparseCapabilities,
    Spec,
    Streams,
    Tensor,
    dtype_error,
    order_streams,
    traced_error,
)

from . import containers, float4, shortcut
from .devices import DeviceAdapter
from .own_calls import STAND_INS, Calls, is_transformed, prove_graph_test
from .ragged import RaggedAdapter, nested_shape
from .shards import ShardAdapter
from .sparse import LAYOUTS, SparseAdapter, export_sparse

_DTYPES = {name: getattr(torch, name) for name in ALL_DTYPES if hasattr(torch, name)}
_KNOWN_DTYPES = frozenset(_DTYPES.values())
# Older versions' capsules cannot carry these, so they travel as bytes.
_FLOAT8_NAMES = {dtype: name for name, dtype in _DTYPES.items() if name in FLOAT8_DTYPES}
# torch.int4 and torch.uint4 are only names, which no operation takes.
_PACKED = frozenset([float4.NAME] if float4.PACKED else ())
_Tensor, _STRIDED = torch.Tensor, torch.strided


class Adapter(ShardAdapter, SparseAdapter, RaggedAdapter, DeviceAdapter):
    name = "torch"
    aliases = ("pytorch",)
    types = (torch.Tensor,)
    capabilities = Capabilities(
        dtypes=frozenset(_DTYPES) | _PACKED,
        copied_dtypes=_PACKED,
        packed_dtypes=_PACKED,
        strides="forward",
        release="taking_gil",  # torch lets go of the GIL while it frees a tensor
        stream_ordered=True,
        sharded=True,
        sparse=SparseCapabilities(
            # The others can be stored, but not even made dense again.
            dtypes=STANDARD_DTYPES - {"uint16", "uint32", "uint64"} | {"bfloat16"},
            index_form="axes_first",
            csr_index_dtypes=("int64", "int32"),
            max_elements=2**63 - 1,
            more_layouts=frozenset({"csc", "bsr"}),
            csr_batches="equal",
        ),
    )

    def __init__(self) -> None:
        self._has_cuda = torch.backends.cuda.is_built()
        self._is_tracing: Callable[[], bool] = torch.jit.is_tracing
        self._borrow: Callable[[Tensor, Any], Buffer] = _borrow_by_capsule
        self._can_anchor = False

    def shortcuts(self) -> Shortcuts:
        self._is_tracing = self.fast_path("tracer state", _prove_tracer_state) or self._is_tracing
        if exchange := self.fast_path("C exchange API", _prove_exchange):
            self._borrow = exchange.borrow
        self._can_anchor = bool(self.fast_path("storage swap", _prove_anchor))
        uses_cuda = torch.cuda.is_initialized if self._has_cuda else None
        exporter = partial(shortcut.exporter, self._is_tracing, self._borrow, self._can_anchor, uses_cuda)
        return Shortcuts(
            export=exporter(),
            read=exporter(True),
            import_dense=exchange.import_dense if exchange else None,
            stack=shortcut.stacker(self._is_tracing, exchange.stack, uses_cuda) if exchange else None,
        )

    def export(self, x: Tensor, streams: Streams) -> Buffer | Deferred | Sparse | Ragged | Sharded:
        if type(x).__name__ == "NestedTensor":  # each of whose attributes takes microseconds
            return self._export_jagged(x)
        if sharding := self.sharding_of(x):
            return self._export_sharded(x, sharding)
        _require_values(x, self._is_tracing())
        if x.is_nested:
            return self._export_strided_rows(x)
        if x.layout in LAYOUTS and x.dtype in _KNOWN_DTYPES:
            return export_sparse(x)
        found = self.describe(x)
        if x.dtype is float4.PACKED and x.layout is _STRIDED:
            return Deferred("torch packs its values in pairs", found, lambda: float4.unpack(x))
        if x.dtype not in _KNOWN_DTYPES:
            raise dtype_error(found.dtype)
        if x.layout is not _STRIDED:
            return Deferred("it is in an opaque layout", found, lambda: x.detach().to_dense())
        x = _Tensor.as_subclass(x, _Tensor).detach()
        if not x._is_zerotensor():
            _require_storage(x)
        is_pinned = x.is_cpu and self._has_cuda and torch.cuda.is_initialized() and x.is_pinned()
        if is_pinned:
            self._finish_downloads()
        if x.is_conj() or x.is_neg() or x._is_zerotensor():
            reason = "torch has not yet applied its conjugation, negation or zeros"
            return Deferred(reason, found, lambda: self.copy(x, found.device, found.dtype))
        # torch's allocators do not recognise a slice of pinned or GPU memory, and would stop recording the
        # streams that use it. So those cannot be anchored.
        if x.is_cpu:
            return shortcut.export_host(x, self._borrow, self._can_anchor and not is_pinned)
        if not found.device.startswith("cuda"):
            return Deferred(f"it is on {found.device}", found, lambda: self.copy(x, "cpu", found.dtype))
        order_streams(found.device, self.stream(found.device), streams(found.device))
        buffer = _borrow_by_capsule(x, None)
        buffer.movable = x.untyped_storage().resizable()
        return buffer

    def import_dense(self, buffer: Buffer) -> Tensor:
        if buffer.dtype == float4.NAME:
            return float4.pack(buffer).feed(dlpack.from_dlpack).view(float4.PACKED)
        if buffer.dtype in FLOAT8_DTYPES:
            return buffer.view("uint8").feed(dlpack.from_dlpack).view(_DTYPES[buffer.dtype])
        return buffer.feed(dlpack.from_dlpack)

    def row_views(self, x: Tensor) -> Callable[[int | slice], Any] | None:
        alias = self._alias(x)
        return None if alias is None else alias.__getitem__

    def _alias(self, x: Tensor) -> Tensor | None:
        """It shares the count of writes with `x`."""
        alias = (x if type(x) is _Tensor else _Tensor.as_subclass(x, _Tensor)).detach()
        return alias if self.is_plain(alias) and not (alias.is_conj() or alias.is_neg()) else None

    def all_row_views(self, x: Tensor) -> list[Tensor] | None:
        alias = self._alias(x)
        if alias is None:
            return None
        return self._unbind(alias) if self._unbind else [alias[index] for index in range(len(alias))]

    @cached_property
    def _unbind(self) -> Callable[[Tensor], list[Tensor]] | None:
        return self.fast_path("writable unbind", _prove_unbind)

    def describe(self, x: Tensor) -> Spec:
        if x.is_nested:
            return Spec(
                self.name, _name_of(x.dtype), nested_shape(x), self.device_of(x), "ragged", x.requires_grad
            )
        layout = LAYOUTS.get(x.layout, "dense")
        return Spec(
            self.name,
            _name_of(x.dtype),
            _shape_of(x),
            self.device_of(x),
            layout,
            x.requires_grad,
            self.sharding_of(x),
        )

    def is_plain(self, x: Tensor) -> bool:
        return x.layout is _STRIDED and x.dtype in _KNOWN_DTYPES and not x.is_nested

    def open_container(self, node: Any) -> Any:
        return containers.open_node(node)

    def read_template(self, leaf: Any) -> tuple[Spec, None] | None:
        if not (isinstance(leaf, _Tensor) and leaf.is_meta):
            return None
        return Spec(
            self.name,
            _name_of(leaf.dtype),
            _shape_of(leaf),
            sharding=self.sharding_of(leaf),
        ), None

    def with_thread_settings(self, work: Callable[[], Any]) -> Callable[[], Any] | None:
        if self._calls.in_graph(()):  # a mode that belongs to this thread
            return None
        inference, recording = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
        device = torch.get_default_device()
        casts = {
            kind: torch.get_autocast_dtype(kind)
            for kind in ("cpu", "cuda")
            if torch.is_autocast_enabled(kind)
        }

        def carried() -> Any:
            with torch.inference_mode(inference), torch.set_grad_enabled(recording), ExitStack() as stack:
                if device.type != "cpu":
                    stack.enter_context(device)
                for kind, dtype in casts.items():
                    stack.enter_context(torch.autocast(kind, dtype))
                return work()

        return carried

    def own_calls(self) -> Calls:
        return self._calls

    @cached_property
    def _calls(self) -> Calls:
        return Calls(self.name, self.fast_path("graph state", prove_graph_test))

    def gradients(self) -> Any:
        from .gradients import Primitives

        return Primitives()

    def models(self) -> Any:
        from .layers import TorchModels

        return TorchModels()


def _name_of(dtype: Any) -> str:
    return float4.NAME if dtype is float4.PACKED else str(dtype).removeprefix("torch.")


def _shape_of(x: Tensor) -> tuple[int, ...]:
    return float4.unpacked_shape(x) if x.dtype is float4.PACKED else tuple(x.shape)


def _prove_exchange() -> Exchange | None:
    exchange, sample = Exchange(_Tensor), torch.arange(3, device="cpu")[1:]
    back = exchange.import_dense(exchange.borrow(sample, sample))
    return exchange if back.data_ptr() == sample.data_ptr() and back.tolist() == [1, 2] else None


def _prove_anchor() -> bool | None:
    sample = torch.arange(3, device="cpu")
    address, holder = sample.data_ptr(), weakref.ref(shortcut.anchor(sample.untyped_storage()))
    held: Any = holder()
    right = held is shortcut.anchor(sample.untyped_storage()) and held.resizable()
    return (
        right and sample.data_ptr() == held.data_ptr() == address and sample.tolist() == [0, 1, 2]
    ) or None


def _prove_unbind() -> Callable[[Tensor], list[Tensor]] | None:
    autograd = torch._C._autograd
    mark, ordinary = autograd._set_creation_meta, autograd.CreationMeta.DEFAULT

    def unbind(x: Tensor) -> list[Tensor]:
        """Unlike x[i], a row from unbind refuses `row += parameter`, unless its mark is taken off."""
        rows = list(x.unbind())
        if not x.is_inference():  # whose rows have no such mark
            deque(map(mark, rows, repeat(ordinary)), 0)
        return rows

    with torch.inference_mode(False), torch.enable_grad():
        row = unbind(torch.zeros(2, device="cpu"))[0]
        row += torch.ones((), device="cpu", requires_grad=True)
    return unbind if row.requires_grad else None


def _borrow_by_capsule(x: Tensor, storage: Any) -> Buffer:
    dtype = _FLOAT8_NAMES.get(x.dtype)
    carrier = x.detach().view(torch.uint8) if dtype else x.detach()
    return Buffer.from_capsule(dlpack.to_dlpack(carrier)).view(dtype, keep=storage)


def _prove_tracer_state() -> Any:
    return torch._C._is_tracing if torch._C._is_tracing() == torch.jit.is_tracing() else None


def _require_values(x: Tensor, tracing: bool) -> None:
    """Refuses the tensors that only stand for values."""
    kind = type(x).__name__
    if tracing or kind in STAND_INS or is_transformed(x):
        raise traced_error("The torch tensor")
    if x.is_meta or isinstance(x, torch.nn.parameter.UninitializedTensorMixin):
        raise InteropTypeError(
            "The torch tensor is a meta or uninitialised one, with no values.", "Materialise it."
        )
    if type(x).__torch_dispatch__ is not _Tensor.__torch_dispatch__ and not x.is_nested:
        advice = {"MaskedTensor": "x.to_tensor(fill_value)"}
        raise InteropTypeError(
            f"A {kind} wraps other tensors and has no memory of its own.",
            f"Convert {advice.get(kind, 'the plain tensor that it stands for')} instead.",
        )


def _require_storage(x: Tensor) -> None:
    last = x.storage_offset() + sum(
        (extent - 1) * step for extent, step in zip(x.shape, x.stride(), strict=True)
    )
    if x.numel() and (last + 1) * x.itemsize > x.untyped_storage().nbytes():
        raise shortcut.freed_error()
