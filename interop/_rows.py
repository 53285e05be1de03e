"""Reads tensors, and containers of them, along their first axis."""

from collections.abc import Callable
from typing import Any

import numpy as np

from interop._containers import add_step, children, rebuild
from interop._contract import Deferred, Sparse
from interop._convert import describe, guarded, is_container, tensor_source, whole_source
from interop._core import Buffer, Request, Route
from interop._dense import host_array, on_host
from interop._errors import InteropError, InteropValueError
from interop._external import EXTERNAL
from interop._registry import route_named
from interop._sparse.order import canonicalize
from interop._sparse.read import read_entries, require_zero_fill
from interop._tree import flatten, paths

Index = int | slice
# Takes one row or a range of them, for the given request or else in the tensor's own framework.
Reader = Callable[[Index, Request | None], Any]


def home_of(source: Route) -> Route:
    """Where a source's tensors go when no target is named."""
    return route_named("numpy") if source is EXTERNAL else source


class Rows:
    """Each tensor is exported and checked once, however many rows are taken."""

    def __init__(self, x: Any) -> None:
        self._read: Reader
        if source := whole_source(x):
            self.length, self._read = _tensor_reader(x, source)
            return
        self.length = _common_length(x)
        self._read = self._reader(x)

    def take(self, index: Index, request: Request | None = None) -> Any:
        return self._read(index, request)

    def _reader(self, node: Any) -> Reader:
        if source := tensor_source(node):
            return _tensor_reader(node, source)[1]
        if self._is_column(node):
            return lambda index, request: node[index]
        if not is_container(node):
            return lambda index, request: node
        readers = {}
        for key, child in children(node).items():
            try:
                readers[key] = self._reader(child)
            except InteropError as error:
                add_step(error, node, key)
                raise
        return lambda index, request: rebuild(
            node, {key: read(index, request) for key, read in readers.items()}
        )

    def _is_column(self, node: Any) -> bool:
        """A list of plain values or an array of strings, with one item for each row."""
        if type(node) is list:
            return len(node) == self.length and not any(map(tensor_source, flatten(node)))
        return not is_container(node) and tuple(getattr(node, "shape", ()))[:1] == (self.length,)


def _no_first_axis(what: str) -> InteropValueError:
    return InteropValueError(
        f"{what} is 0-d, so it has no first axis to split. Give it one, or leave it out."
    )


def _common_length(tree: Any) -> int:
    length, first = None, ""
    for leaf, path in zip(flatten(tree), paths(tree, "x"), strict=True):
        if source := tensor_source(leaf):
            shape = describe(leaf, source).shape
            if not shape:
                raise _no_first_axis(path)
            if length is None:
                length, first = shape[0], path
            elif shape[0] != length:
                raise InteropValueError(
                    f"{path} has length {shape[0]} on its first axis, but {first} has {length}. "
                    "Split only tensors that share that axis."
                )
    if length is None:
        raise InteropValueError("The container holds no tensor, so it has no first axis. Pass one that does.")
    return length


def _tensor_reader(x: Any, source: Route) -> tuple[int, Reader]:
    found = describe(x, source)
    if not found.shape:
        raise _no_first_axis("The tensor")
    cut = guarded(x, None, lambda: _cutter(x, source, found.layout))
    own = home_of(source)

    def read(index: Index, request: Request | None) -> Any:
        request = request or Request(own)
        if request.device is None and request.target.backend.has_device(found.device):
            request = Request(request.target, None, found.device)
        return request.convert(cut(index), EXTERNAL)

    return found.shape[0], read


def _cutter(x: Any, source: Route, layout: str) -> Callable[[Index], Buffer | Sparse]:
    exported = source.backend.export(x, lambda device: None)
    if isinstance(exported, Sparse):
        return _sparse_cutter(exported, layout == "csr")
    buffer = on_host(x, source, exported) if isinstance(exported, Deferred) else exported
    return lambda index: (
        buffer._row(index) if isinstance(index, int) else buffer._rows(index.start, index.stop)
    )


def _sparse_cutter(sparse: Sparse, keep_csr: bool) -> Callable[[Index], Sparse]:
    require_zero_fill(sparse)
    entries = read_entries(sparse)
    if not entries.canonical:
        entries = canonicalize(entries, "vectors", "int64")
    values, inner = host_array(entries.values), entries.shape[1:]
    pointers: Any = entries.pointers
    rows = None if pointers is not None else np.ascontiguousarray(entries.axes[0])
    others = entries.axes if rows is None else entries.axes[1:]

    def offsets(numbers: Any) -> Any:
        return pointers[numbers] if rows is None else rows.searchsorted(np.asarray(numbers, rows.dtype))

    def cut(index: Index) -> Sparse:
        start, stop = (index, index + 1) if isinstance(index, int) else (index.start, index.stop)
        span = slice(*offsets([start, stop]))
        axes = tuple(axis[span] for axis in others)
        if isinstance(index, int):
            return Sparse(inner, values[span], axes)
        shape = (stop - start, *inner)
        if rows is None or (keep_csr and len(shape) == 2):
            return Sparse(shape, values[span], axes[0], offsets(np.arange(start, stop + 1)) - span.start)
        return Sparse(shape, values[span], (rows[span] - start, *axes))

    return cut
