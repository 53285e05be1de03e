"""Joining tensors along a new first axis, and splitting them along it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from operator import itemgetter
from typing import Any

from interop._base import memory
from interop._base.aliases import Target, Tensor, Tree
from interop._base.errors import InteropTypeError, InteropValueError, type_name
from interop._base.spec import Spec
from interop._batching.rows import Rows, as_fields
from interop._batching.tensor_rows import home_of, home_request
from interop._convert.dense import import_private
from interop._convert.exports import export_dense, host_array, on_host
from interop._convert.external import EXTERNAL
from interop._convert.leftovers import warn_of_leftovers
from interop._convert.numbers import NUMBERS, SEQUENCES, is_number_list
from interop._convert.outcome import choose_device, choose_outcome, require_rank
from interop._convert.sources import guarded, tensor_source, whole_source
from interop._convert.sparse.entries import as_own, new_array, new_axes
from interop._convert.sparse.forms import index_form
from interop._convert.sparse.read import read_entries, require_zero_fill
from interop._core import (
    Gathered,
    LoadedBackend,
    Request,
    allocate,
    find_request,
    join_plainly,
    joined_in_place,
    shielded,
)
from interop._protocol.forms import Sparse
from interop._protocol.registry import backend_of_type
from interop._trees.containers import is_container
from interop._trees.walk import Walk, flatten

_BYTES_PER_VIEW = 200  # about the least that any framework's tensor object takes
_TELLING_TYPES = (dict, tuple, str, type(None))  # all of their instances are of one kind


@shielded
def stack(xs: Iterable[Any], *, to: Target = None) -> Tree:
    """Joins tensors, or like-shaped containers of them, along a new first axis.

    The items may come from any mix of frameworks. The result is in `to`, or else in the first item's
    framework. In containers, numbers become tensors, and other plain values a list.

    >>> stack([{"x": np.ones(2), "y": 0}, {"x": np.zeros(2), "y": 1}])["y"]
    array([0, 1])
    """
    items = _listed(xs)
    if source := backend_of_type(type(items[0])):
        request = home_request(items[0], source) if to is None else find_request(to)
        if (joined := join_plainly(items, request)) is not None:
            return joined
    if not (is_container(items[0]) or type(items[0]) is Gathered):
        whole_source(items[0])
    if to is None:
        request = next(filter(None, map(_home, flatten(items[0]))), None) or Request(home_of(EXTERNAL))
        request = request.replace(commit=False)
    else:
        request = find_request(to)
    walk = _Joining(request, keep_own=to is None)
    joined = walk.run(items)
    warn_of_leftovers(items[0], walk.plain)
    return joined


def _home(leaf: Any) -> Request | None:
    if type(leaf) is Gathered:
        return leaf.home
    source = tensor_source(leaf)
    return home_request(leaf, source) if source else None


def _listed(xs: Iterable[Any]) -> list[Any]:
    if type(xs) is not list and (not isinstance(xs, Iterable) or isinstance(xs, Mapping | str | bytes)):
        raise InteropTypeError(f"stack takes a sequence of items, not a {type_name(xs)}.", "Pass a list.")
    items = list(xs)
    if not items:
        raise InteropValueError(
            "There is nothing to stack, so the result has no shape.", "Pass at least one item."
        )
    if any(issubclass(cls, SEQUENCES) for cls in set(map(type, items))):
        return [host_array(item) if isinstance(item, SEQUENCES) else item for item in items]
    return items


def _mismatch(index: int, what: str, found: object, first: object) -> InteropValueError:
    return InteropValueError(
        f"Item {index} has {what} {found}, but item 0 has {first}.",
        "Make the items alike before stacking them.",
    )


def _kind(node: Any) -> str:
    if type(node) is dict:
        return "a mapping"
    if isinstance(node, (*NUMBERS, Gathered)) or is_number_list(node) or tensor_source(node):
        return "a tensor"
    if is_container(node):
        return "a mapping" if isinstance(node, Mapping) else f"a {type_name(node)}"
    return "a plain value"


def _require_kind(items: list[Any], kind: str) -> None:
    if type(items[0]) in _TELLING_TYPES and len(set(map(type, items))) == 1:
        return
    for index, item in enumerate(items):
        if _kind(item) != kind:
            raise _mismatch(index, "here", _kind(item), kind)


class _Joining(Walk):
    """Walks the items side by side: each node is a list of what they all have at one path."""

    def __init__(self, request: Request, keep_own: bool) -> None:
        self.target, self.keep_own = request, keep_own
        self.plain: list[Any] = []  # the first item's leaves that are not tensors
        self.kind = ""  # of the node that was last asked about

    def children(self, node: list[Any]) -> dict[Any, Any] | None:
        self.kind = _kind(node[0])
        if self.kind in ("a tensor", "a plain value"):
            return None
        _require_kind(node, self.kind)
        columns = [item if type(item) is dict else self.open(item) or {} for item in node]
        if len(set(map(len, columns))) == 1:
            with suppress(KeyError):
                return {key: list(map(itemgetter(key), columns)) for key in columns[0]}
        index = next(index for index, column in enumerate(columns) if column.keys() != columns[0].keys())
        raise _mismatch(index, "the keys", list(columns[index]), list(columns[0]))

    def leaf(self, node: list[Any]) -> Any:
        if self.kind == "a plain value":
            _require_kind(node, self.kind)
            self.plain.append(node[0])
            return None if all(item is None for item in node) else node
        request = (_home(node[0]) if self.keep_own else None) or self.target
        if (block := joined_in_place(node)) is not None:
            return request.convert(block, EXTERNAL)
        if (joined := join_plainly(node, request)) is not None:
            return joined
        node = [item.values if type(item) is Gathered else item for item in node]
        _require_kind(node, self.kind)
        return guarded(node[0], request.target.name, lambda: _join_tensors(node, request))

    def rebuild(self, node: list[Any], items: dict[Any, Any]) -> Any:
        return as_fields(super().rebuild(node[0], items), len(node))

    def step_name(self, parent: list[Any], key: Any) -> str:
        return super().step_name(parent[0], key)


def _join_tensors(tensors: list[Any], request: Request) -> Tensor:
    if all(type(tensor) in (bool, int, float, complex) for tensor in tensors):
        return request.convert(tensors, EXTERNAL)
    sources = [tensor_source(tensor) or EXTERNAL for tensor in tensors]
    specs = [source.adapter.describe(tensor) for tensor, source in zip(tensors, sources, strict=True)]
    first = specs[0]
    for index, found in enumerate(specs):
        if found.shape != first.shape:
            raise _mismatch(index, "shape", found.shape, first.shape)
        if found.dtype != first.dtype:
            raise _mismatch(index, "dtype", found.dtype, first.dtype)
        if (found.layout == "dense") != (first.layout == "dense"):
            raise _mismatch(index, "layout", found.layout, first.layout)
    items = list(zip(tensors, sources, strict=True))
    own = [tensor for tensor, source in items if source is request.target]
    if own and request.target.own_calls.in_graph(own):
        return _join_in_graph(items, own[0], request)
    return (_join_dense if first.layout == "dense" else _join_sparse)(items, first, request)


def _join_in_graph(items: list[tuple[Any, LoadedBackend]], example: Tensor, request: Request) -> Tensor:
    """By the framework's own call, with every item brought to where its first tensor is."""
    target = request.target
    beside = find_request(example)
    joined = target.own_calls.stack([beside.convert(tensor, source) for tensor, source in items])
    return request.convert(joined, target)


