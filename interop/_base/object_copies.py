"""Copies of the Python objects that make up a module, so that a call can use other tensors.

The original is never touched, so other threads may use it, and a block that is computed again in the backward
pass still finds the tensors of its forward pass.
"""

import operator
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any, NamedTuple

_ATOMS = frozenset({str, bytes, bool, int, float, complex, type(None)})  # which lead nowhere
_LOOKED_AT = 500  # objects, in the search from each one that no part owns
_COLLECTIONS = (dict, list, tuple, set, deque)
_MISSING = object()


class Change(NamedTuple):
    """`holder[key]` is no longer what it was when the copy was made."""

    name: str  # the class and the attribute that lead to it
    holder: Any
    key: Any
    old: Any
    new: Any


def _cell_values(cell: CellType) -> list[Any]:
    with suppress(ValueError):  # it is empty
        return [cell.cell_contents]
    return []


def _globals_of(function: FunctionType) -> dict[str, Any]:
    """Another file's functions would lead through whole libraries."""
    scope = function.__globals__
    found = {name: scope[name] for name in function.__code__.co_names if name in scope}
    return {k: v for k, v in found.items() if type(v) is not FunctionType or v.__globals__ is scope}


def _is_plain_object(node: Any) -> bool:
    """Whether its attributes are all there is to it. Ours hold their modules in their own way."""
    cls: Any = type(node)
    return (
        cls.__new__ is object.__new__
        and cls.__dictoffset__ != 0
        and not hasattr(cls, "__del__")
        and not getattr(cls, "__slots__", ())
        and not cls.__module__.startswith("interop.")
    )


def _references(node: Any) -> Iterable[Any]:
    cls = type(node)
    if issubclass(cls, _COLLECTIONS):
        return () if len(node) > _LOOKED_AT else [*node, *node.values()] if issubclass(cls, dict) else [*node]
    if cls is FunctionType:
        defaults = node.__defaults__, node.__kwdefaults__
        return [*(node.__closure__ or ()), *defaults, *_globals_of(node).values()]
    if cls is CellType:
        return _cell_values(node)
    if cls is MethodType:
        return node.__self__, node.__func__
    if cls is partial:
        return node.func, node.args, node.keywords
    if cls is weakref.ref:
        return [node()]
    return list(vars(node).values()) if _is_plain_object(node) else ()


def near(root: Any, is_wanted: Callable[[Any], bool], barren: set[int] | None = None) -> Iterator[Any]:
    """The wanted objects that a short search finds, through attributes, closures and globals."""
    queue, seen, is_barren = [root], {id(root)}, True
    for node in queue:
        if is_wanted(node):
            is_barren = False
            yield node
            continue
        for child in _references(node):
            is_new = type(child) not in _ATOMS and id(child) not in seen
            if is_new and len(seen) < _LOOKED_AT and not (barren and id(child) in barren):
                seen.add(id(child))
                queue.append(child)
    if is_barren and barren is not None:
        barren.update(seen if len(seen) < _LOOKED_AT else [id(root)])


