"""Reads a container of tensors and columns along its first axis."""

from collections import deque
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from typing import Any

from interop._base.aliases import Tensor, Tree
from interop._base.errors import InteropValueError, UnconvertedWarning, warn
from interop._batching.ragged_rows import RaggedRows
from interop._batching.shaping import PLAIN, Masked, Shaping
from interop._batching.tensor_rows import Index, TensorRows, no_first_axis
from interop._batching.uneven import full_mask, join_uneven
from interop._convert import classify, deliver, describe, is_number_list, warn_of_leftovers
from interop._core import LoadedBackend, Request, find_request
from interop._integrations.tables.lists import columns_with_lists
from interop._protocol.producers import has_protocol
from interop._trees.containers import children, is_container, rebuild
from interop._trees.walk import Walk, flatten

# Takes one row or a range of them, for the given request or else in the tensor's own framework.
Reader = Callable[[Index, Request | None], Any]


class _ListOfFields(list[Any]):
    """A list that `stack` made of each item's list, position by position. It is not a column."""


class _TupleOfFields(tuple[Any, ...]):
    """The same for a tuple."""


_UNMARKED: dict[type, type] = {_ListOfFields: list, _TupleOfFields: tuple}


def as_fields(joined: Any, length: int) -> Any:
    """Marks a container that `stack` has joined, where its length would make it pass for a column."""
    marks = {plain: marked for marked, plain in _UNMARKED.items()}
    if type(joined) in marks and len(joined) == length and _is_plain_sequence(joined):
        return marks[type(joined)](joined)
    return joined


def _is_plain_sequence(node: Any) -> bool:
    """A sequence with no tensor in it. A named tuple is a record, and a string is one value."""
    if isinstance(node, (str, bytes, bytearray, *_UNMARKED)) or hasattr(node, "_fields"):
        return False
    if isinstance(node, range) or is_number_list(node):
        return True
    return isinstance(node, Sequence) and not any(classify(x, numeric=True) for x in flatten(list(node)))


@dataclass
class _Part:
    """How to read a part of a tree."""

    read: Reader
    is_cut: bool = False  # it differs from row to row
    repeated: tuple[str, ...] = ()  # sequences in it that have another length than the tensors
    # Every row in its own framework, if that is quicker than reading each. It may give None.
    read_all: Callable[[], list[Any] | None] | None = None

    def rows(self, length: int) -> list[Any]:
        rows = self.read_all() if self.read_all else None
        return [self.read(index, None) for index in range(length)] if rows is None else rows


