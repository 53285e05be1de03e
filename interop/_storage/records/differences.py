"""Compares the leaves of two trees of records, a chunk of values at a time."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from interop._base.aliases import Array, Tree
from interop._base.dtypes import STANDARD_DTYPES, itemsize
from interop._base.ragged import Ragged
from interop._convert import NUMBERS, cast, read_ragged
from interop._core import Buffer
from interop._storage.failures import shown
from interop._storage.records.capture import canonical_entries
from interop._storage.records.paths import dotted, leaves
from interop._storage.records.tensors import DenseRecord, RaggedRecord, Record, SparseRecord, raw_bytes, typed
from interop._trees.attributes import METADATA

_CHUNK_ITEMS = 1 << 16


class Tolerance(NamedTuple):
    relative: float
    absolute: float


class Difference(NamedTuple):
    kinds: tuple[str, ...]  # empty if the two agree
    a: dict[str, Any] | None  # a tensor's shape, dtype and layout, or a plain value as text
    b: dict[str, Any] | None
    error: float | None = None  # the largest, if the values could be compared

    def cells(self) -> list[str]:
        sides = [_in_words(side) if side else "-" for side in (self.a, self.b)]
        return [*sides, "-" if self.error is None else f"{self.error:.3g}"]


def _in_words(side: dict[str, Any]) -> str:
    if "value" in side:
        return str(side["value"])
    return f"{side['dtype']} {side['shape']} {side['layout']}".removesuffix(" dense")


def _about(leaf: Any) -> dict[str, Any] | None:
    if not isinstance(leaf, Record):
        return None if leaf is ... else {"value": shown(leaf)}
    layout = "dense" if isinstance(leaf, DenseRecord) else leaf.layout
    return {"shape": list(leaf.shape), "dtype": leaf.dtype, "layout": layout}


def by_name(tree: Tree) -> dict[str, Any]:
    """The leaves by their dotted names, so that nesting does not count. Nor do a state dict's versions."""
    found: dict[str, Any] = {}
    for path, leaf in leaves(tree):
        if METADATA not in path:
            name = dotted(path)
            while name in found:
                name = f"{name}#{len(found)}"
            found[name] = leaf
    return found


def _gaps(a: Array, b: Array) -> Array:
    """|a - b|. It is 0 for equal infinities and for two NaNs, and infinite where only one is a NaN."""
    if a.dtype.kind in "biu" and b.dtype.kind in "biu":
        if np.result_type(a, b).kind == "f":  # no integer dtype holds both
            return np.array(abs(a.astype(object) - b.astype(object)), np.float64)
        gaps: Array = np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64)
        return gaps.astype(np.float64)
    gaps = abs(np.subtract(a, b, dtype=np.result_type(a, b, np.float64)))
    if (unsure := np.isnan(gaps)).any():
        a, b = a[unsure], b[unsure]
        gaps[unsure] = np.where(_are_same(a.real, b.real) & _are_same(a.imag, b.imag), 0, np.inf)
    return gaps


def _are_same(a: Array, b: Array) -> Any:
    return (a == b) | (np.isnan(a) & np.isnan(b))


def _measured(pairs: Iterator[tuple[Array, Array]], tolerance: Tolerance) -> tuple[float, bool]:
    """The largest error, and whether any is past the tolerance."""
    largest, is_past = 0.0, False
    for a, b in pairs:
        with np.errstate(all="ignore"):
            gaps = _gaps(a, b)
            largest = max(largest, float(gaps.max(initial=0)))
            if not is_past and largest > tolerance.absolute:
                scale = abs(b.astype(np.result_type(b, np.float64)))
                is_past = bool((gaps > tolerance.absolute + tolerance.relative * scale).any())
    return largest, is_past or largest == math.inf


def _numbers(raw: Array, dtype: str) -> Array:
    buffer = typed(raw, dtype, (len(raw) // itemsize(dtype),))
    return (buffer if dtype in STANDARD_DTYPES else cast(buffer, "float32")).to_numpy()


def _chunks(a: Buffer, b: Buffer) -> Iterator[tuple[Array, Array]]:
    """Those that are not the same bytes."""
    sides = [(raw_bytes(x), x.dtype, x.itemsize) for x in (a, b)]
    for start in range(0, math.prod(a.shape), _CHUNK_ITEMS):
        raws = [raw[start * size : (start + _CHUNK_ITEMS) * size] for raw, _, size in sides]
        if a.dtype != b.dtype or not np.array_equal(raws[0], raws[1]):
            yield _numbers(raws[0], a.dtype), _numbers(raws[1], b.dtype)


def _entries(a: SparseRecord, b: SparseRecord) -> Iterator[tuple[Array, Array]]:
    """The values in each cell that either stores."""
    (cells, values), (other_cells, other_values) = canonical_entries(a), canonical_entries(b)
    if all(map(np.array_equal, cells, other_cells)):
        yield from _chunks(values.fetch(), other_values.fetch())
        return
    both = np.concatenate([np.stack(x, 1, dtype=np.int64) for x in (cells, other_cells)])
    found, places = np.unique(both, axis=0, return_inverse=True)
    spread = []
    for record, where in zip((values, other_values), np.split(places.ravel(), values.shape), strict=True):
        numbers = _numbers(raw_bytes(record.fetch()), record.dtype)
        spread.append(np.zeros(len(found), numbers.dtype))
        spread[-1][where] = numbers
    yield spread[0], spread[1]


def _pairs(a: Any, b: Any) -> Iterator[tuple[Array, Array]] | None:
    """None if two ragged tensors have rows of different lengths."""
    if isinstance(a, SparseRecord):
        return _entries(a, b)
    if not isinstance(a, RaggedRecord):
        return _chunks(a.fetch(), b.fetch())
    values = a.values.fetch(), b.values.fetch()
    offsets: Any = [
        read_ragged(Ragged(x, y.offsets.fetch())).offsets for x, y in zip(values, (a, b), strict=True)
    ]
    return _chunks(*values) if np.array_equal(*offsets) and a.values.shape == b.values.shape else None


def _as_vector(leaf: Any) -> Array | None:
    """A number, and a tensor with no dimensions, which is what some formats make of one."""
    if isinstance(leaf, DenseRecord) and not leaf.shape:
        return _numbers(raw_bytes(leaf.fetch()), leaf.dtype)
    if isinstance(leaf, NUMBERS) and (array := np.array([leaf])).dtype.kind != "O":
        return _numbers(array.view(np.uint8), array.dtype.name)
    return None


def compared(a: Any, b: Any, tolerance: Tolerance) -> Difference:
    """A leaf that is absent is given as `...`."""
    sides, kinds = (_about(a), _about(b)), []
    if a is ... or b is ...:
        return Difference(("only in B" if a is ... else "only in A",), *sides)
    if isinstance(a, Record) and isinstance(b, Record):
        checks = {"shape": a.shape != b.shape, "dtype": a.dtype != b.dtype, "layout": type(a) is not type(b)}
        kinds = [kind for kind, differs in checks.items() if differs]
        if checks["shape"] or checks["layout"]:
            return Difference(tuple(kinds), *sides)
        if (pairs := _pairs(a, b)) is None:
            return Difference(("shape", *kinds), *sides)
    elif type(a) is type(b) and a == b:
        return Difference((), *sides, 0.0 if isinstance(a, NUMBERS) else None)
    elif (first := _as_vector(a)) is not None and (second := _as_vector(b)) is not None:
        pairs = iter([(first, second)])
    else:
        return Difference(("values",), *sides)
    error, is_past = _measured(pairs, tolerance)
    return Difference((*kinds, *["values"] * is_past), *sides, error)
