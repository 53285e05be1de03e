"""Turns the caller's tree into records, without copying or changing its tensors."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np

from interop._base.aliases import Array, Tensor, Tree
from interop._base.dtypes import ALL_DTYPES, unsupported
from interop._base.errors import InteropError, InteropValueError, cycle_error, type_name
from interop._base.opaque import Opaque
from interop._convert.exports import export_dense, export_whole, host_array, on_host
from interop._convert.external import EXTERNAL
from interop._convert.sources import describe, guarded, source_of
from interop._convert.sparse.order import canonicalize
from interop._convert.sparse.read import read_entries, require_zero_fill
from interop._convert.ties import is_value
from interop._core import Buffer, LoadedBackend, MemoryKey
from interop._protocol.forms import Deferred, Sparse
from interop._storage.limits import MAX_RANK, STRUCTURE_ALLOWANCE, require_proportion
from interop._storage.records.asides import (
    is_machinery,
    is_model,
    is_static_machinery,
    stand_in,
    static_fields,
)
from interop._storage.records.labels import require_no_attributes, require_no_labels
from interop._storage.records.paths import Rebuilder
from interop._storage.records.tagged import CONTEXT, SEQUENCES, Tagged, dict_like, is_loadable
from interop._storage.records.tensors import DenseRecord, Record, SparseRecord, record_of
from interop._storage.records.values import plain_key, plain_value, require_bare
from interop._trees.attributes import Attribute, split
from interop._trees.containers import (
    NO_CONTEXT,
    PLAIN_TYPES,
    Items,
    attributes_of,
    is_container,
    open_container,
)
from interop._trees.hidden import hidden_tensors

_Ties = dict[tuple[MemoryKey, str, bool], DenseRecord]
_LEFT_OUT = object()  # code, or a link to a container on the way here


def is_storable(leaf: Any) -> bool:
    try:
        if not source_of(leaf):
            _Storing().leaf(leaf)
    except InteropError:
        return False
    return True


def _stored_keys(keys: Iterable[Any], items: list[Any]) -> Items:
    stored: Items = {}
    for given, item in zip(keys, items, strict=True):
        key = given if type(given) is str or type(given) is Attribute else plain_key(given)
        while key in stored:  # two objects can have one stand-in
            key = f"{key}#{len(stored)}"
        stored[key] = item
    return stored


class _Storing(Rebuilder):
    """Makes a tree of the containers and keys that the writers take."""

    def close(self, node: Any, keys: Iterable[Any], items: list[Any]) -> Any:
        if type(node) is list or type(node) is tuple:
            return type(node)(items)
        return dict_like(node, _stored_keys(keys, items).items())

    def leaf(self, node: Any) -> Any:
        for base in (set, frozenset, bytearray):
            if isinstance(node, base):
                require_bare(node, base)
                return bytearray(node) if isinstance(node, bytearray) else base(map(plain_key, node))
        return plain_value(node)


@dataclasses.dataclass(slots=True)
class _Aside:
    """An attribute, or else a static field or a context, on its way to the walk that handles it."""

    value: Any
    is_static: bool


def _field_names(node: Any) -> tuple[str, ...]:
    """Of a named tuple. Another class may mean something else by `_fields`."""
    names = tuple(getattr(node, "_fields", ())) if isinstance(node, tuple) else ()
    return names if len({name for name in names if type(name) is str}) == len(names) == len(node) else ()


def _stored_container(node: Any, children: Items) -> Any:
    """The plainest container that says all that is needed to give `node` back."""
    items, attributes = split(children)
    if isinstance(node, Sized) and not isinstance(node, Mapping) and list(items) == list(range(len(items))):
        kind = "deque" if isinstance(node, deque) else "tuple" if isinstance(node, tuple) else "list"
        fields = _field_names(node)
        if attributes or fields or kind == "deque":
            return Tagged(kind, children, fields, node.maxlen if isinstance(node, deque) else None)
        return SEQUENCES[kind](items.values())
    if (
        attributes
        and not isinstance(node, Mapping)
        and (opened := open_container(node))
        and opened.has_attributes
    ):
        return Tagged("record", children)
    if hiding := [name for name in attributes if not is_loadable(name, "dict")]:
        raise InteropValueError(
            f"A {type_name(node)} has the attributes {hiding}, which would hide a dict's methods.",
            "Rename them, or make them items.",
        )
    return children


class _Capturing(_Storing):
    def __init__(self) -> None:
        super().__init__()
        self.ties: _Ties = {}
        self.walks: dict[bool, _CapturingAside] = {}

    @property
    def main(self) -> "_Capturing":
        return self

    def step(self, node: Any, depth: int) -> tuple[Any, int, int]:
        if type(node) is not _Aside:
            return Rebuilder.step(self, node, depth)
        if type(node.value) in PLAIN_TYPES:
            return node.value, 0, 1
        if node.is_static not in self.main.walks:
            self.main.walks[node.is_static] = _CapturingAside(self.main, node.is_static)
        return self.main.walks[node.is_static].enter(node.value, depth)

    def children(self, node: Any) -> Items | None:
        opened = open_container(node)
        if opened is None or type(node) is dict:
            return None if opened is None else opened.items
        children = dict(opened.items)
        if dataclasses.is_dataclass(node):
            static = static_fields(node)
            for name, item in opened.items.items():
                if name in static:
                    children[name] = _Aside(item, is_static=True)
                elif callable(node) and callable(item) and not (is_container(item) or hidden_tensors(item)):
                    del children[name]  # a model's activation
        for name, value in attributes_of(node, opened).items():
            children[Attribute(name)] = _Aside(value, is_static=False)
        if opened.context is not NO_CONTEXT:
            children[CONTEXT] = _Aside(opened.context, is_static=True)
        return children

    def close(self, node: Any, keys: Iterable[Any], items: list[Any]) -> Any:
        if type(node) in (dict, list, tuple) and self is self.main:
            return super().close(node, keys, items)
        children = _stored_keys(keys, items)
        is_sequence = isinstance(node, Sized) and not isinstance(node, Mapping)
        for key in [key for key, item in children.items() if item is _LEFT_OUT]:
            if is_sequence and type(key) is int:
                children[key] = None
            else:
                del children[key]
        return _stored_container(node, children)

    def leaf(self, node: Any) -> Any:
        source = source_of(node)
        if source is None:
            return super().leaf(node)
        if source is EXTERNAL:
            require_no_labels(node)
        else:
            require_no_attributes(node, source.name)
        return guarded(node, None, lambda: _capture_tensor(source.adapter.as_stored(node), source, self.ties))


class _CapturingAside(_Capturing):
    """Leaves code out, where the main walk refuses it. `like` brings it back."""

    def __init__(self, main: _Capturing, is_static: bool) -> None:
        super().__init__()
        self.outer, self.open, self.is_static = main, main.open, is_static
        self.outside = 0  # how many of the open containers lie outside the present aside

    @property
    def main(self) -> _Capturing:
        return self.outer

    def enter(self, value: Any, depth: int) -> tuple[Any, int, int]:
        before, self.outside = self.outside, len(self.open)
        found = self.step(value, depth)
        self.outside = before
        return found

    def step(self, node: Any, depth: int) -> tuple[Any, int, int]:
        if type(node) not in (dict, list, tuple, _Aside) and not is_machinery(node) and source_of(node):
            return self.main.step(node, depth)  # so that a tensor is one record wherever it is
        return super().step(node, depth)

    def back_reference(self, node: Any) -> Any:
        if list(self.open).index(id(node)) >= self.outside:
            raise cycle_error()
        return _LEFT_OUT

    def children(self, node: Any) -> Items | None:
        is_code = type(node) is not dict and (is_machinery(node) or (self.is_static and is_model(node)))
        return None if is_code else super().children(node)

    def close(self, node: Any, keys: Iterable[Any], items: list[Any]) -> Any:
        given = [item for item in items if item is not None]
        if given and all(item is _LEFT_OUT for item in given):
            return _LEFT_OUT
        return super().close(node, keys, items)

    def leaf(self, node: Any) -> Any:
        if is_machinery(node) or (self.is_static and is_static_machinery(node)):
            return _LEFT_OUT
        value = stand_in(node)
        return super().leaf(node) if value is node else plain_key(value)


def capture(tree: Tree) -> Tree:
    """Whatever cannot be stored is refused here, before a byte is written."""
    walk = _Capturing()
    try:
        return walk.run(tree)
    finally:
        walk.walks.clear()  # they point back at it, and a cycle would keep the tensors alive


class _Recapturing(_Storing):
    def substitute(self, node: Any) -> Any:
        if isinstance(node, Opaque):
            return vars(node)
        if not isinstance(node, np.ndarray):
            return node
        if node.dtype.names:
            return {name: node[name] for name in node.dtype.names}
        if node.dtype.name in ALL_DTYPES:
            return capture_part(node)
        require_proportion(
            8 * math.prod(extent or 1 for extent in node.shape), node.nbytes, STRUCTURE_ALLOWANCE
        )
        return (node if node.dtype.kind in "SUV" else node.astype(str)).tolist()

    def leaf(self, node: Any) -> Any:
        return node if isinstance(node, Record) else super().leaf(node)


def recapture(records: Tree) -> Tree:
    """What a reader gave, in a form that the writers take."""
    return _Recapturing().run(records)


def _capture_tensor(x: Tensor, source: LoadedBackend, ties: _Ties) -> Record:
    exported, tied = export_whole(x, source), not is_value(x, source)
    if isinstance(exported, Sparse):
        layout = describe(x, source).layout
        return dataclasses.replace(_capture_sparse(exported, layout, source.name or None), tied=tied)
    record = _capture_dense(x, source, exported)
    record.tied = tied
    # Two variables can read one immutable buffer, and are still two states.
    if not isinstance(exported, Buffer) or (tied and exported._is_value()):
        return record
    return ties.setdefault((MemoryKey(exported), source.name, tied), record)


def _require_rank(shape: tuple[int, ...]) -> None:
    if len(shape) > MAX_RANK:
        raise InteropValueError(
            f"A stored tensor has a rank of at most {MAX_RANK}.", "Reshape this one first."
        )


def _capture_dense(x: Tensor, source: LoadedBackend, exported: Buffer | Deferred) -> DenseRecord:
    found = exported.spec if isinstance(exported, Deferred) else exported
    if found.dtype not in ALL_DTYPES:
        raise unsupported(found.dtype)
    _require_rank(found.shape)

    def fetch() -> Buffer:
        return guarded(x, None, lambda: on_host(x, source, exported))

    return DenseRecord(found.dtype, found.shape, fetch, source.name or None)


def capture_part(x: Tensor) -> DenseRecord:
    source = source_of(x) or EXTERNAL
    return _capture_dense(x, source, export_dense(x, source))


def stacked(axes: list[Array]) -> DenseRecord:
    """Index vectors as one matrix, which exists only while it is written."""
    dtype = "int32" if all(axis.dtype == np.int32 for axis in axes) else "int64"

    def fetch() -> Buffer:
        return Buffer.from_numpy(np.stack(axes, dtype=dtype, casting="unsafe"))

    return DenseRecord(dtype, (len(axes), len(axes[0])), fetch)


def _capture_sparse(sparse: Sparse, layout: str, backend: str | None) -> SparseRecord:
    """Keeps the arrays as they are, once checked, unless they hold padding or ragged batches."""
    _require_rank(sparse.shape)
    require_zero_fill(sparse)
    entries = read_entries(sparse)
    shape = entries.shape
    if sparse.pointers is not None:
        pointers, indices = host_array(sparse.pointers), host_array(sparse.indices)
        if pointers.ndim == indices.ndim and (pointers[..., -1] == indices.shape[-1]).all():
            parts = capture_part(sparse.values), capture_part(indices), capture_part(pointers)
            return SparseRecord(shape, layout, *parts, sparse.transposed, sparse.block, backend)
    elif not isinstance(sparse.indices, tuple) and (entries.count or layout != "csr"):
        matrix = host_array(sparse.indices)
        matrix = matrix.T if sparse.transposed else matrix
        return SparseRecord(shape, layout, capture_part(sparse.values), capture_part(matrix), backend=backend)
    values, rows = capture_part(entries.values), entries.pointers
    if layout == "csr" and len(shape) == 2 and not entries.count:
        rows = np.zeros(shape[0] + 1, entries.axes[-1].dtype)
    if rows is None:
        return SparseRecord(shape, layout, values, stacked(entries.axes), backend=backend)
    columns, starts = (record_of(Buffer.from_numpy(part)) for part in (entries.axes[-1], rows))
    return SparseRecord(shape, layout, values, columns, starts, backend=backend)


def canonical_entries(record: SparseRecord) -> tuple[list[Array], DenseRecord]:
    """Sorted scalar entries, for formats whose other readers check nothing: index vectors, and values."""
    entries = read_entries(record.fetch())
    if not entries.canonical:
        entries = canonicalize(entries, "vectors", "int64")
    return entries.coordinates(), capture_part(entries.values)
