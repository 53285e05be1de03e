"""Turns the caller's tree into records, without copying or changing its tensors."""

import dataclasses
import math
from collections import Counter, deque
from collections.abc import Mapping, Sized
from functools import partial
from typing import Any

import numpy as np

from interop._base.aliases import Array, Tensor, Tree
from interop._base.dtypes import KNOWN_DTYPES, dtype_error
from interop._base.errors import InteropError, InteropValueError, traced_error, type_name
from interop._base.opaque import Opaque
from interop._base.ragged import Ragged
from interop._convert import (
    Dense,
    classify,
    describe,
    export,
    export_dense,
    guarded,
    host_array,
    is_number_list,
    is_value,
    read_entries,
    read_ragged,
)
from interop._core import Buffer, LoadedBackend, MemoryKey, to
from interop._integrations.labels import require_no_labels
from interop._protocol.forms import Sparse
from interop._protocol.registry import backend_of
from interop._storage.limits import MAX_RANK, STRUCTURE_ALLOWANCE, require_proportion
from interop._storage.records.asides import (
    is_machinery,
    is_model,
    is_static_machinery,
    stand_in,
    static_fields,
)
from interop._storage.records.rebuilding import Rebuilder
from interop._storage.records.tagged import CONTEXT, SEQUENCES, Tagged, is_loadable
from interop._storage.records.tensors import DenseRecord, RaggedRecord, Record, SparseRecord, record_of
from interop._storage.records.values import (
    plain_key,
    plain_leaf,
    require_no_attributes,
)
from interop._trees.attributes import Attribute, split
from interop._trees.containers import (
    NO_CONTEXT,
    PLAIN_TYPES,
    Items,
    attributes_of,
    is_container,
    open_container,
    step_name,
)
from interop._trees.hidden import hidden_tensors

_Ties = dict[tuple[MemoryKey, str, bool], DenseRecord]
_LEFT_OUT = object()  # code, or a link to a container on the way here


def is_storable(leaf: Any) -> bool:
    try:
        if not classify(leaf):
            plain_leaf(leaf)
    except InteropError:
        return False
    return True


def _with_plain_keys(parts: Items) -> Items:
    stored: Items = {}
    for given, item in parts.items():
        key = given if type(given) is str or type(given) is Attribute else plain_key(given)
        while key in stored:  # two objects can have one stand-in
            key = f"{key}#{len(stored)}"
        stored[key] = item
    return stored


class _Storing(Rebuilder):
    """Makes a tree of the containers and keys that the writers take."""

    def close(self, node: Any, parts: Any) -> Any:
        return super().close(node, _with_plain_keys(parts) if isinstance(node, dict) else parts)


@dataclasses.dataclass(eq=False, slots=True)
class _Aside:
    """An attribute, a static field or a context, or a part of one.

    Code is left out there, where elsewhere it is refused. `like` brings it back.
    """

    value: Any
    is_static: bool  # it is no attribute
    is_whole: bool = True


def _value(node: Any) -> Any:
    return node.value if type(node) is _Aside else node


def _parts(node: Any) -> Items | None:
    """A container's items and its asides."""
    opened = open_container(node)
    if opened is None:
        return None
    parts = dict(opened.items)
    if dataclasses.is_dataclass(node):
        static = static_fields(node)
        for name, item in opened.items.items():
            if name in static:
                parts[name] = _Aside(item, is_static=True)
            elif callable(node) and callable(item) and not (is_container(item) or hidden_tensors(item)):
                del parts[name]  # a model's activation
    for name, value in attributes_of(node, opened).items():
        parts[Attribute(name)] = _Aside(value, is_static=False)
    if opened.context is not NO_CONTEXT:
        parts[CONTEXT] = _Aside(opened.context, is_static=True)
    return parts


def _field_names(node: Any) -> tuple[str, ...]:
    """Of a named tuple. Another class may mean something else by `_fields`."""
    names = tuple(getattr(node, "_fields", ())) if isinstance(node, tuple) else ()
    return names if len({name for name in names if type(name) is str}) == len(names) == len(node) else ()


def _is_sequence(node: Any) -> bool:
    return isinstance(node, Sized) and not isinstance(node, Mapping)