def _join_dense(items: list[tuple[Any, LoadedBackend]], first: Spec, request: Request) -> Tensor:
    target, shape = request.target, (len(items), *first.shape)
    outcome = choose_outcome(shape, first.dtype, first.device, request)
    require_rank(len(shape), target.capabilities.max_rank, target)
    joined = allocate(shape, outcome.dtype)
    for index, (tensor, source) in enumerate(items):
        item = on_host(tensor, source, export_dense(tensor, source))
        if outcome.narrowing:
            outcome.narrowing.cast_into(joined._row(index).to_numpy(), item.to_numpy())
        else:
            item._copy_into(joined._row(index))
    if outcome.narrowing:
        outcome.narrowing.warn_if_rounding()
    if request.placement or not target.capabilities.dense:
        return request.convert(joined._as_own(), EXTERNAL)
    result = import_private(joined, target, outcome.device)
    return target.adapter.commit(result) if request.commit else result


def _join_sparse(items: list[tuple[Any, LoadedBackend]], first: Spec, request: Request) -> Tensor:
    parts = []
    for tensor, source in items:
        exported = source.export(tensor)
        assert isinstance(exported, Sparse)
        require_zero_fill(exported)
        parts.append(read_entries(exported))
    shape, count = (len(parts), *first.shape), sum(part.count for part in parts)
    form = index_form(shape, count, "coo", request.target)
    matrix, axes = new_axes(form.form, len(shape), count, form.dtypes[0])
    values, start = new_array((count,), first.dtype), 0
    for index, part in enumerate(parts):
        span = slice(start, start + part.count)
        for axis, written in zip(axes, (index, *part.coordinates()), strict=True):
            axis[span] = written
        values[span] = host_array(part.values)
        start = span.stop
    indices = tuple(map(as_own, axes)) if matrix is None else as_own(matrix)
    joined = Sparse(shape, as_own(values), indices, transposed=form.form == "entries_first")
    device = choose_device(first.device, request)
    return request.replace(device=device).convert(joined, EXTERNAL)


@shielded
def unstack(x: Tree) -> list[Any]:
    """Splits a tensor, or a container of tensors, along the first axis. Gives views where it can.

    >>> unstack(np.eye(2))
    [array([1., 0.]), array([0., 1.])]
    """
    rows = Rows(x)
    memory.require(rows.length * _BYTES_PER_VIEW, f"A list of {rows.length:,} tensors")
    return rows.take_all()
