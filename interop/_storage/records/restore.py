"""Turns records into the tensors of their own frameworks, or of the one asked for."""

import functools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from interop._base.aliases import Target, Tensor, Tree
from interop._base.devices import is_host
from interop._base.dtypes import itemsize
from interop._base.errors import InteropError
from interop._base.ragged import Ragged
from interop._base.sharding import Box, Sharding, extents
from interop._convert import (
    as_own,
    assemble,
    copied,
    deliver,
    for_lent_parts,
    read_entries,
    read_ragged,
    read_request,
    require_ragged_target,
    resolve,
)
from interop._core import Buffer, Request, to
from interop._protocol.forms import Sharded, Sparse
from interop._protocol.registry import available, backend_named, loaded_backends
from interop._storage.limits import Budget
from interop._storage.records.rebuilding import Untying
from interop._storage.records.tagged import as_loaded
from interop._storage.records.tensors import DenseRecord, RaggedRecord, Record, SparseRecord, is_value


class _Restoring(Untying):
    def close(self, node: Any, parts: Any) -> Any:
        return as_loaded(super().close(node, parts))


class _Spans:
    """The memory that a load has handed over so far."""

    def __init__(self) -> None:
        self.edges: list[int] = []  # the start and the end of each span in turn, in order

    def overlap(self, buffer: Buffer) -> bool:
        first = bisect_right(self.edges, buffer.address)
        return bool(first % 2) or first < bisect_left(self.edges, buffer.end_address)

    def add(self, buffer: Buffer) -> None:
        start, end = buffer.address, buffer.end_address
        first, last = bisect_left(self.edges, start), bisect_right(self.edges, end)
        self.edges[first:last] = [start] * (first % 2 == 0) + [end] * (last % 2 == 0)


class Restorer:
    """Checks `to` and `device` when it is made, so that a misspelling costs no reading."""

    def __init__(self, to: Target, device: Any = None, *, borrowed: bool = False) -> None:
        """`borrowed` records show memory that others hold too."""
        asked = None if to is None else read_request(to, device=device)

        @functools.cache
        def request_for(writer: str | None) -> Request:
            return asked or read_request(_usable(writer), device=device)

        self._request_for, self._budget, self._borrowed = request_for, Budget(), borrowed
        self._device, self._offsets = device, dict[object, Any]()
        self._restored, self._repeated = set[Record](), set[Record]()
        self._handed_over, self._exclusive = _Spans(), _Spans()

    def restore(self, tree: Tree) -> Tree:
        try:
            return _Restoring(self._restore_as_asked, self._is_separate).rebuilt(tree)
        except InteropError as error:
            if error.plain_remedy:
                error.plain_remedy = "To change it with interop.to, load into another framework first."
            raise

    def request_like(self, example: Target, record: Record) -> Request:
        """For a template's leaf, or None for one that names no framework."""
        if example is None:
            return self._request_for(record.backend)
        return read_request(example, device=self._device)

    def _restore_as_asked(self, record: Record) -> Tensor:
        return self.restore_record(record, self._request_for(record.backend))

    def _is_separate(self, record: Record) -> bool:
        return is_value(record) and self._request_for(record.backend).separates_values()

    def restore_record(self, record: Record, request: Request, *, alone: bool = False) -> Tensor:
        """A new tensor. With `alone`, it shares no memory with any other, as views of one storage would."""
        is_repeat = record in self._restored
        self._restored.add(record)
        if is_repeat:
            self._spend_on_repeat(record)
        take = partial(self._take, request, alone or is_repeat or request.target.is_immutable)
        if isinstance(record, DenseRecord):
            fetched = _local_shards(record, request, take) if request.placement else take(record.fetch())
            return deliver(fetched, request)
        if isinstance(record, RaggedRecord):
            return _restore_ragged(record, take(record.values.fetch()), request, self._offsets)
        # A writer that this process has not loaded holds none of the memory.
        if self._borrowed:
            request = for_lent_parts(request, *loaded_backends(record.backend))
        sparse = record.fetch()
        parts = {name: take(getattr(sparse, name)) for name in record.parts}
        return self._restore_sparse(record, replace(sparse, **parts), request)  # type: ignore[arg-type]

    def _spend_on_repeat(self, record: Record) -> None:
        self._budget.spend(record.nbytes, 0 if record in self._repeated else record.nbytes)
        self._repeated.add(record)

    def _take(self, request: Request, alone: bool, buffer: Buffer) -> Buffer:
        """Says who may write fetched memory, and copies it if another result of this load has a claim."""
        if buffer.readonly or not buffer.nbytes:
            return buffer
        if not self._borrowed:
            as_own(buffer)
        if not _may_share(request, buffer):  # it is then freed, and its address is soon another tensor's
            return buffer
        if (self._handed_over if alone else self._exclusive).overlap(buffer):
            return copied(buffer)
        self._handed_over.add(buffer)
        if alone:
            self._exclusive.add(buffer)
        return buffer

    def _restore_sparse(self, record: SparseRecord, sparse: Sparse, request: Request) -> Tensor:
        """In its own framework it gets its own layout back, since `to` makes only COO and plain CSR."""
        target = request.target
        held, at_home = target.capabilities.sparse, target.name == record.backend
        device = request.device if request.commit else None
        convert = partial(to, target=target.name, device=device, copy=request.copy)
        # The budget bounds the arrays whose size follows from a shape, and not from what is stored.
        spend = partial(self._budget.spend, stored=record.nbytes)
        if at_home and held and record.dtype in held.dtypes and not record.is_plain:
            read_entries(sparse)  # so that invalid indices get the usual error
            parts = {name: convert(getattr(sparse, name)) for name in record.parts}
            if (result := target.adapter.import_as_stored(replace(sparse, **parts))) is not None:
                return result
        is_csr_as_coo = (record.layout, record.pointers, len(record.shape)) == ("csr", None, 2)
        layout = "csr" if is_csr_as_coo and held and held.csr_index_dtypes else None
        if layout:
            spend(8 * record.shape[0])  # the row pointers
        result = convert(sparse, layout=layout)
        if not at_home:
            return result
        return target.adapter.restore_layout(result, record.layout, sparse.block, spend)


