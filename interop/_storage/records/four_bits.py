"""4-bit tensors as the bytes that files hold: two floats in a byte, or one value in each."""

import math
from dataclasses import replace

import numpy as np

from interop._core import Buffer, allocate
from interop._storage.records.tensors import DenseRecord, raw_bytes

FLOAT4 = "float4_e2m1fn"


def packed(record: DenseRecord) -> DenseRecord:
    """The first of each pair is in the low half, as torch and safetensors have it."""

    def fetch() -> Buffer:
        values = raw_bytes(record.fetch())
        return Buffer.from_numpy(values[0::2] & 15 | values[1::2] << 4)

    return DenseRecord("uint8", (math.prod(record.shape) // 2,), fetch)


def unpacked(pairs: DenseRecord, shape: tuple[int, ...]) -> DenseRecord:
    def fetch() -> Buffer:
        given, made = raw_bytes(pairs.fetch()), allocate(shape, "uint8")
        np.bitwise_and(given, 15, out=made.to_numpy().reshape(-1)[0::2])
        np.right_shift(given, 4, out=made.to_numpy().reshape(-1)[1::2])
        return made.view(FLOAT4)

    return DenseRecord(FLOAT4, shape, fetch, pairs.backend)


def widened(record: DenseRecord) -> DenseRecord:
    """A byte for each value, in which other readers find the same integer."""
    carrier = "int8" if record.dtype == "int4" else "uint8"

    def fetch() -> Buffer:
        high = raw_bytes(record.fetch()).view(carrier) << 4
        return Buffer.from_numpy(np.right_shift(high, 4, out=high).reshape(record.shape))

    return DenseRecord(carrier, record.shape, fetch)


def narrowed(record: DenseRecord, dtype: str) -> DenseRecord:
    def fetch() -> Buffer:
        return Buffer.from_numpy((raw_bytes(record.fetch()) & 15).reshape(record.shape)).view(dtype)

    return replace(record, dtype=dtype, fetch=fetch, fetch_box=None)
