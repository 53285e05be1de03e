"""Tensors that are described now and fetched when needed, and their bytes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from interop._base.aliases import Array
from interop._base.dtypes import KNOWN_DTYPES, NARROWER, bits_of, dtype_error, itemsize
from interop._base.sharding import Box, whole_box
from interop._convert import as_written, copied, kept, part_of
from interop._core import Buffer, allocate
from interop._protocol.forms import Sparse
from interop._storage.failures import corrupt

Write = Callable[[Any], object]  # takes anything with the buffer protocol, whole

ALIGNMENT = 64  # what every framework can share
CHUNK_BYTES = 1 << 23
_IMMUTABLE_WRITERS = ("jax", "tensorflow")


@dataclass(eq=False, slots=True, weakref_slot=True)
class DenseRecord:
    """Tied tensors are one record, and a record is fetched once."""

    dtype: str
    shape: tuple[int, ...]
    fetch: Callable[[], Buffer]  # host memory with any strides
    backend: str | None = None
    fetch_box: Callable[[Box], Buffer] | None = None  # if a part can be read alone
    tied: bool | None = None  # whether its appearances are one state; None leaves that to `is_value`

    def __post_init__(self) -> None:
        if math.prod(extent or 1 for extent in self.shape) * itemsize(self.dtype) >= 2**63:
            raise corrupt(f"a tensor of shape {self.shape} would span more than 2**63 bytes")

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * itemsize(self.dtype)

    def fetch_boxes(self, boxes: list[Box]) -> list[Buffer]:
        """No part holds on to the memory of the whole."""
        if boxes == [whole_box(self.shape)]:
            return [self.fetch()]
        if self.fetch_box or not boxes:
            return [self.fetch_box(box) for box in boxes if self.fetch_box]
        whole = self.fetch()
        return [cut_out(whole, box) for box in boxes]


@dataclass(eq=False, slots=True)
class SparseRecord:
    """The parts are unchecked. Without pointers, `indices` is an (axes, entries) matrix."""

    shape: tuple[int, ...]
    layout: str  # the framework's own name for it
    values: DenseRecord
    indices: DenseRecord
    pointers: DenseRecord | None = None
    by_column: bool = False
    block: tuple[int, ...] | None = None
    backend: str | None = None
    tied: bool | None = None

    @property
    def dtype(self) -> str:
        return self.values.dtype

    @property
    def parts(self) -> dict[str, DenseRecord]:
        parts = {"values": self.values, "indices": self.indices}
        return parts if self.pointers is None else {**parts, "pointers": self.pointers}

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts.values())

    @property
    def is_plain(self) -> bool:
        """Whether it has no batches, blocks, dense dimensions or compressed columns."""
        flat_pointers = self.pointers is None or len(self.pointers.shape) == 1
        return len(self.values.shape) == 1 and flat_pointers and not self.by_column

    def fetch(self) -> Sparse:
        block = None if self.block is None else (self.block[0], self.block[1])
        pointers = None if self.pointers is None else self.pointers.fetch()
        return Sparse(self.shape, self.values.fetch(), self.indices.fetch(), pointers, self.by_column, block)


@dataclass(eq=False, slots=True)
class RaggedRecord:
    """The offsets are unchecked."""

    values: DenseRecord
    offsets: DenseRecord
    backend: str | None = None
    tied: bool | None = None
    layout: ClassVar[str] = "ragged"

    def __post_init__(self) -> None:
        if not self.values.shape or len(self.offsets.shape) != 1 or not self.offsets.shape[0]:
            raise corrupt("a ragged tensor lacks an axis of values, or a vector of offsets")

    @property
    def dtype(self) -> str:
        return self.values.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.offsets.shape[0] - 1, -1, *self.values.shape[1:]

    @property
    def parts(self) -> dict[str, DenseRecord]:
        return {"values": self.values, "offsets": self.offsets}

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.offsets.nbytes


Record = DenseRecord | SparseRecord | RaggedRecord


def is_value(record: Record) -> bool:
    """Whether its appearances are one immutable value, and so no tie. Older files say only who wrote it."""
    return record.backend in _IMMUTABLE_WRITERS if record.tied is None else not record.tied


def record_of(buffer: Buffer, backend: str | None = None) -> DenseRecord:
    return DenseRecord(buffer.dtype, buffer.shape, buffer.view, backend)


def relabelled(record: DenseRecord, dtype: str) -> DenseRecord:
    """The same bits as another dtype of their width."""
    made = replace(record, dtype=dtype, fetch=lambda: record.fetch().view(dtype))
    if fetch_box := record.fetch_box:
        made.fetch_box = lambda box: fetch_box(box).view(dtype)
    return made


def written_by_jax(array: Any) -> Any:
    """A 64-bit array is left to NumPy, since JAX would narrow it by default."""
    if isinstance(array, DenseRecord) and array.dtype not in NARROWER:
        array.backend = "jax"
    return array


def typed(
    raw: Array,
    dtype: str,
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None = None,
    big_endian: bool = False,
) -> Buffer:
    """Bytes seen as a tensor. NumPy checks once more that it lies inside them."""
    bits = np.dtype(bits_of(dtype)).newbyteorder(">" if big_endian else "<")
    buffer = Buffer.from_numpy(np.ndarray(shape, bits, raw, strides=strides)).view(dtype)
    return copied(buffer) if big_endian else buffer


def array_record(
    dtype: np.dtype[Any], shape: tuple[int, ...], by_column: bool, size: int, take: Callable[[], Array]
) -> DenseRecord | Array:
    """An array of `size` bytes. One that is not numeric is read now, and passes through as in `to`."""
    if dtype.hasobject:
        raise dtype_error("object")
    if math.prod(shape) * dtype.itemsize != size:
        raise corrupt(f"a {dtype.name} array of shape {shape} does not have the size of its {size:,} bytes")
    if dtype.name not in KNOWN_DTYPES:
        return np.ndarray(shape, dtype, take(), order="F" if by_column else "C")
    steps = tuple(dtype.itemsize * math.prod(shape[:axis]) for axis in range(len(shape)))
    strides, is_big = steps if by_column else None, dtype.byteorder == ">"
    return DenseRecord(dtype.name, shape, lambda: typed(take(), dtype.name, shape, strides, is_big), "numpy")


def concatenated(what: str, slices: list[Any], shape: tuple[int, ...]) -> DenseRecord:
    """An array that was too large for its format, from its flat slices."""
    alike = all(isinstance(part, DenseRecord) and part.dtype == slices[0].dtype for part in slices)
    if not (slices and alike) or sum(math.prod(part.shape) for part in slices) != math.prod(shape):
        raise corrupt(f"the slices of {what} are missing or do not fill its shape {shape}")

    def fetch() -> Buffer:
        whole = allocate(shape, slices[0].dtype)
        rest = whole.to_numpy().reshape(-1)
        for part in slices:
            head, rest = np.split(rest, [math.prod(part.shape)])
            head[:] = part.fetch().to_numpy().reshape(-1)
        return whole

    return DenseRecord(slices[0].dtype, shape, fetch)


def cut_out(whole: Buffer, box: Box) -> Buffer:
    return copied(part_of(whole, box))


def held_bytes(buffer: Buffer) -> Array:
    """`raw_bytes` that may be kept past the call, whatever is done to their source."""
    return raw_bytes(kept(as_written(buffer)))


def raw_bytes(buffer: Buffer) -> Array:
    """The values as bytes in C order: a view if they lie that way, else a copy."""
    buffer = as_written(buffer)
    flat = Buffer.from_address(
        buffer.address, "uint8", (buffer.nbytes,), owner=buffer, readonly=buffer.readonly
    )
    return flat.to_numpy()


def pieces(buffer: Buffer) -> Iterator[Buffer]:
    """Consecutive parts that are each small enough to copy."""
    if buffer.nbytes <= CHUNK_BYTES:
        yield buffer
        return
    height = buffer.shape[0]
    step = CHUNK_BYTES // (buffer.nbytes // height)
    for start in range(0, height, step or 1):
        if step:
            yield part_of(buffer, slice(start, min(start + step, height)))
        else:
            yield from pieces(part_of(buffer, start))


def write_values(record: DenseRecord, write: Write) -> None:
    """Writes the bytes in C order, holding a copy of no more than a chunk."""
    buffer = record.fetch()
    if (buffer.dtype, buffer.shape) != (record.dtype, record.shape):
        raise corrupt(f"a {record.dtype} tensor of shape {record.shape} turned out to be {buffer!r}")
    if buffer.nbytes:
        for piece in pieces(buffer):
            write(raw_bytes(piece).data)
