"""Reads one box of a stored tensor, such as a process's shard, without the rest."""

import math
from functools import partial

from interop._base.dtypes import itemsize
from interop._base.sharding import Box, extents
from interop._convert import copied, part_of
from interop._core import Buffer, allocate
from interop._storage.io.random_access import Source
from interop._storage.records.tensors import CHUNK_BYTES, DenseRecord, raw_bytes, typed

_SKIPPED_GAP = 1 << 10  # a smaller one is quicker to read than to step over


def read_box(
    source: Source, offset: int, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...] | None, box: Box
) -> Buffer:
    """The tensor starts at `offset`. Its strides are in bytes, and None means C order."""
    size, sizes = itemsize(dtype), extents(box)
    if 0 in sizes:
        return allocate(sizes, dtype)
    strides = strides or tuple(size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    start = offset + sum(first * stride for (first, _), stride in zip(box, strides, strict=True))
    span = size + sum((count - 1) * stride for count, stride in zip(sizes, strides, strict=True))
    steps = [stride for stride in strides if stride]
    if source.mapped or span <= math.prod(sizes) * size or steps != sorted(steps, reverse=True):
        return typed(source.take(start, span), dtype, sizes, strides)
    result = allocate(sizes, dtype)
    _fill(source, start, strides, result)
    return result


def _fill(source: Source, start: int, strides: tuple[int, ...], out: Buffer) -> None:
    height, *row = out.shape
    steps = list(zip(row, strides[1:], out.strides[1:], strict=True))
    row_span = out.itemsize + sum((count - 1) * given for count, given, _ in steps)
    if row and (strides[0] - row_span >= _SKIPPED_GAP or row_span > CHUNK_BYTES):
        is_dense = all(count == 1 or given == own for count, given, own in steps)
        for index, raw in enumerate(raw_bytes(out).reshape(height, -1)):
            if is_dense:
                source.require(start + index * strides[0], row_span)
                source.fill(start + index * strides[0], raw)
            else:
                _fill(source, start + index * strides[0], strides[1:], part_of(out, index))
        return
    step = max(CHUNK_BYTES // max(strides[0], 1), 1)
    for first in range(0, height, step):
        rows = part_of(out, slice(first, min(first + step, height)))
        raw = source.take(start + first * strides[0], (rows.shape[0] - 1) * strides[0] + row_span)
        copied(typed(raw, out.dtype, rows.shape, strides), into=rows)


def record_at(source: Source, offset: int, dtype: str, shape: tuple[int, ...]) -> DenseRecord:
    """A tensor that lies at this offset in C order."""

    def fetch() -> Buffer:
        return typed(source.take(offset, math.prod(shape) * itemsize(dtype)), dtype, shape)

    return DenseRecord(dtype, shape, fetch, None, partial(read_box, source, offset, dtype, shape, None))
