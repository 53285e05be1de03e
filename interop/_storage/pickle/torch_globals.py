"""The allow-list for torch's pickles: stand-ins for its storages and its rebuilding functions."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from interop._base.aliases import Array
from interop._base.dtypes import ALL_DTYPES, itemsize
from interop._base.opaque import Opaque
from interop._base.sharding import Box
from interop._core import Buffer, allocate
from interop._storage.failures import corrupt, shown
from interop._storage.io.boxes import read_box
from interop._storage.io.random_access import Source
from interop._storage.io.reading import Reading
from interop._storage.limits import is_count, read_extents
from interop._storage.pickle.common_globals import GLOBALS, PickledArray
from interop._storage.pickle.stand_ins import Annotated, Global, NotRebuilt, Pending
from interop._storage.records.four_bits import unpacked
from interop._storage.records.tensors import DenseRecord, SparseRecord, cut_out, typed

STORAGE_NAMES = {
    "bool": "Bool",
    "uint8": "Byte",
    "int8": "Char",
    "int16": "Short",
    "int32": "Int",
    "int64": "Long",
    "float16": "Half",
    "float32": "Float",
    "float64": "Double",
    "bfloat16": "BFloat16",
    "complex64": "ComplexFloat",
    "complex128": "ComplexDouble",
    # Only C++ has storage classes for the rest.
    **{f"uint{bits}": f"UInt{bits}" for bits in (16, 32, 64)},
    **{f"float8_{kind}": f"Float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")},
}
_PACKED_FLOAT4 = "torch.float4_e2m1fn_x2"
LAYOUT_NUMBERS = {"coo": 1, "csr": 2}  # c10::Layout


class Stored(NamedTuple):
    """How to reach a storage's bytes."""

    take: Callable[[], Array]
    locate: Callable[[], Source | None]  # None if they cannot be read in parts


