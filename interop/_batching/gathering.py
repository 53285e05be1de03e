"""Takes each item's values as it arrives, since a source may refill one array for all of its items."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from interop._base.aliases import Tensor
from interop._batching.tensor_rows import home_request
from interop._convert.numbers import is_number_list
from interop._convert.sources import guarded, tensor_source
from interop._core import Buffer, LoadedBackend, Request, allocate
from interop._trees.walk import SparingWalk


class Gathered:
    """A tensor whose values have been copied to a row of the block that will be its batch."""

    __slots__ = ("column", "home", "index")

    def __init__(self, column: "_Column", index: int) -> None:
        self.column, self.index, self.home = column, index, column.home

    @property
    def values(self) -> Buffer:
        return self.column.block._row(self.index)


@dataclass(slots=True)
class _Column:
    block: Buffer
    form: tuple[str, tuple[int, ...]]
    home: Request
    filled: int = 0


def joined_in_place(items: list[Any]) -> Buffer | None:
    """The batch, if these are all the rows of one block. It would keep the whole block, so they fill half."""
    if type(items[0]) is not Gathered:
        return None
    column = items[0].column
    if column.block.shape[0] // 2 <= column.filled == len(items) and all(
        type(item) is Gathered and item.column is column and item.index == index
        for index, item in enumerate(items)
    ):
        return column.block._rows(0, len(items))._as_own()
    return None


class Gathering(SparingWalk):
    """For the items of one batch. Dense tensors on the host are written once, straight to their places."""

    def __init__(self, size: int, target: LoadedBackend | None) -> None:
        self.size, self.target = size, target
        self.columns: dict[int, _Column | None] = {}  # by the tensor's place in its item
        self.place = 0

    def take(self, item: Any) -> Any:
        """What stands for `item`, and cannot be changed through it."""
        self.place = 0
        return self.run(item)

    def children(self, node: Any) -> dict[Any, Any] | None:
        return None if is_number_list(node) else super().children(node)

    def leaf(self, node: Any) -> Any:
        if source := tensor_source(node):
            self.place += 1
            return guarded(node, None, lambda: self._tensor(node, source))
        if type(node) is list:
            return deepcopy(node) if isinstance(node[0], list | tuple) else node.copy()
        return node.copy() if isinstance(node, np.ndarray | bytearray) else node

    def _tensor(self, x: Tensor, source: LoadedBackend) -> Any:
        if source.is_immutable and not source.adapter.is_variable(x):
            return x
        if not (self.target in (None, source) and source.own_calls.in_graph((x,))):
            exported = source.export(x)
            is_plain = isinstance(exported, Buffer) and exported.device == "cpu"
            if is_plain and (row := self._into_column(x, source, cast(Buffer, exported))) is not None:
                return row
        return home_request(x, source).replace(copy=True).convert(x, source)

    def _into_column(self, x: Tensor, source: LoadedBackend, values: Buffer) -> Gathered | None:
        form = values.dtype, values.shape
        if self.place not in self.columns:
            self.columns[self.place] = None
            with suppress(MemoryError):  # a size that stands for "all of them"
                block = allocate((self.size, *values.shape), values.dtype)
                self.columns[self.place] = _Column(block, form, home_request(x, source))
        column = self.columns[self.place]
        if column is None or column.form != form:
            return None
        row = Gathered(column, column.filled)
        values._copy_into(row.values)
        column.filled += 1
        return row
