"""Joining tensors along a new first axis, and splitting them along it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from operator import itemgetter
from typing import Any, cast

from interop._base import memory
from interop._base.aliases import Target, Tensor, Tree
from interop._base.errors import InteropTypeError, InteropValueError, type_name
from interop._base.spec import Spec
from interop._batching.rows import Rows, as_fields
from interop._batching.tensor_rows import home_request
from interop._convert import (
    NUMBERS,
    SEQUENCES,
    as_own,
    classify,
    copied,
    deliver,
    export_dense,
    guarded,
    host_array,
    is_number_list,
    new_entries,
    part_of,
    read_entries,
    warn_of_leftovers,
)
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
    """Joins tensors, or containers of them that are alike, along a new first axis.

    In containers, numbers become tensors, and other plain values become a list.

    Args:
        xs: The items, which may come from any mix of frameworks.
        to: The framework of the result, in any form that `interop.to` takes. The default is the first item's.

    Returns:
        One tensor, or one container with a tensor for each leaf.

    Raises:
        InteropError: There are no items, or they differ in shape, dtype or keys. The message names the item.

    Example:
        >>> stack([{"x": np.ones(2), "y": 0}, {"x": np.zeros(2), "y": 1}])["y"]
        array([0, 1])
    """
    items = _listed(xs)
    if source := backend_of_type(type(items[0])):
        request = home_request(items[0], source) if to is None else find_request(to)
        if (joined := join_plainly(items, request)) is not None:
            return joined
    if not (is_container(items[0]) or type(items[0]) is Gathered):
        classify(items[0], alone=True)
    if to is None:
        request = next(filter(None, map(_home, flatten(items[0]))), None) or find_request("numpy")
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
    source = classify(leaf, numeric=True)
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
    if isinstance(node, (*NUMBERS, Gathered)) or is_number_list(node) or classify(node, numeric=True):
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
            return deliver(block, request)
        if (joined := join_plainly(node, request)) is not None:
            return joined
        node = [item.values if type(item) is Gathered else item for item in node]
        _require_kind(node, self.kind)
        return guarded(node[0], request.target.name, lambda: _join_tensors(node, request))

    def rebuild(self, node: list[Any], items: dict[Any, Any]) -> Any:
        return as_fields(super().rebuild(node[0], items), len(node))

    def step_name(self, parent: list[Any], key: Any) -> str:
        return super().step_name(parent[0], key)


def _source(tensor: Any) -> LoadedBackend:
    source = classify(tensor, alone=True)
    assert source is not None  # the kinds have been checked
    return source


def _join_tensors(tensors: list[Any], request: Request) -> Tensor:
    if all(type(tensor) in (bool, int, float, complex) for tensor in tensors):
        return request.convert(tensors, _source(tensors))
    sources = list(map(_source, tensors))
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
    joined = allocate((len(items), *first.shape), first.dtype)
    for index, (tensor, source) in enumerate(items):
        copied(export_dense(tensor, source).on_host(), into=part_of(joined, index))
    return deliver(as_own(joined), request, near=first.device)


def _join_sparse(items: list[tuple[Any, LoadedBackend]], first: Spec, request: Request) -> Tensor:
    parts = [read_entries(cast(Sparse, source.export(tensor))) for tensor, source in items]
    shape, count, start = (len(parts), *first.shape), sum(part.count for part in parts), 0
    joined, values, axes = new_entries(shape, count, first.dtype, request.target)
    for index, part in enumerate(parts):
        span = slice(start, start + part.count)
        for axis, written in zip(axes, (index, *part.coordinates()), strict=True):
            axis[span] = written
        values[span] = part.value_array()
        start = span.stop
    return deliver(joined, request, near=first.device)


@shielded
def unstack(x: Tree) -> list[Any]:
    """Splits a tensor, or a container of tensors, along the first axis.

    Args:
        x: A tensor, or a container whose tensors have the same first axis.

    Returns:
        A list with an item for each row, in the source's framework. Rows are views where that is safe.

    Raises:
        InteropError: A tensor has no first axis, or the tensors differ in its length.

    Example:
        >>> unstack(np.eye(2))
        [array([1., 0.]), array([0., 1.])]
    """
    rows = Rows(x)
    memory.require(rows.length * _BYTES_PER_VIEW, f"A list of {rows.length:,} tensors")
    return rows.take_all()
