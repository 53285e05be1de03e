"""The safetensors container.

Its package lets a caller neither order nor align the data, and maps files only for torch, so the container
is handled here. The tests hold this module against the package in both directions.
"""

import math
from typing import Any, NamedTuple

from interop._base.aliases import Tree
from interop._base.dtypes import FOUR_BIT_DTYPES, itemsize
from interop._base.errors import InteropTypeError, InteropValueError
from interop._base.opaque import Opaque
from interop._storage.failures import corrupt, shown
from interop._storage.io.boxes import record_at
from interop._storage.io.random_access import Source
from interop._storage.limits import MAX_HEADER_BYTES, MAX_RANK, read_extents, read_json
from interop._storage.native.description import describe_tree, read_description, read_tree, to_text
from interop._storage.records.four_bits import FLOAT4, narrowed, packed, unpacked, widened
from interop._storage.records.tensors import ALIGNMENT, DenseRecord, Write, write_values

_CODES = {
    "bool": "BOOL",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2": "F8_E5M2",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}
_PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}
# What safetensors has no code for is carried as another dtype, with any extra dimensions last.
_CARRIERS: dict[str, tuple[str, tuple[int, ...]]] = {
    "complex128": ("float64", (2,)),
    **dict.fromkeys(("float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz"), ("uint8", ())),
    "int4": ("int8", ()),
    **dict.fromkeys(("uint4", FLOAT4), ("uint8", ())),  # the float only where it cannot be packed
}
# Hugging Face's tools name the writer under the metadata key "format".
_MARKS = {"torch": "pt", "tensorflow": "tf", "jax": "flax", "numpy": "np", "paddle": "paddle", "mlx": "mlx"}
_WRITERS = {
    **{mark: name for name, mark in _MARKS.items()},
    **{name: name for name in _MARKS},
    "pd": "paddle",
}

OWN_KEY = "interop"
Placed = tuple[DenseRecord, int]  # an array and its offset in the file


def write(tree: Tree, write: Write, given: dict[str, str]) -> None:
    description, arrays = describe_tree(tree)
    in_pairs = {name: record.shape for name, record in arrays.items() if _is_in_pairs(record)}
    arrays |= {name: packed(arrays[name]) for name in in_pairs}
    if carried := {name: record.dtype for name, record in arrays.items() if record.dtype in _CARRIERS}:
        description["dtypes"] = carried
        arrays |= {name: widened(arrays[name]) for name, dtype in carried.items() if dtype in FOUR_BIT_DTYPES}
    if "format" in given:
        description["format_is_given"] = True
    metadata = {OWN_KEY: to_text(description)}
    backends = {entry["backend"] for entry in description["tensors"]}
    if len(backends) == 1 and (mark := _MARKS.get(backends.pop())):
        metadata["format"] = mark
    order = sorted(arrays, key=lambda name: _place_in_file(arrays[name]))
    header: dict[str, Any] = {"__metadata__": metadata | given, **dict.fromkeys(arrays)}
    offset = 0
    for name in order:
        record = arrays[name]
        dtype, extra = _CARRIERS.get(record.dtype, (record.dtype, ()))
        span = [offset, offset := offset + record.nbytes]
        header[name] = {"dtype": _CODES[dtype], "shape": (*record.shape, *extra), "data_offsets": span}
        if name in in_pairs:
            header[name] |= {"dtype": "F4", "shape": in_pairs[name]}
    text = to_text(header).encode()
    text += b" " * (-(8 + len(text)) % ALIGNMENT)
    if len(text) > MAX_HEADER_BYTES:
        raise InteropValueError(
            f"The names, plain values and metadata take {len(text):,} bytes, "
            "and a safetensors header holds at most "
            f"{MAX_HEADER_BYTES:,}.",
            "Keep long lists of numbers in tensors, and long text in bytes.",
        )
    write(len(text).to_bytes(8, "little") + text)
    for name in order:
        write_values(arrays[name], write)


def _is_in_pairs(record: DenseRecord) -> bool:
    """The package loads packed floats only into torch, which needs an even last axis."""
    return record.dtype == FLOAT4 and bool(record.shape) and record.shape[-1] % 2 == 0


def _place_in_file(record: DenseRecord) -> tuple[int, int]:
    """The format allows no gaps, so arrays that keep the alignment go first, and then the widest items."""
    return (-itemsize(record.dtype), -record.nbytes) if record.nbytes % ALIGNMENT else (-ALIGNMENT, 0)


