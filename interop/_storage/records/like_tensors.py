"""Makes the tensors for the leaves of `like`, in their dtypes and tied as they are.

A cast may round a float, and changes a value in no other way.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from interop._base.aliases import Array, Target, Tensor
from interop._base.dtypes import STANDARD_DTYPES, integer_range
from interop._base.errors import InteropError, InteropOverflowError, InteropValueError
from interop._base.spec import Spec, stated_dtype
from interop._convert import NUMBERS, cast, classify, describe, read_request, target_name, tie_of
from interop._core import Buffer, Request, to
from interop._protocol.registry import backend_of, imported_adapters
from interop._storage.failures import shown
from interop._storage.records.capture import canonical_entries
from interop._storage.records.casting import cast_dense
from interop._storage.records.paths import Path, dotted
from interop._storage.records.restore import Restorer, local_bytes
from interop._storage.records.tensors import (
    DenseRecord,
    RaggedRecord,
    Record,
    SparseRecord,
    is_value,
    pieces,
    raw_bytes,
    record_of,
)
from interop._trees.containers import PLAIN_TYPES

_PAST_FLOAT4 = 7  # it has no infinity, and rounds whatever is larger to 6


class Wanted(NamedTuple):
    """What a leaf of the template asks for."""

    spec: Spec
    target: Any  # what to convert to; None names no framework
    dtype: str | None = None  # a description states one, where a tensor only happens to have one
    finish: Callable[[Tensor], Any] | None = None


def wanted_by(leaf: Any) -> Wanted | None:
    """None if it stands for no tensor."""
    if type(leaf) in PLAIN_TYPES or isinstance(leaf, np.generic):
        return None
    if isinstance(leaf, Spec):
        return Wanted(leaf, leaf if leaf.backend else None, stated_dtype(leaf))
    for adapter in imported_adapters():
        if found := adapter.read_template(leaf):
            spec, finish = found
            # A weak type is that of a traced Python number, which states nothing.
            is_tensor = backend_of(leaf) or getattr(leaf, "weak_type", False) or classify(leaf, numeric=True)
            return Wanted(spec, spec, None if is_tensor else spec.dtype, finish)
    source = classify(leaf, numeric=True)
    return Wanted(describe(leaf, source), leaf) if source else None


def _does_not_fit(value: Any, dtype: str) -> InteropError:
    return InteropOverflowError(
        f"The stored value {shown(value)} does not fit {dtype}, which like= has there.",
        "Give the template a dtype that holds it.",
    )


def _values(buffer: Buffer) -> Array:
    """In a dtype that NumPy compares. float32 holds each of the small floats exactly."""
    return (buffer if buffer.dtype in STANDARD_DTYPES else cast(buffer, "float32")).to_numpy()


def _require_fit(piece: Buffer, dtype: str) -> None:
    before = _values(piece)
    changed = (before.imag != 0) & ("complex" not in dtype)
    if "float" in dtype or "complex" in dtype:
        after = _values(cast(piece, dtype))
        changed |= (np.isinf(before) != np.isinf(after)) | (np.isnan(before) != np.isnan(after))
        changed |= (abs(before) >= _PAST_FLOAT4) & (dtype == "float4_e2m1fn")
    else:
        low, high = integer_range(dtype)
        if before.dtype.kind in "fc":
            real = before.real.astype(np.float64)
            changed |= (real != np.trunc(real)) | (real < low) | (real >= float(high + 1))
        elif before.dtype.kind != "b":
            own = np.iinfo(before.dtype)
            changed |= (before < max(low, own.min)) | (before > min(high, own.max))
    if changed.any():
        raise _does_not_fit(before[changed].flat[0].item(), dtype)


def _checked_cast(buffer: Buffer, dtype: str) -> Buffer:
    for piece in pieces(buffer):
        _require_fit(piece, dtype)
    return cast(buffer, dtype)


def _cast_record(record: Record, dtype: str) -> Record:
    """The values are checked when they are read."""
    if record.dtype == dtype:
        return record
    if isinstance(record, SparseRecord):
        return _cast_sparse(record, dtype)
    if isinstance(record, RaggedRecord):
        return replace(record, values=cast_dense(record.values, dtype, _checked_cast))
    return cast_dense(record, dtype, _checked_cast)


def _cast_sparse(record: SparseRecord, dtype: str) -> SparseRecord:
    def fetch() -> Buffer:
        _checked_cast(canonical_entries(record)[1].fetch(), dtype)  # repeated entries are summed later
        return _checked_cast(record.values.fetch(), dtype)

    return replace(record, values=DenseRecord(dtype, record.values.shape, fetch))


def _number_record(number: Any, dtype: str) -> Record:
    """A Python number has no dtype, so it takes this one unless it is of a higher kind."""
    if isinstance(number, np.generic):
        return record_of(Buffer.from_numpy(np.array(number)))
    rank = 3 if "complex" in dtype else 2 if "float" in dtype else 1 if "int" in dtype else 0
    if (bool, int, float, complex).index(type(number)) > rank:
        return record_of(Buffer.from_numpy(to(number, "numpy")))

    def fetch() -> Buffer:
        if type(number) is int and number.bit_length() > 1023:
            raise _does_not_fit(float("inf"), dtype)
        is_long = type(number) is int and not -(2**63) <= number < 2**64
        made = _checked_cast(Buffer.from_numpy(np.array(float(number) if is_long else number)), dtype)
        if type(number) is int and _values(made).item() != number:  # a count must not be rounded
            raise _does_not_fit(number, dtype)
        return made

    return DenseRecord(dtype, (), fetch)


def _are_equal(first: Record, second: Record) -> bool:
    """Whether they are stored as the same bits."""
    if type(first) is not type(second) or (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    if isinstance(first, DenseRecord) and isinstance(second, DenseRecord):
        return np.array_equal(raw_bytes(first.fetch()), raw_bytes(second.fetch()))
    ours, theirs = (list(getattr(record, "parts", {}).values()) for record in (first, second))
    return len(ours) == len(theirs) and all(map(_are_equal, ours, theirs))


class TemplateTensors:
    def __init__(self, restorer: Restorer, to: Target) -> None:
        self.restorer, self.asked = restorer, None if to is None else read_request(to).target.name
        self.sizes: dict[Record, int] = {}  # the bytes that this process reads of each
        self.casts: dict[tuple[Record, str], Record] = {}
        self.ties: dict[int, tuple[Any, Hashable | None]] = {}  # by id, with the leaf, which keeps it in use
        self.by_tie: dict[Hashable, tuple[Record, Tensor]] = {}
        self.by_record: dict[Hashable, Tensor] = {}  # the first tensor that each was made into, in each place
        self.taken: set[Hashable] = set()  # those of them that a tensor of the template has

    def maker(self, wanted: Wanted, stored: Any, path: Path) -> Callable[[], Tensor] | None:
        """None if what is stored is not a tensor of the right shape."""
        spec, target, dtype, finish = wanted
        if isinstance(stored, NUMBERS) and not spec.shape:
            stored = _number_record(stored, dtype or spec.dtype)
        if not isinstance(stored, Record) or stored.shape != spec.shape:
            return None
        if target is not None and self.asked not in (None, target_name(target)):
            raise InteropValueError(
                f"to= asks for {self.asked}, and like= has a tensor of {spec.backend} at "
                f"{shown(dotted(path))}.",
                "Leave to out, or convert the template first.",
            )
        request = self.restorer.request_like(target, stored)
        record = self.casts.setdefault((stored, dtype), _cast_record(stored, dtype)) if dtype else stored
        self.sizes[stored] = local_bytes(record, request)
        if finish:
            return lambda: finish(self.restorer.restore_record(record, request))
        return partial(self._make, record, request, target)

    def _make(self, record: Record, request: Request, leaf: Any) -> Tensor:
        """A description such as a Spec has no ties, and so leaves them to the file."""
        source = classify(leaf, numeric=True)
        if source is None:
            return self._as_stored(record, request, by_tensor=False)
        if id(leaf) not in self.ties:
            self.ties[id(leaf)] = leaf, tie_of(leaf, source)
        tie = self.ties[id(leaf)][1]
        if tie is None and request.separates_values():
            return self._as_stored(record, request, by_tensor=True)
        key = (record, id(leaf)) if tie is None else (request.target, tie)
        if key not in self.by_tie:
            self.by_tie[key] = record, self._as_stored(record, request, by_tensor=True)
        first, tensor = self.by_tie[key]
        if first is not record and not _are_equal(first, record):
            raise InteropValueError(
                "like= has one tensor here and at an earlier place, and the file has two different ones.",
                "Untie them in the template, or put an interop.Spec there.",
            )
        return tensor

    def _as_stored(self, record: Record, request: Request, *, by_tensor: bool) -> Tensor:
        commits = request.commit and request.target.is_immutable  # which makes another tensor
        place = (record, request.placement, request.target, request.device or "cpu", commits)
        if (is_value(record) and request.separates_values()) or (by_tensor and place in self.taken):
            return self.restorer.restore_record(record, request, alone=True)
        if by_tensor:
            self.taken.add(place)
        if place not in self.by_record:
            self.by_record[place] = self.restorer.restore_record(record, request, alone=by_tensor)
        return self.by_record[place]
