"""The adapter for PaddlePaddle.

Paddle keeps the deleters of imported tensors in one table, keyed by address, and calls them under that
table's mutex. So our deleters only queue their work (`release="later"`), Paddle's own are called outside
any other deleter (`release_later`), and an address already in the table goes in by another constructor.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

from interop.backend import (
    STANDARD_DTYPES,
    Buffer,
    Capabilities,
    Deferred,
    Exchange,
    InteropBufferError,
    InteropTypeError,
    Sharded,
    Shortcuts,
    Sparse,
    SparseCapabilities,
    Spec,
    Streams,
    Tensor,
    allocate,
    dtype_error,
    host_array,
    order_streams,
    traced_error,
)

from . import shortcut
from .devices import DeviceAdapter, place_of
from .modes import builds_program, eagerly
from .own_calls import Calls
from .shards import ShardAdapter
from .sparse import INT32_MAX, SparseAdapter, export_sparse

_NAMES = STANDARD_DTYPES | {"bfloat16", "float8_e4m3fn", "float8_e5m2"}
_DTYPES = {name: getattr(paddle, name) for name in _NAMES if hasattr(paddle, name)}
_WIDE_UNSIGNED = frozenset({"uint16", "uint32", "uint64"}) & frozenset(_DTYPES)
# Paddle's constructor reads these from NumPy wrongly or not at all.
_CARRIERS = {
    **{name: name[1:] for name in _WIDE_UNSIGNED},
    "bfloat16": "int16",
    "float8_e4m3fn": "int8",
    "float8_e5m2": "int8",
}
# The dtypes of a static graph's constants, and for others one that holds them exactly.
_CONSTANT_DTYPES = {
    **{name: name for name in ("bool", "int32", "int64", "float32", "float64", "complex64", "complex128")},
    **dict.fromkeys(("int8", "uint8", "int16"), "int32"),
    **dict.fromkeys(("float16", "bfloat16"), "float32"),
}
_MAX_CONSTANT_ITEMS = 1 << 20
_Tensor = paddle.Tensor


class Adapter(ShardAdapter, SparseAdapter, DeviceAdapter):
    name = "paddle"
    aliases = ("paddlepaddle", "pd")
    types = (paddle.Tensor, paddle.pir.Value)
    capabilities = Capabilities(
        dtypes=frozenset(_DTYPES),
        strides="forward",
        mishandles_views=True,  # indexing by a list or a tensor, and `item`, ignore the strides
        exact_booleans=True,
        max_rank=9,
        release="later",
        unique_addresses=True,
        stream_ordered=True,
        contiguous_dtypes=_WIDE_UNSIGNED,  # Paddle has no kernel that reads them through strides
        sharded=True,
        sparse=SparseCapabilities(
            dtypes=STANDARD_DTYPES - {"uint16", "uint32", "uint64"},
            index_form="axes_first",
            # Paddle takes int32, but some of its kernels reject it, and others overflow on large shapes.
            index_dtypes=("int64",),
            csr_index_dtypes=("int64",),
            max_rank=9,
            max_elements=2**63 - 1,
            max_csr_extent=INT32_MAX,
            csr_batches="end_to_end",
        ),
    )

    def __init__(self) -> None:
        super().__init__()
        self._export: Callable[[Tensor], Buffer] = _export_by_capsule
        self._import: Callable[[Buffer], Tensor] = _import_by_capsule

    def shortcuts(self) -> Shortcuts:
        with eagerly():
            exchange = self.fast_path("C exchange API", _prove_exchange)
        if exchange:
            self._export, self._import = exchange.export, exchange.import_dense
        state = self.fast_path("thread state", _prove_thread_state)
        return Shortcuts(
            export=shortcut.exporter(_Tensor, self._export) if exchange and self._host_only else None,
            import_dense=shortcut.importer(state, _import_by_array, self._import) if state else None,
        )

    def export(self, x: Tensor, streams: Streams) -> Buffer | Deferred | Sparse | Sharded:
        with eagerly():
            return self._export_eagerly(x, streams)

    def _export_eagerly(self, x: Tensor, streams: Streams) -> Buffer | Deferred | Sparse | Sharded:
        if not isinstance(x, _Tensor):
            raise traced_error("The Paddle static-graph value")
        found = self.describe(x)
        if found.dtype not in _DTYPES:
            raise dtype_error(found.dtype)
        if found.layout != "dense":
            return export_sparse(x, found)
        if found.sharding:
            return self._export_sharded(x, found.sharding)
        if 0 in found.shape:
            return Buffer.from_address(0, found.dtype, found.shape, owner=None, device=found.device)
        if not x._is_initialized():
            raise InteropTypeError(
                "The Paddle tensor is uninitialised or was cleared, so it has no values.", "Set some."
            )
        if found.device.startswith("cuda"):
            # Paddle's own handshake uses the current device's streams, whatever device the tensor is on.
            order_streams(found.device, self.stream(found.device), streams(found.device))
            buffer = Buffer.from_capsule(x.detach().__dlpack__(stream=-1))
        elif found.device == "cpu":
            if x.place.is_cuda_pinned_place():
                paddle.device.current_stream().synchronize()  # a non-blocking copy may still be filling it
            buffer = self._export(x)
        else:
            return Deferred(f"it is on {found.device}", found, lambda: self.copy(x, "cpu", found.dtype))
        buffer.release_later = True
        return buffer

    def import_dense(self, buffer: Buffer) -> Tensor:
        if builds_program():
            constant = paddle.assign(host_array(buffer).astype(_CONSTANT_DTYPES[buffer.dtype]))
            return constant.astype(_DTYPES[buffer.dtype])
        with eagerly():
            if buffer.nbytes:
                shared = self._import if buffer.device == "cpu" else _import_by_capsule
                tensor = shared(buffer) if buffer.claim_address() else _import_by_array(buffer)
            else:  # Paddle gives its empty tensors odd strides, and indexes any others out of bounds
                tensor = _import_by_array(allocate(buffer.shape, buffer.dtype))
                tensor = tensor if buffer.device == "cpu" else tensor._copy_to(place_of(buffer.device), True)
        # Under to_static this makes it an input of the graph, as reading it from a variable would.
        return tensor if paddle.in_dynamic_mode() else paddle.jit.dy2static.Ld(tensor)

    def review(self, result: Spec) -> str | None:
        if result.layout != "dense" and not paddle.in_dynamic_mode():
            raise InteropTypeError(
                "Paddle is building a static graph, which has no sparse constants.",
                'Convert the tensor in dynamic mode and feed it in, or pass layout="dense".',
            )
        if result.layout == "coo" and result.dtype in ("bool", "int8") and max(result.shape) > INT32_MAX:
            raise InteropTypeError(
                f"Paddle has no bool or int8 COO tensor of shape {list(result.shape)}.", 'Pass dtype="int16".'
            )
        if not builds_program():
            return None
        if result.dtype not in _CONSTANT_DTYPES or math.prod(result.shape) > _MAX_CONSTANT_ITEMS:
            raise InteropTypeError(
                f"Paddle is building a static graph, whose constants have at most {_MAX_CONSTANT_ITEMS:,} "
                f"elements and no wide unsigned or 8-bit float dtype; this is {result}.",
                'Feed it to the executor as interop.to(x, "numpy"), or call paddle.disable_static() first.',
            )
        return "a static graph holds its constants itself"

    def row_views(self, x: Tensor) -> Callable[[int | slice], Any] | None:
        if not paddle.in_dynamic_mode() or x.dtype.name.lower() in _CARRIERS.keys() - {"bfloat16"}:
            return None  # Paddle cannot slice these
        alias = x.detach()  # which shares the count of writes with x
        return lambda index: alias[index] if paddle.in_dynamic_mode() else None

    def all_row_views(self, x: Tensor) -> list[Tensor] | None:
        if self.row_views(x) is None:
            return None
        alias = x.detach()
        return [alias[index] for index in range(alias.shape[0])]

    def describe(self, x: Tensor) -> Spec:
        shape, layout = tuple(x.shape), "dense"
        if isinstance(x, _Tensor) and not x.is_dense():
            if x.is_selected_rows():
                shape, layout = (x.get_selected_rows().height(), *shape[1:]), "coo"
            elif x.is_sparse():
                layout = "coo" if x.is_sparse_coo() else "csr"
        # Not str(dtype), which calls uint16 bfloat16.
        return Spec(
            self.name,
            x.dtype.name.lower(),
            shape,
            self.device_of(x),
            layout,
            not x.stop_gradient,
            self.sharding_of(x),
        )

    def is_plain(self, x: Tensor) -> bool:
        return isinstance(x, _Tensor) and x.is_dense()

    def with_thread_settings(self, work: Callable[[], Any]) -> Callable[[], Any] | None:
        if not paddle.in_dynamic_mode() or paddle.amp.is_autocast_enabled():
            return None
        recording = paddle.is_grad_enabled()

        def carried() -> Any:
            with paddle.set_grad_enabled(recording):
                return work()

        return carried

    def own_calls(self) -> Calls:
        return Calls(self.name)

    def gradients(self) -> Any:
        from .gradients import Primitives

        return Primitives()

    def models(self) -> Any:
        from .layers import PaddleModels

        return PaddleModels()


def _prove_thread_state() -> Any:
    state = paddle.base.framework.global_var
    return state if (state._dygraph_tracer_ is not None) == paddle.in_dynamic_mode() else None


def _prove_exchange() -> Exchange | None:
    exchange, sample = Exchange(_Tensor), np.arange(2)
    tensor = exchange.import_dense(Buffer.from_numpy(sample))
    return exchange if exchange.export(tensor).address == sample.ctypes.data and tensor.shape == [2] else None


def _export_by_capsule(x: Tensor) -> Buffer:
    return Buffer.from_capsule(x.detach().__dlpack__())


def _import_by_capsule(buffer: Buffer) -> Any:
    return buffer.feed(paddle.utils.dlpack.from_dlpack)


def _import_by_array(buffer: Buffer) -> Any:
    """Shares host memory without the deleter table. This constructor takes only a contiguous NumPy array."""
    if buffer.device != "cpu":
        raise InteropBufferError(
            "Another thread gave Paddle this device address just now.", "Pass copy=True."
        )
    carrier = _CARRIERS.get(buffer.dtype, buffer.dtype)
    span = (buffer.end_address - buffer.address) // buffer.itemsize
    flat = Buffer.from_address(
        buffer.address, carrier, buffer.shape if buffer.contiguous else (span,), owner=buffer
    )
    tensor = _Tensor(flat.to_numpy(), _cpu_place(), False, True)  # not persistable, zero-copy
    if not buffer.contiguous:
        tensor = tensor.as_strided(buffer.shape, [stride // buffer.itemsize for stride in buffer.strides])
    return tensor if carrier == buffer.dtype else tensor.view(_DTYPES[buffer.dtype])


@functools.cache
def _cpu_place() -> Any:
    return paddle.CPUPlace()