def _stored_container(node: Any, children: Items) -> Any:
    """The plainest container that says all that is needed to give `node` back."""
    items, attributes = split(children)
    if _is_sequence(node) and list(items) == list(range(len(items))):
        kind = "deque" if isinstance(node, deque) else "tuple" if isinstance(node, tuple) else "list"
        fields = _field_names(node)
        if attributes or fields or kind == "deque":
            return Tagged(kind, children, fields, node.maxlen if isinstance(node, deque) else None)
        return SEQUENCES[kind](items.values())
    opened = open_container(node) if attributes and not isinstance(node, Mapping) else None
    if opened and opened.has_attributes:
        return Tagged("record", children)
    kind = "Counter" if isinstance(node, Counter) else "dict"
    if hiding := [name for name in attributes if not is_loadable(name, kind)]:
        raise InteropValueError(
            f"A {type_name(node)} has the attributes {hiding}, which would hide a {kind}'s methods.",
            "Rename them, or make them items.",
        )
    return children if kind == "dict" else Tagged(kind, children)


class _Capturing(_Storing):
    def __init__(self) -> None:
        super().__init__()
        self.ties: _Ties = {}
        self.asides: dict[tuple[int, bool, bool], _Aside] = {}  # so that what they share is walked once

    def parts(self, node: Any) -> Any:
        if type(node) in (dict, list, tuple):
            return node
        value, is_aside = _value(node), type(node) is _Aside
        if is_aside and (is_machinery(value) or (node.is_static and is_model(value))):
            return None
        parts = _parts(value)
        if parts is None:
            return None
        for key, part in parts.items():
            if type(part) is _Aside:
                parts[key] = self._to_walk(part, node)
            elif is_aside and type(part) not in PLAIN_TYPES:
                parts[key] = self._to_walk(_Aside(part, node.is_static, is_whole=False), node)
        return parts

    def _to_walk(self, aside: _Aside, parent: Any) -> Any:
        value = aside.value
        if type(value) in PLAIN_TYPES:
            return value
        if type(value) not in (dict, list, tuple) and not is_machinery(value) and classify(value):
            return value  # so that a tensor is one record wherever it is
        leads_out = aside.is_whole
        for above in (parent, *(frame.node for frame in reversed(self.inside.values()))):
            if _value(above) is value:
                return _LEFT_OUT if leads_out else above  # a link, or else a cycle, which the walk refuses
            leads_out = leads_out or above.is_whole
        return self.asides.setdefault((id(value), aside.is_static, aside.is_whole), aside)

    def visit(self, leaf: Any) -> Any:
        if type(leaf) is _Aside:
            if is_machinery(leaf.value) or (leaf.is_static and is_static_machinery(leaf.value)):
                return _LEFT_OUT
            value = stand_in(leaf.value)
            return plain_leaf(value) if value is leaf.value else plain_key(value)
        source = classify(leaf)
        if source is None:
            return leaf if leaf is _LEFT_OUT else plain_leaf(leaf)
        if source.name:
            require_no_attributes(leaf, source.name)
        else:
            require_no_labels(leaf)
        return guarded(leaf, None, lambda: _capture_tensor(source.adapter.as_stored(leaf), source, self.ties))

    def close(self, node: Any, parts: Any) -> Any:
        if type(node) in (dict, list, tuple):
            return super().close(node, parts)
        value, children = _value(node), _with_plain_keys(parts)
        left_out = [key for key, item in children.items() if item is _LEFT_OUT]
        if left_out and value is not node and all(x is None or x is _LEFT_OUT for x in children.values()):
            return _LEFT_OUT
        for key in left_out:
            if _is_sequence(value) and type(key) is int:
                children[key] = None
            else:
                del children[key]
        return _stored_container(value, children)

    def step_name(self, parent: Any, key: Any) -> str:
        return step_name(_value(parent), key)


def capture(tree: Tree) -> Tree:
    """Whatever cannot be stored is refused here, before a byte is written."""
    return _Capturing().rebuilt(tree)


def numbers_as_record(tree: Tree) -> Tree:
    """For a format that holds only a tensor. Anything but a number or a list of them stays as it is."""
    is_numbers = is_number_list(tree) or isinstance(tree, int | float | complex | np.generic)
    return capture(to(tree, "numpy")) if is_numbers else tree


