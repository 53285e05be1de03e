"""Reads a container of tensors and columns along its first axis."""

from collections import deque
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from typing import Any

from interop._base.aliases import Tensor, Tree
from interop._base.errors import InteropValueError, UnconvertedWarning, warn
from interop._batching.tensor_rows import Index, TensorRows, no_first_axis
from interop._convert import classify, describe, warn_of_leftovers
from interop._core import LoadedBackend, Request
from interop._protocol.producers import has_protocol
from interop._trees.containers import is_container, rebuild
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
    return isinstance(node, range) or (
        isinstance(node, Sequence) and not any(classify(leaf, numeric=True) for leaf in flatten(list(node)))
    )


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

    def __init__(self, x: Tree) -> None:
        self.tensors: list[TensorRows] = []
        if source := classify(x, alone=True):
            self.whole = self._tensor_part(x, source)
            self.length = self.tensors[0].length
            return
        self.length = _common_length(x)
        self.plain: list[Any] = []
        self.whole = whole = self.run(x)
        warn_of_leftovers(x, self.plain)
        if whole.repeated:
            warn(
                f"The tensors have {self.length} rows, but {', and '.join(whole.repeated[:3])}. Such a "
                "sequence is repeated whole, not split. Give it one item for each row, or leave it out.",
                UnconvertedWarning,
            )

    def take(self, index: Index, request: Request | None) -> Any:
        return self.whole.read(index, request)

    def take_all(self) -> list[Any]:
        return self.whole.rows(self.length)

    def in_graph(self) -> bool:
        return any(tensor.in_graph() for tensor in self.tensors)

    def _tensor_part(self, x: Tensor, source: LoadedBackend) -> _Part:
        self.tensors.append(rows := TensorRows(x, source))
        return _Part(rows.take, True, read_all=rows.take_all)

    def children(self, node: Any) -> dict[Any, Any] | None:
        items = super().children(node)
        return None if items is None or _length_as_column(node) == self.length else items

    def leaf(self, node: Any) -> _Part:
        if source := classify(node, numeric=True):
            if tuple(describe(node, source).shape[:1]) == (self.length,):
                return self._tensor_part(node, source)
            # Only an attribute can have another first axis.
            return _Part(lambda index, request: node if request is None else request.convert(node, source))
        if _length_as_column(node) == self.length:
            return _Part(_column_reader(node), is_cut=True)
        self.plain.append(node)
        return _Part(lambda index, request: node, repeated=self._if_repeated(node))

    def rebuild(self, node: Any, items: dict[Any, _Part]) -> _Part:
        model = _UNMARKED[type(node)](node) if type(node) in _UNMARKED else node
        is_cut = any(part.is_cut for part in items.values())
        inside = tuple(text for part in items.values() for text in part.repeated)
        length = self.length

        def read_all() -> list[Any]:
            columns = [(key, part.rows(length)) for key, part in items.items()]
            return [rebuild(model, {key: rows[index] for key, rows in columns}) for index in range(length)]

        return _Part(
            lambda index, request: rebuild(
                model, {key: part.read(index, request) for key, part in items.items()}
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


def _common_length(tree: Tree) -> int:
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
    if length is None:
        raise InteropValueError(
            "The container holds no tensor, so it has no first axis.", "Pass one that does."
        )
    return length
