"""Makes the tensors for the leaves of `like`, tied as those leaves are."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from interop._base.aliases import Tensor
from interop._base.errors import InteropValueError
from interop._convert.sources import tensor_source
from interop._convert.ties import tie_of
from interop._core import Request
from interop._storage.records.restore import Restorer
from interop._storage.records.tensors import DenseRecord, Record, is_value, raw_bytes


def _are_equal(first: Record, second: Record) -> bool:
    """Whether they are stored as the same bits."""
    if type(first) is not type(second) or (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    if isinstance(first, DenseRecord) and isinstance(second, DenseRecord):
        return np.array_equal(raw_bytes(first.fetch()), raw_bytes(second.fetch()))
    ours, theirs = (list(getattr(record, "parts", {}).values()) for record in (first, second))
    return len(ours) == len(theirs) and all(map(_are_equal, ours, theirs))


class TemplateTensors:
    def __init__(self, restorer: Restorer) -> None:
        self.restorer = restorer
        self.ties: dict[
            int, tuple[Any, Hashable | None]
        ] = {}  # by id, with the leaf, which keeps that in use
        self.by_tie: dict[Hashable, tuple[Record, Tensor]] = {}
        self.by_record: dict[Hashable, Tensor] = {}  # the first tensor that each was made into, in each place
        self.taken: set[Hashable] = set()  # those of them that a tensor of the template has

    def make(self, record: Record, request: Request, leaf: Any) -> Tensor:
        """A description such as a Spec has no ties, and so leaves them to the file."""
        source = tensor_source(leaf)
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
        commits = request.commit and request.target.commits
        place = (record, request.placement, request.target, request.device or "cpu", commits)
        if (is_value(record) and request.separates_values()) or (by_tensor and place in self.taken):
            return self.restorer.restore_record(record, request, alone=True)
        if by_tensor:
            self.taken.add(place)
        if place not in self.by_record:
            self.by_record[place] = self.restorer.restore_record(record, request, alone=by_tensor)
        return self.by_record[place]