class ObjectCopier:
    """Copies each part, the collections that it holds, and whatever else leads to a part or a replacement."""

    def __init__(
        self,
        is_part: Callable[[Any], bool],
        own: Callable[[Any, str], Any],
        replacements: dict[int, Any],
        is_shared: Callable[[Any], bool] | None = None,
    ) -> None:
        """`own` gets any other object that a part holds, and its name. It gives the one for the copy."""
        self._is_part, self._own, self._replaced = is_part, own, set(replacements)
        self._is_shared = is_shared
        self._made, self._barren = dict(replacements), set[int]()
        self._unfilled: list[Callable[[], None]] = []  # a queue, since a graph of layers can be deep
        self._filled: list[tuple[str, Any, Any]] = []  # a name, a collection, and what it began with
        self._parts: list[Any] = []

    def of(self, root: Any) -> Any:
        copy = self._copy(root, "")
        while self._unfilled:
            self._unfilled.pop()()
        return copy

    def changes(self) -> Iterator[Change]:
        for name, holder, first in self._filled:
            if not (first or holder):
                continue
            old, new = (x if isinstance(x, dict) else dict(enumerate(x)) for x in (first, holder))
            for key in old.keys() | new.keys():
                if (before := old.get(key, _MISSING)) is not (after := new.get(key, _MISSING)):
                    yield Change(f"{name}{key}" if name.endswith(".") else name, holder, key, before, after)

    def dissolve(self) -> None:
        """A copy that holds its own output is in a cycle through the graph, which Python cannot collect."""
        for part in self._parts:
            vars(part).clear()

    def _is_wanted(self, node: Any) -> bool:
        return id(node) in self._replaced or self._is_part(node)

    def _leads_to_wanted(self, node: Any) -> bool:
        return any(True for _ in near(node, self._is_wanted, self._barren))

    def _copy(self, node: Any, owner: str) -> Any:
        """`owner` names the part's attribute that holds it, and is empty if there is none."""
        if type(node) in _ATOMS:
            return node
        copy = self._made.get(id(node), _MISSING)
        if copy is not _MISSING:
            return copy
        if self._is_shared and self._is_shared(node):
            return node
        if self._is_part(node):
            copy = self._object(node, is_part=True)
        elif owner and isinstance(node, _COLLECTIONS):
            copy = self._collection(node, owner)
        elif id(node) in self._barren or not self._leads_to_wanted(node):
            copy = self._own(node, owner) if owner else node
        else:
            copy = self._link(node)
        if copy is not node:
            self._made[id(node)] = copy
        return copy

    def _object(self, node: Any, is_part: bool) -> Any:
        copy, name = object.__new__(type(node)), f"{type(node).__name__}."

        def fill() -> None:
            found = {k: self._copy(v, name + k if is_part else "") for k, v in list(vars(node).items())}
            vars(copy).update(found)
            self._filled.append((name, vars(copy), found))

        self._unfilled.append(fill)
        self._parts += [copy] if is_part else []
        return copy

    def _collection(self, node: Any, owner: str) -> Any:
        base: Any = next(b for b in (OrderedDict, defaultdict, *_COLLECTIONS) if isinstance(node, b))
        cls = type(node) if issubclass(type(node), base) else base  # a proxy only claims its class
        if base is tuple:
            items = [self._copy(item, owner) for item in node]
            return node if all(map(operator.is_, items, node)) else tuple.__new__(cls, items)
        copy = base.__new__(cls)
        if cls is not base and hasattr(copy, "__dict__"):
            vars(copy).update(vars(node))
        if base is defaultdict:
            copy.default_factory = node.default_factory
        elif base is deque:
            deque.__init__(copy, (), node.maxlen)

        def fill() -> None:
            found: Any
            if isinstance(node, dict):
                found = {self._copy(k, ""): self._copy(v, owner) for k, v in list(node.items())}
                for key, item in found.items():
                    base.__setitem__(copy, key, item)
            else:
                found = [self._copy(item, owner) for item in list(node)]
                (set.update if base is set else base.extend)(copy, found)
            self._filled.append((owner or cls.__name__, copy, found if base is not set else list(copy)))

        if node:
            self._unfilled.append(fill)
        else:
            self._filled.append((owner, copy, ()))
        return copy

    def _link(self, node: Any) -> Any:
        """A copy of something that no part owns, and that leads to one."""
        cls, copy = type(node), partial(self._copy, owner="")
        if issubclass(cls, _COLLECTIONS):
            return self._collection(node, "")
        if cls is MethodType:
            return MethodType(copy(node.__func__), copy(node.__self__))
        if cls is partial:
            return partial(copy(node.func), *copy(node.args), **copy(node.keywords))
        if cls is weakref.ref:
            return weakref.ref(copy(node()))
        if cls is CellType:
            cell = CellType()
            self._unfilled.append(lambda: setattr(cell, "cell_contents", copy(node.cell_contents)))
            return cell
        return self._function(node) if cls is FunctionType else self._object(node, is_part=False)

    def _function(self, node: FunctionType) -> FunctionType:
        named = _globals_of(node)
        moved = [name for name, x in named.items() if self._leads_to_wanted(x)]
        scope = dict(node.__globals__) if moved else node.__globals__
        cells = tuple(self._copy(cell, "") for cell in node.__closure__ or ())
        copy = FunctionType(node.__code__, scope, node.__name__, None, cells)

        def fill() -> None:
            scope.update({name: self._copy(named[name], "") for name in moved})
            copy.__defaults__ = self._copy(node.__defaults__, "")
            copy.__kwdefaults__ = self._copy(node.__kwdefaults__, "")
            vars(copy).update(vars(node))

        self._unfilled.append(fill)
        return copy