def header_end(head: bytes) -> int:
    """Where the data starts, given the first eight bytes."""
    length = int.from_bytes(head[:8], "little")
    if length > MAX_HEADER_BYTES:
        raise corrupt(
            f"its safetensors header claims {length:,} bytes, past the limit of {MAX_HEADER_BYTES:,}"
        )
    return 8 + length


def _read_entry(name: str, entry: Any, wanted: Any, source: Source, start: int) -> Placed:
    """`wanted` is the description's dtype for an array that is carried as another."""
    carrier, extra = _CARRIERS.get(wanted, (None, ()))
    match entry:
        case {"dtype": str(code), "shape": extents, "data_offsets": [_, _] as offsets}:
            shape = read_extents(extents, "a shape", MAX_RANK + len(extra))
            begin, end = read_extents(offsets, "data_offsets")
        case _:
            raise corrupt(f"the header's entry for {shown(name)} lacks a dtype, a shape or two data_offsets")
    if code in _PACKED_BITS:
        if math.prod(shape) * _PACKED_BITS[code] != 8 * (end - begin):
            raise corrupt(
                f"{shown(name)} has offsets {begin:,} to {end:,}, which its shape {shape} does not fill"
            )
        code, shape = "U8", (end - begin,)
    if code not in _DTYPES:
        raise InteropTypeError(
            f"The tensor {shown(name)} has the dtype {shown(code)}, which is unknown.",
            "Cast it in the framework that wrote it.",
        )
    dtype = _DTYPES[code]
    if wanted is not None:
        rank = len(shape) - len(extra)
        if (dtype, shape[rank:]) != (carrier, extra):
            raise corrupt(f"{shown(name)} cannot hold the dtype {shown(wanted)}")
        dtype, shape = dtype if wanted in FOUR_BIT_DTYPES else wanted, shape[:rank]
    record = record_at(source, start + begin, dtype, shape)
    if end - begin != record.nbytes:
        raise corrupt(
            f"{shown(name)} has offsets {begin:,} to {end:,}, but its shape {shape} needs "
            f"{record.nbytes:,} bytes"
        )
    return record, start + begin


class Header(NamedTuple):
    arrays: dict[str, Any]
    description: dict[str, Any] | None  # which another tool's file lacks
    metadata: dict[str, str]  # without what `write` adds
    size: int  # that the file should have

    def tree(self) -> Tree:
        return self.arrays if self.description is None else read_tree(self.description, self.arrays)


def read_header(source: Source) -> Header:
    start = header_end(source.read(0, 8))
    header = read_json(source.read(8, start - 8), "the safetensors header")
    metadata = header.pop("__metadata__", None) or {} if isinstance(header, dict) else None
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        raise corrupt("the safetensors header or its metadata is not an object of the right form")
    description = read_description(metadata.pop(OWN_KEY)) if OWN_KEY in metadata else None
    carried = description.get("dtypes", {}) if description else {}
    placed = {
        name: _read_entry(name, entry, carried.get(name), source, start) for name, entry in header.items()
    }
    end = start
    for name, (record, offset) in sorted(placed.items(), key=lambda item: (item[1][1], item[1][0].nbytes)):
        if offset != end:
            fault = "overlap another tensor" if offset < end else "leave a gap"
            raise corrupt(f"the offsets of {shown(name)} {fault}")
        record.backend = _WRITERS.get(metadata.get("format", ""))
        end += record.nbytes
    arrays: dict[str, Any] = {name: record for name, (record, _) in placed.items()}
    for name, entry in header.items():
        if entry["dtype"] == "F4":
            arrays[name] = unpacked(arrays[name], tuple(entry["shape"]))
        elif carried.get(name) in FOUR_BIT_DTYPES:
            arrays[name] = narrowed(arrays[name], carried[name])
        elif entry["dtype"] in _PACKED_BITS:
            if description:
                raise corrupt(f"{shown(name)} has a dtype that interop does not write")
            arrays[name] = Opaque(f"safetensors.{entry['dtype']}", (tuple(entry["shape"]),), arrays[name])
    if description and not description.get("format_is_given"):
        metadata.pop("format", None)
    return Header(arrays, description, metadata, end)


def read_whole(source: Source) -> Header:
    header = read_header(source)
    if header.size != source.size:
        raise corrupt(
            f"the header's offsets account for {header.size:,} bytes, and there are {source.size:,}"
        )
    return header