class Storage(Pending):
    """Read once, and held only until the last tensor in it has been fetched."""

    def __init__(self, dtype: str, nbytes: int, stored: Stored, big_endian: bool, reading: Reading) -> None:
        self.dtype, self.nbytes, self.stored, self.big_endian = dtype, nbytes, stored, big_endian
        # Weak, since each holds this. A cycle would keep a mapped file open, which locks it on Windows.
        self.views: WeakValueDictionary[tuple[Any, ...], DenseRecord] = WeakValueDictionary()
        self.data: Array | None = None
        self.fetched = 0
        self.streaming = reading.streaming
        self.room_for_parts = nbytes // 2 if reading.selection else 0  # for the tensors that are read alone

    def fetch(self, start: int, count: int) -> Array:
        self.fetched += 1
        room = self.nbytes if self.streaming else self.room_for_parts
        if self.data is None and count < room and (source := self.stored.locate()):
            self.room_for_parts -= count
            return source.take(start, count)
        data = self.stored.take() if self.data is None else self.data
        self.data = data if self.fetched < len(self.views) else None
        return data[start:]

    def finish(self) -> DenseRecord:
        return _tensor(self, 0, (self.nbytes // itemsize(self.dtype),), (1,))


def _tensor(
    storage: Any, offset: Any, shape: Any, strides: Any, dtype: str | None = None, flags: Any = None
) -> DenseRecord:
    if not isinstance(storage, Storage):
        raise corrupt("a tensor has no storage")
    shape, strides = read_extents(shape, "a shape"), read_extents(strides, "a tensor's strides")
    kind, size = dtype or storage.dtype, itemsize(dtype or storage.dtype)
    if not is_count(offset) or len(strides) != len(shape):
        raise corrupt(f"a tensor of shape {shape} has strides {strides} and offset {shown(offset)}")
    empty = 0 in shape
    last = offset + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    if not empty and (last + 1) * size > storage.nbytes:
        raise corrupt(
            f"a tensor of shape {shape} with strides {strides} and offset {offset} reaches outside its "
            f"storage of {storage.nbytes:,} bytes"
        )
    steps = tuple(0 if empty or n == 1 else size * stride for n, stride in zip(shape, strides, strict=True))
    conjugated, negated = (bool(flags and flags.get(flag)) for flag in ("conj", "neg"))

    def fetch() -> Buffer:
        raw = storage.fetch(*((0, 0) if empty else (offset * size, (last + 1 - offset) * size)))
        buffer = typed(raw, kind, shape, steps, big_endian=storage.big_endian)
        for is_wanted, operation in ((conjugated, np.conjugate), (negated, np.negative)):
            if is_wanted:  # torch stores such a view's memory and leaves the sign to the reader
                stored, buffer = buffer, allocate(shape, kind)
                operation(stored.to_numpy(), out=buffer.to_numpy())
        return buffer

    def fetch_box(box: Box) -> Buffer:
        source = None if conjugated or negated or storage.big_endian else storage.stored.locate()
        return read_box(source, offset * size, kind, shape, steps, box) if source else cut_out(fetch(), box)

    record = DenseRecord(kind, shape, fetch, "torch", fetch_box)
    return storage.views.setdefault((kind, offset, shape, steps, conjugated, negated), record)


def _tensor_v2(storage: Any, offset: Any, shape: Any, strides: Any, *rest: Any) -> DenseRecord:
    """`rest` is requires_grad, hooks and optional flags."""
    return _tensor(storage, offset, shape, strides, None, *rest[2:])


def _tensor_v3(storage: Any, offset: Any, shape: Any, strides: Any, *rest: Any) -> DenseRecord:
    """`rest` is requires_grad, hooks, the dtype and optional flags."""
    if isinstance(rest[2], Global) and rest[2].name == _PACKED_FLOAT4:
        pairs = _tensor(storage, offset, shape, strides, "uint8")
        shape = (*pairs.shape[:-1], 2 * pairs.shape[-1]) if pairs.shape else (2,)
        return unpacked(pairs, shape)
    if isinstance(rest[2], Global) and rest[2].label not in ALL_DTYPES:
        raise NotRebuilt
    return _tensor(storage, offset, shape, strides, dtype_of(rest[2]), *rest[3:])


def dtype_of(given: Any) -> str:
    """The dtype of a dtype object or storage class."""
    if not (isinstance(given, Global) and given.label in ALL_DTYPES):
        raise corrupt("a storage or tensor has no dtype")
    return str(given.label)


def _sparse(*arguments: Any) -> SparseRecord:
    match arguments:
        case (1, shape, _, indices, values, _) | ("coo", (indices, values, shape, *_)):
            layout, parts = "coo", [values, indices]
        case 2, shape, _, pointers, indices, values, _:
            layout, parts = "csr", [values, indices, pointers]
        case "csr" | "csc" | "bsr" | "bsc" as layout, (pointers, indices, values, shape):
            parts = [values, indices, pointers]
        case _:
            raise corrupt("a sparse tensor has an unknown layout or the wrong parts")
    if any(isinstance(part, Opaque) for part in parts):
        raise NotRebuilt
    if not all(isinstance(part, DenseRecord) for part in parts):
        raise corrupt("a sparse tensor's parts are not tensors")
    record = SparseRecord(read_extents(shape, "a sparse shape"), layout, *parts)
    record.by_column, record.backend = layout in ("csc", "bsc"), "torch"
    if layout in ("bsr", "bsc"):
        height, width = values.shape[len(indices.shape) :][:2]
        record.block = height, width
    return record


def _first(tensor: Any, *ignored: Any) -> Any:
    return tensor


def _of_class(function: Any, cls: Any, arguments: Any, attributes: Any) -> Annotated | Opaque:
    """A tensor that has attributes, or is of a subclass."""
    tensor: Any = Opaque(function.name, tuple(arguments))
    if function.call in (_tensor_v2, _tensor_v3, _sparse, _first):
        with contextlib.suppress(NotRebuilt):
            tensor = function.call(*arguments)
    if cls.name in ("torch.Tensor", "torch.nn.parameter.Parameter"):
        return Annotated(tensor, attributes)
    return Opaque(cls.name, (tensor,), attributes)


def _from_numpy(array: PickledArray, *placement: Any) -> Any:
    record = array.finish()
    if isinstance(record, DenseRecord):
        record.backend = "torch"
    return record


def _device(kind: str, index: int | None = None) -> str:
    return kind[:64] if index is None else f"{kind[:64]}:{index:d}"


_CALLS: dict[str, Any] = {
    "torch._utils._rebuild_tensor": _tensor_v2,
    "torch._utils._rebuild_tensor_v2": _tensor_v2,
    "torch._utils._rebuild_tensor_v3": _tensor_v3,
    "torch._utils._rebuild_sparse_tensor": _sparse,
    "torch._utils._rebuild_parameter": _first,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *rest: Annotated(tensor, rest),
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": _first,
    "torch._utils._rebuild_device_tensor_from_numpy": _from_numpy,
    "torch._tensor._rebuild_from_type_v2": _of_class,
    "torch.serialization._get_layout": lambda name: name[:64].removeprefix("torch.sparse_"),
    "torch.Size": lambda extents: read_extents(extents, "a torch.Size"),
    "torch.device": _device,
    "torch.jit._pickle.restore_type_tag": _first,
    **{f"torch.jit._pickle.build_{kind}list": _first for kind in ("int", "double", "bool", "tensor")},
}
_LABELS = {
    **{f"torch.{dtype}": dtype for dtype in STORAGE_NAMES},
    **{
        f"{module}.{name}Storage": dtype
        for dtype, name in STORAGE_NAMES.items()
        for module in ("torch", "torch.cuda")
    },
    "torch.storage.UntypedStorage": "uint8",
    # A quantised tensor is an Opaque, which holds its integers.
    **{f"torch.Q{name}Storage": name.lower() for name in ("Int8", "UInt8", "Int32")},
    **{f"torch.QUInt{packing}Storage": "uint8" for packing in ("4x2", "2x4")},
}
TORCH_GLOBALS = {
    **GLOBALS,
    **{name: Global(name, call) for name, call in _CALLS.items()},
    **{name: Global(name, label=dtype) for name, dtype in _LABELS.items()},
}
