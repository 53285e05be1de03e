"""Finds the tensors in what a call is given, and each one's source and request."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from interop._base.aliases import Tensor, Tree
from interop._base.dtypes import kind_of
from interop._base.errors import InteropError
from interop._convert.classification import classify, describe, guarded
from interop._convert.leftovers import warn_of_leftovers
from interop._convert.namespaces import within_namespace
from interop._convert.neutral import NEUTRAL
from interop._convert.numbers import is_number, is_number_list
from interop._convert.ragged_sources import holds_lists, ragged_of_rows
from interop._convert.table_export import require_castable
from interop._convert.ties import Repeats
from interop._convert.unknown import UNKNOWN
from interop._core import LoadedBackend, Request, convert_tree, viewers_by_type
from interop._integrations.tables.columns import read_table
from interop._integrations.tables.views import viewer_for
from interop._trees.containers import registered_base
from interop._trees.walk import SparingWalk


def as_tensor(x: Any, source: LoadedBackend, pad: Any) -> tuple[Tensor, LoadedBackend]:
    """With a fill value, a list of rows may be ragged."""
    ragged = ragged_of_rows(x) if pad is not None and type(x) in (list, tuple) else None
    return (x, source) if ragged is None else (ragged, NEUTRAL)


def leaf_request(x: object, source: LoadedBackend, request: Request) -> Request:
    return request.for_leaf(x, lambda x: describe(x, source).dtype)


def checked(x: Tensor, source: LoadedBackend, request: Request) -> tuple[LoadedBackend, Request]:
    """A table is checked while its columns still have names."""
    if source is UNKNOWN and request.dtype and kind_of(request.dtype) in ("int", "bool"):
        guarded(x, None, partial(_require_castable, x, request.dtype))
    return within_namespace(x, source, request)


def _require_castable(x: Tensor, dtype: str) -> None:
    if not holds_lists(x) and (table := read_table(x)):
        require_castable(table, dtype)


def _convert(x: Tensor, source: LoadedBackend, request: Request) -> Tensor:
    source, request = checked(x, source, request)
    return request.convert(x, source)


class _TensorWalk(SparingWalk):
    """A subclass visits the tensors. Other leaves pass through, and are noted."""

    visit: Callable[[Tensor, LoadedBackend], Any]
    asked: Request | None = None  # if the core is not to convert anything itself

    @cached_property
    def numbers(self) -> bool:
        """Whether they, and lists of them, are tensors."""
        request = self.asked or self.request
        return request is not None and request.numbers

    def children(self, node: Any) -> dict[Any, Any] | None:
        if not self.numbers:
            return super().children(node)
        return None if is_number_list(node) else self.open(node, self._hides_tensors)

    def leaf(self, node: Any) -> Any:
        if self.numbers and (is_number(node) or is_number_list(node)):
            return self.visit(*as_tensor(node, UNKNOWN, (self.asked or self.request).pad))
        try:
            if source := classify(node):
                return self.visit(node, source)
        except InteropError:
            if classify(node, numeric=True):  # asked only now, as it can take a copy to tell
                raise
        self.passed = self.passed or []
        self.passed.append(node)
        return node

    def warn_of_passed(self, tree: Tree, request: Request | None) -> None:
        keeps_own = request and not (
            request.dtype or request.copy or (request.commit and request.device != "cpu")
        )
        warn_of_leftovers(tree, self.passed or [], request.target.name if request and keeps_own else None)


class Converting(_TensorWalk):
    """The core runs this walk, and converts the tensors of known types itself."""

    repeats: Repeats | None = None

    def visits_again(self, node: Any) -> bool:
        if not self.request.separates_values() or (self.numbers and is_number_list(node)):
            return False
        if self.numbers and is_number(node):
            return True
        self.repeats = self.repeats or Repeats(self.root, self.numbers)
        return self.repeats.holds_values(node)

    def visit(self, x: Tensor, source: LoadedBackend) -> Tensor:
        return _convert(x, source, leaf_request(x, source, self.request))


def map_tensors(visit: Callable[[Tensor, LoadedBackend], Any], tree: Tree, request: Request | None) -> Tree:
    walk = _TensorWalk()
    walk.visit, walk.asked = visit, request
    result = walk.run(tree, opens_builtins=not walk.numbers, once=True)
    walk.warn_of_passed(tree, request)
    return result


def convert_other(x: Tree, request: Request) -> Tree:
    """Converts anything whose type the compiled path has not met."""
    if (viewer := viewer_for(type(x))) and not registered_base(type(x)):
        viewers_by_type[type(x)] = viewer
        return _convert(x, UNKNOWN, request) if request.dtype else request.convert(x, UNKNOWN)
    if source := classify(x, alone=True):
        return _convert(*as_tensor(x, source, request.pad), request)
    return convert_tree(x, request)
