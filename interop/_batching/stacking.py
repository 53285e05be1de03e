"""Joining tensors along a new first axis, and splitting them along it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import repeat
from operator import itemgetter
from typing import Any

from interop._base.aliases import Target, Tree
from interop._base.errors import InteropTypeError, InteropValueError, type_name
from interop._batching.joining import join_alike, mismatch
from interop._batching.rows import Rows, as_fields
from interop._batching.shaping import PLAIN, Masked, Shaping, read_shaping
from interop._batching.tensor_rows import home_request, own_rows, require_room_for
from interop._batching.uneven import join_uneven
from interop._convert import (
    NUMBERS,
    SEQUENCES,
    classify,
    deliver,
    guarded,
    host_array,
    is_number_list,
    warn_of_leftovers,
)
from interop._core import (
    Gathered,
    Request,
    find_request,
    join_fields,
    join_plainly,
    joined_in_place,
    shielded,
    types_among,
)
from interop._protocol.registry import backend_of_type
from interop._trees.containers import is_container
from interop._trees.walk import Walk, flatten

_TELLING_TYPES = (dict, tuple, str, type(None))  # all of their instances are of one kind


@shielded
def stack(
    xs: Iterable[Any], *, to: Target = None, pad: Any = None, mask: bool = False, ragged: Any = ()
) -> Tree:
    """Joins tensors, or containers of them that are alike, along a new first axis.

    In containers, numbers and lists of numbers become tensors, and other plain values become a list.

    Args:
        xs: The items, which may come from any mix of frameworks.
        to: The framework of the result, in any form that `interop.to` takes. The default is the first item's.
        pad: The value with which every axis is padded at its end, to the longest item. It may also be a dict
            from `fnmatch` patterns on dotted paths to such values.
        mask: Whether to return masks too, whose booleans are true for the elements that are not padding.
        ragged: True, or the patterns of the leaves that are to become ragged tensors.

    Returns:
        One tensor, or one container with a tensor for each leaf. With `mask`, a tuple of that and the masks.
        They have the same form, with None for each leaf that `pad` does not cover.

    Raises:
        InteropError: There are no items, they differ in shape, dtype or keys, or a dtype cannot hold its fill
            value. The message names the item.

    Example:
        >>> stack([{"x": np.ones(2), "y": 0}, {"x": np.zeros(2), "y": 1}])["y"]
        array([0, 1])
        >>> [part.tolist() for part in stack([[7, 8], [9]], pad=0, mask=True)]
        [[[7, 8], [9, 0]], [[True, True], [True, False]]]
    """
    return stacked(xs, to, read_shaping(pad, mask, ragged))


def stacked(xs: Iterable[Any], to: Target, shaping: Shaping) -> Tree:
    items = _listed(xs)
    if source := backend_of_type(type(items[0])):
        request = home_request(items[0], source) if to is None else find_request(to)
        if shaping is PLAIN and (joined := join_plainly(items, request)) is not None:
            return joined
    elif type(items[0]) is dict and to is not None and shaping is PLAIN:
        if (joined := join_fields(items, find_request(to))) is not None:
            return joined
    elif not (is_container(items[0]) or type(items[0]) is Gathered):
        classify(items[0], alone=True)
    request = _first_home(items).replace(commit=False) if to is None else find_request(to)
    walk = _Joining(request, to is None, shaping)
    joined = walk.run(items)
    shaping.require_used(walk.used)
    warn_of_leftovers(items[0], walk.plain)
    return tuple(joined) if shaping.has_masks else joined


def _home(leaf: Any) -> Request | None:
    """None for what belongs to no framework, such as an image, which then follows the other leaves."""
    if type(leaf) is Gathered:
        return leaf.home
    source = classify(leaf, numeric=True)
    return home_request(leaf, source) if source and source.name else None


def _first_home(items: list[Any]) -> Request:
    leaves = () if is_number_list(items[0]) else flatten(items[0])
    return next(filter(None, map(_home, leaves)), None) or find_request("numpy")


def _listed(xs: Iterable[Any]) -> list[Any]:
    if type(xs) is not list and (not isinstance(xs, Iterable) or isinstance(xs, Mapping | str | bytes)):
        raise InteropTypeError(f"stack takes a sequence of items, not a {type_name(xs)}.", "Pass a list.")
    items = list(xs)
    if not items:
        raise InteropValueError(
            "There is nothing to stack, so the result has no shape.", "Pass at least one item."
        )
    if any(map(issubclass, types_among(items), repeat(SEQUENCES))):
        return [host_array(item) if isinstance(item, SEQUENCES) else item for item in items]
    return items


def _is_word(leaf: Any) -> bool:
    return not (isinstance(leaf, (*NUMBERS, Gathered)) or classify(leaf, numeric=True))


def _kind(node: Any) -> str:
    if type(node) is dict:
        return "a mapping"
    if isinstance(node, (*NUMBERS, Gathered)) or is_number_list(node) or classify(node, numeric=True):
        return "a tensor"
    if (
        type(node) is list
        and not any(isinstance(x, Mapping) for x in node)
        and all(map(_is_word, flatten(node)))
    ):
        return "a plain value"
    if is_container(node):
        return "a mapping" if isinstance(node, Mapping) else f"a {type_name(node)}"
    return "a plain value"


def _is_empty_list(item: Any) -> bool:
    return type(item) is list and not item


def _common_kind(items: list[Any]) -> str:
    """An empty list could be a list of anything, so another item decides."""
    return _kind(next((item for item in items if not _is_empty_list(item)), items[0]))


def _require_kind(items: list[Any], kind: str) -> None:
    if type(items[0]) in _TELLING_TYPES and len(types_among(items)) == 1:
        return
    for index, item in enumerate(items):
        is_open = type(item) is list and (kind == "a list" or (not item and kind == "a plain value"))
        if not is_open and _kind(item) != kind:
            raise mismatch(index, "here", _kind(item), kind)


class _Joining(Walk):
    """Walks the items side by side: each node is a list of what they all have at one path."""

    def __init__(self, request: Request, keep_own: bool, shaping: Shaping) -> None:
        # With `copies`, ragged leaves of the same lengths get the same offsets.
        self.target, self.keep_own, self.shaping, self.copies = (
            request,
            keep_own,
            shaping,
            dict[object, Any](),
        )
        self.plain: list[Any] = []  # the first item's leaves that are not tensors
        self.used: set[str] = set()
        self.kind = ""  # of the node that was last asked about

    def children(self, node: list[Any]) -> dict[Any, Any] | None:
        self.kind = _common_kind(node)
        if self.kind in ("a tensor", "a plain value"):
            return None
        _require_kind(node, self.kind)
        columns = [item if type(item) is dict else self.open(item) or {} for item in node]
        if len(set(map(len, columns))) == 1:
            with suppress(KeyError):
                return {key: list(map(itemgetter(key), columns)) for key in columns[0]}
        index = next(index for index, column in enumerate(columns) if column.keys() != columns[0].keys())
        if not isinstance(node[0], list | tuple):
            raise mismatch(index, "the keys", list(columns[index]), list(columns[0]))
        remedy = (
            "These are joined by position. To join them with pad=, make each a tensor or a list of numbers."
        )
        raise mismatch(
            index, f"{self.kind} of length", len(columns[index]), f"one of {len(columns[0])}", remedy
        )

    def leaf(self, node: list[Any]) -> Any:
        shaping = self.shaping
        rule = shaping.rule(self, self.used)
        if self.kind == "a plain value":
            _require_kind(node, self.kind)
            self.plain.append(node[0])
            return shaping.unmasked(None if all(item is None for item in node) else node)
        request = (_home(node[0]) if self.keep_own else None) or self.target
        if rule is None:
            return shaping.unmasked(self._join_alike(node, request))
        request = request.replace(copies=self.copies) if rule == "ragged" else request
        join = partial(join_uneven, node, request, rule, shaping.has_masks)
        joined: Masked = guarded(node[0], request.target.name, join)
        return joined if shaping.has_masks else joined.batch

    def _join_alike(self, node: list[Any], request: Request) -> Any:
        if (block := joined_in_place(node)) is not None:
            return deliver(block, request)
        if (joined := join_plainly(node, request)) is not None:
            return joined
        node = [item.values if type(item) is Gathered else item for item in node]
        _require_kind(node, self.kind)
        return guarded(node[0], request.target.name, lambda: join_alike(node, request))

    def rebuild(self, node: list[Any], items: dict[Any, Any]) -> Any:
        rebuild = super().rebuild
        return self.shaping.rebuild(lambda parts: as_fields(rebuild(node[0], parts), len(node)), items)

    def steps(self) -> list[tuple[Any, Any]]:
        return [(parents[0], key) for parents, key in super().steps()]

    def step_name(self, parent: list[Any], key: Any) -> str:
        return super().step_name(parent[0], key)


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
    if (views := guarded(x, None, partial(own_rows, x))) is not None:
        return views
    rows = Rows(x)
    require_room_for(rows.length)
    return rows.take_all()