def _restore_ragged(
    record: RaggedRecord, values: Buffer, request: Request, made: dict[object, Any]
) -> Tensor:
    require_ragged_target(request, values)
    offsets = read_ragged(Ragged(values, record.offsets.fetch())).offsets
    assert offsets is not None
    is_narrow = request.target.name == record.backend and record.offsets.dtype == "int32"
    return assemble(
        deliver(values, request), offsets, request.replace(copies=made), "int32" if is_narrow else "int64"
    )


def _may_share(request: Request, buffer: Buffer) -> bool:
    if request.shares(buffer):
        return True
    device = request.device or "cpu"
    is_plain = device == "cpu" and not request.placement and request.target.capabilities.dense
    return not is_plain and is_host(device)


def _local_boxes(record: DenseRecord, request: Request) -> tuple[Sharding, list[Box]]:
    sharding = resolve(request.placement, record.shape, None)
    return sharding, [sharding.box(position, record.shape) for position in sharding.local]


def local_bytes(record: Record, request: Request) -> int:
    """How much of a record this process reads."""
    if not (request.placement and isinstance(record, DenseRecord)):
        return record.nbytes
    boxes = set(_local_boxes(record, request)[1])
    return sum(math.prod(extents(box)) for box in boxes) * itemsize(record.dtype)


def _local_shards(record: DenseRecord, request: Request, take: Callable[[Buffer], Buffer]) -> Sharded:
    sharding, boxes = _local_boxes(record, request)
    distinct = list(dict.fromkeys(boxes))
    shards = dict(zip(distinct, map(take, record.fetch_boxes(distinct)), strict=True))
    return Sharded(record.shape, record.dtype, sharding, [shards[box] for box in boxes])


def _usable(writer: str | None) -> str:
    """The framework that wrote a tensor if it is known and installed, else NumPy."""
    try:
        return backend_named(writer or "numpy").name
    except InteropError:
        if writer in available():
            raise  # installed but broken, which a silent change of framework would hide
        return "numpy"