class _Recapturing(_Storing):
    def substitute(self, node: Any) -> Any:
        if isinstance(node, Opaque):
            return vars(node)
        if not isinstance(node, np.ndarray):
            return node
        if node.dtype.names:
            return {name: node[name] for name in node.dtype.names}
        if node.dtype.name in KNOWN_DTYPES:
            return capture_part(node)
        list_bytes = 8 * math.prod(extent or 1 for extent in node.shape)
        require_proportion(list_bytes, node.nbytes, STRUCTURE_ALLOWANCE)
        return (node if node.dtype.kind in "SUV" else node.astype(str)).tolist()

    def visit(self, leaf: Any) -> Any:
        return leaf if isinstance(leaf, Record) else plain_leaf(leaf)


def recapture(records: Tree) -> Tree:
    """What a reader gave, in a form that the writers take."""
    return _Recapturing().rebuilt(records)


def _capture_tensor(x: Tensor, source: LoadedBackend, ties: _Ties) -> Record:
    exported, tied = export(x, source), not is_value(x, source)
    if isinstance(exported, Sparse):
        layout = describe(x, source).layout
        return dataclasses.replace(_capture_sparse(exported, layout, source.name or None), tied=tied)
    if isinstance(exported, Ragged):
        return _capture_ragged(exported, backend_of(x), tied)
    record = _capture_dense(exported)
    record.tied = tied
    # Two variables can read one immutable buffer, and are still two states.
    if exported.buffer is None or (tied and exported.is_value):
        return record
    return ties.setdefault((MemoryKey(exported.buffer), source.name, tied), record)


def _require_rank(shape: tuple[int, ...]) -> None:
    if len(shape) > MAX_RANK:
        raise InteropValueError(
            f"A stored tensor has a rank of at most {MAX_RANK}.", "Reshape this one first."
        )


def _capture_dense(tensor: Dense) -> DenseRecord:
    found = tensor.spec
    if found.dtype not in KNOWN_DTYPES:
        raise dtype_error(found.dtype)
    _require_rank(found.shape)

    fetch = partial(guarded, tensor.tensor, None, tensor.on_host)
    return DenseRecord(found.dtype, found.shape, fetch, tensor.source.name or None)


def capture_part(x: Tensor) -> DenseRecord:
    return _capture_dense(export_dense(x))


def _capture_ragged(form: Ragged, backend: str | None, tied: bool) -> RaggedRecord:
    ragged = read_ragged(form)
    if ragged.offsets is None:
        raise traced_error("The ragged tensor's vector of offsets")
    require_no_labels(ragged.values)
    is_narrow = backend and host_array(form.offsets).dtype == np.int32
    offsets = Buffer.from_numpy(ragged.offsets.astype(np.int32) if is_narrow else ragged.offsets)
    return RaggedRecord(capture_part(ragged.values), record_of(offsets), backend, tied)


def stacked(axes: list[Array]) -> DenseRecord:
    """Index vectors as one matrix, which exists only while it is written."""
    dtype = "int32" if all(axis.dtype == np.int32 for axis in axes) else "int64"

    def fetch() -> Buffer:
        return Buffer.from_numpy(np.stack(axes, dtype=dtype, casting="unsafe"))

    return DenseRecord(dtype, (len(axes), len(axes[0])), fetch)


def _capture_sparse(sparse: Sparse, layout: str, backend: str | None) -> SparseRecord:
    """Keeps the arrays as they are, once checked, unless they hold padding or ragged batches."""
    _require_rank(sparse.shape)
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
    values, is_csr = _capture_dense(entries.values), entries.layout == "csr"
    arrays = entries.index_arrays() if is_csr else entries.coordinates()
    if layout == "csr" and len(shape) == 2 and not entries.count:
        arrays = [np.zeros(shape[0] + 1, arrays[-1].dtype), arrays[-1]]
    elif not is_csr:
        return SparseRecord(shape, layout, values, stacked(arrays), backend=backend)
    starts, columns = (record_of(Buffer.from_numpy(array)) for array in arrays)
    return SparseRecord(shape, layout, values, columns, starts, backend=backend)


def canonical_entries(record: SparseRecord) -> tuple[list[Array], DenseRecord]:
    """Sorted scalar entries, for formats whose other readers check nothing: index vectors, and values."""
    entries = read_entries(record.fetch(), ordered=True)
    return entries.coordinates(), _capture_dense(entries.values)