class Rows(Walk):
    """Each tensor is exported, checked and pinned once, however many rows are taken."""

    def __init__(self, x: Tree, shaping: Shaping = PLAIN, converts: bool = False) -> None:
        """With `converts`, the rows are to go to a framework, so a frame among them is left behind."""
        self.tensors: list[TensorRows | RaggedRows] = []
        self.shaping, self.converts, self.used, self.plain = shaping, converts, set[str](), list[Any]()
        x = columns_with_lists(x) or x
        if source := classify(x, alone=True):
            self.whole = whole = self._tensor_part(x, source)
            self.length = self.tensors[0].length
        else:
            self.length = _common_length(x, counts_lists=shaping is not PLAIN)
            self.whole = whole = self.run(x)
        shaping.require_used(self.used)
        warn_of_leftovers(x, self.plain)
        if whole.repeated:
            warn(
                f"The tensors have {self.length} rows, but {', and '.join(whole.repeated[:3])}. Such a "
                "sequence is repeated whole, not split. Give it one item for each row, or leave it out.",
                UnconvertedWarning,
            )

    def take(self, index: Index, request: Request | None) -> Any:
        if request and any(type(tensor) is RaggedRows for tensor in self.tensors):
            request = request.replace(copies={})  # so that leaves of the same lengths get the same offsets
        taken = self.whole.read(index, request)
        return tuple(taken) if self.shaping.has_masks else taken

    def take_all(self) -> list[Any]:
        return self.whole.rows(self.length)

    def in_graph(self) -> bool:
        return any(tensor.in_graph() for tensor in self.tensors)

    def _unmasked(self, read: Reader) -> Reader:
        return (lambda index, request: Masked(read(index, request), None)) if self.shaping.has_masks else read

    def _masked(self, read: Callable[[Any, Request | None], Masked]) -> Reader:
        return read if self.shaping.has_masks else lambda index, request: read(index, request).batch

    def _tensor_part(self, x: Tensor, source: LoadedBackend) -> _Part:
        found, with_mask = describe(x, source), self.shaping.has_masks
        rule = self.shaping.rule(self, self.used)
        rows = RaggedRows(x, source) if found.layout == "ragged" else TensorRows(x, source)
        self.tensors.append(rows)
        if isinstance(rows, RaggedRows) and rule is not None and not isinstance(rule, str):
            return _Part(self._masked(partial(rows.take_padded, fill=rule, with_mask=with_mask)), True)
        if rule is None or found.layout != "dense" or (rule == "ragged" and len(found.shape) < 2):
            return _Part(self._unmasked(rows.take), True, read_all=rows.take_all)

        def shaped(index: slice, request: Request | None) -> Masked:
            wanted = request or rows.home
            if rule == "ragged":
                items = [rows.take(row, None) for row in range(index.start, index.stop)]
                return join_uneven(items, wanted, rule, with_mask)
            mask = full_mask((index.stop - index.start, *found.shape[1:])) if with_mask else None
            return Masked(rows.take(index, request), mask and deliver(mask, wanted, near=found.device))

        return _Part(self._masked(shaped), True)

    def _column_part(self, column: Any) -> _Part:
        """A list of numbers, or of rows of them, is joined as items are if `pad` or `ragged` covers it."""
        rule, read = self.shaping.rule(self, self.used), _column_reader(column)
        if rule is None or not is_number_list(column):
            self.plain += [column] if self.converts else []
            return _Part(self._unmasked(read), True)

        def joined(index: slice, request: Request | None) -> Masked:
            wanted = request or next((tensor.home for tensor in self.tensors), None) or find_request("numpy")
            return join_uneven(column[index], wanted, rule, self.shaping.has_masks)

        return _Part(self._masked(joined), True)

    def children(self, node: Any) -> dict[Any, Any] | None:
        items = super().children(node)
        return None if items is None or _length_as_column(node) == self.length else items

    def leaf(self, node: Any) -> _Part:
        if source := classify(node, numeric=True):
            if tuple(describe(node, source).shape[:1]) == (self.length,):
                return self._tensor_part(node, source)
            # Only an attribute can have another first axis.
            return _Part(
                self._unmasked(lambda _, request: request.convert(node, source) if request else node)
            )
        if _length_as_column(node) == self.length:
            return self._column_part(node)
        self.shaping.rule(self, self.used)
        self.plain.append(node)
        return _Part(self._unmasked(lambda index, request: node), repeated=self._if_repeated(node))

    def rebuild(self, node: Any, items: dict[Any, _Part]) -> _Part:
        model = _UNMARKED[type(node)](node) if type(node) in _UNMARKED else node
        is_cut = any(part.is_cut for part in items.values())
        inside = tuple(text for part in items.values() for text in part.repeated)
        length = self.length

        def read_all() -> list[Any]:
            columns = [(key, part.rows(length)) for key, part in items.items()]
            return [rebuild(model, {key: rows[index] for key, rows in columns}) for index in range(length)]

        return _Part(
            lambda index, request: self.shaping.rebuild(
                partial(rebuild, model), {key: part.read(index, request) for key, part in items.items()}
            ),
            is_cut,
            inside if is_cut else self._if_repeated(node) or inside,
            read_all,
        )

    def _if_repeated(self, node: Any) -> tuple[str, ...]:
        # What `stack` makes of a sequence holds columns, or only None.
        length = _length_as_column(node)
        is_lost = length and any(leaf is not None for leaf in flatten(node))
        return (f"x{self.path()} has {length} items",) if is_lost else ()


def _length_as_column(node: Any) -> int | None:
    """Of a sequence of plain values, or of an array or a table that is not numeric."""
    if _is_plain_sequence(node):
        return len(node)
    if is_container(node):
        return None
    shape: Any = getattr(node, "shape", None)
    if hasattr(shape, "__len__"):
        return shape[0] if len(shape) else None
    return len(node) if has_protocol(node) and isinstance(node, Sized) else None  # as Arrow's arrays are


def _column_reader(column: Any) -> Reader:
    if isinstance(column, deque):  # which cannot be sliced
        column = list(column)
    if hasattr(column, "num_rows"):  # one index picks a column of an Arrow table
        return lambda index, request: column[index] if isinstance(index, slice) else column[index : index + 1]
    by_position = getattr(column, "iloc", column)  # pandas indexes by label
    return lambda index, request: by_position[index]


def _common_length(tree: Tree, counts_lists: bool) -> int:
    length, first = None, ""
    items = flatten(tree, with_paths=True, attributes=False)
    has_tensors = any(classify(leaf, numeric=True) for _, leaf in items)
    for path, leaf in items if has_tensors else flatten(tree, with_paths=True):
        if source := classify(leaf, numeric=True):
            shape = describe(leaf, source).shape
            if not shape:
                raise no_first_axis(f"x{path}")
            if length is None:
                length, first = shape[0], path
            elif shape[0] != length:
                raise InteropValueError(
                    f"x{path} has length {shape[0]} on its first axis, but x{first} has {length}.",
                    "Split only tensors that share that axis.",
                )
    if length is None and counts_lists:
        length = next((len(item) for item in children(tree).values() if is_number_list(item)), None)
    if length is None:
        raise InteropValueError(
            "The container holds no tensor, so it has no first axis.", "Pass one that does."
        )
    return length
