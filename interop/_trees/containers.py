"""What a container is, and how one is taken apart and put together."""

import dataclasses
from collections import OrderedDict, UserList, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from interop._base.dtypes import is_numeric
from interop._base.errors import InteropError, InteropTypeError, InteropValueError, summary, type_name
from interop._base.ragged import Ragged
from interop._base.spec import Spec
from interop._core import viewers_by_type
from interop._integrations import attrs, geometric, pydantic, transformers
from interop._protocol.producers import has_protocol
from interop._protocol.registry import backend_of_type, imported_adapters
from interop._trees import twins
from interop._trees.attributes import (
    ATTRIBUTED,
    METADATA,
    Attribute,
    cached_names,
    data_of,
    set_attribute,
    split,
    with_attributes,
)
from interop._trees.reach import Reach

PLAIN_TYPES = frozenset({str, bytes, bool, int, float, complex, type(None)})
NO_CONTEXT = object()
Items = dict[Any, Any]  # by key, position or field name


@dataclass(slots=True)
class Opened:
    """A container's items, and the function that makes one like it around other items."""

    items: Items
    rebuild: Callable[..., Any]  # if there is a context, it may be given another after the items
    context: Any = NO_CONTEXT  # what else a registered class or a pytree node is made from
    has_attributes: bool = False  # they are its own, and `rebuild` takes them among the items


class Slot:
    """In a skeleton, stands for the leaf at an index of a flat list."""

    __slots__ = ("index",)

    def __init__(self, index: int) -> None:
        self.index = index


_NEVER_OPENED = (Slot, Spec, np.generic, type)
_registered: dict[type, tuple[Callable[[Any], tuple[Items, Any]], Callable[[Items, Any], Any]]] = {}


def register_container(
    cls: type, flatten: Callable[[Any], tuple[Items, Any]], unflatten: Callable[[Items, Any], Any]
) -> None:
    """Makes every function of interop look inside the instances of a class and of its subclasses.

    Args:
        cls: The class. Registering it again replaces its functions.
        flatten: Takes an instance, and returns a dict of its children and a context, which is whatever else
            it takes to rebuild it.
        unflatten: Takes a dict with the same keys and the context, and returns a new instance.

    Raises:
        InteropError: The class is built in, or is a backend's tensor.

    Example:
        >>> import interop
        >>> class Box:
        ...     def __init__(self, item): self.item = item
        >>> register_container(Box, lambda box: ({"item": box.item}, None), lambda items, _: Box(**items))
        >>> interop.to(Box(np.ones(2)), "numpy", dtype="float32").item
        array([1., 1.], dtype=float32)
    """
    if not (isinstance(cls, type) and callable(flatten) and callable(unflatten)):
        raise InteropTypeError("register_container takes a class and two functions.", "Pass the class first.")
    if cls in (*PLAIN_TYPES, object, dict, list, tuple, Ragged) or backend_of_type(cls):
        raise InteropValueError(
            f"{cls!r} is built in, or is a backend's tensor.", "Register a class of your own."
        )
    _registered[cls] = flatten, unflatten
    viewers_by_type.clear()


def is_standard(node: object) -> bool:
    """Whether `node` is a list, tuple, mapping or dataclass."""
    return isinstance(node, list | tuple | Mapping) or dataclasses.is_dataclass(type(node))


def registered_base(cls: type) -> type | None:
    return next((base for base in cls.__mro__ if base in _registered), None) if _registered else None


def _open_registered(node: Any) -> Opened | None:
    cls = registered_base(type(node))
    if cls is None:
        return None
    flatten, unflatten = _registered[cls]
    items, context = flatten(node)
    if not isinstance(items, Mapping):
        raise TypeError(f"flatten gave a {type_name(items)}, and not a dict of children")
    if context is not node:
        return Opened(dict(items), lambda items, context=context: unflatten(items, context), context)

    def around_itself(items: Items, rest: dict[str, Any] | None = None) -> Any:
        return unflatten(items, with_attributes(twins.bare_twin(node), rest) if rest else node)

    held = set(map(id, items.values()))
    rest = {name: value for name, value in data_of(node).items() if id(value) not in held}
    return Opened(dict(items), around_itself, rest)


def _own_kind(node: Any, items: Items, make: Callable[[Any, Items], Any]) -> Opened:
    rebuild = partial(_rebuild_with_attributes, node, items, make)
    return Opened(items, rebuild, has_attributes=type(node) not in ATTRIBUTED)


def _rebuild_with_attributes(node: Any, old: Items, make: Callable[[Any, Items], Any], new: Items) -> Any:
    """An attribute that is one of the items, or the container itself, follows it."""
    items, given = split(new)
    twin = make(node, items)
    carried = _attributes(node, old) if type(node) not in ATTRIBUTED and type(twin) is type(node) else {}
    if wanted := {id(value) for value in carried.values() if type(value) not in PLAIN_TYPES}:
        moved = {id(item): items[key] for key, item in old.items() if id(item) in wanted and key in items}
        moved[id(node)] = twin
        given = {name: moved[id(value)] for name, value in carried.items() if id(value) in moved} | given
    return with_attributes(twin, given)


def _fields(node: Any, names: Iterable[str]) -> Opened:
    items = {name: getattr(node, name) for name in names if hasattr(node, name)}
    return _own_kind(node, items, twins.rebuild_record)


def _open(node: Any) -> Opened | None:
    cls = type(node)
    if opened := _open_registered(node):
        return opened
    if backend_of_type(cls) or has_protocol(node):
        return None
    if cls not in (dict, list, tuple, OrderedDict):
        if geometric.is_graph(node):
            return Opened(geometric.items_of(node), partial(geometric.rebuild, node))
        for adapter in imported_adapters():
            if found := adapter.open_container(node):
                return Opened(*found)
    if isinstance(node, Mapping):
        return _own_kind(node, dict(node.items()), twins.rebuild_mapping)
    if isinstance(node, list):
        return _own_kind(node, dict(enumerate(node)), twins.rebuild_list)
    if isinstance(node, tuple):
        return _own_kind(node, dict(enumerate(node)), twins.rebuild_tuple)
    if isinstance(node, deque | UserList):
        return _own_kind(node, dict(enumerate(node)), twins.rebuild_sequence)
    if dataclasses.is_dataclass(cls):
        return _fields(node, (field.name for field in dataclasses.fields(node)))
    if isinstance(node, SimpleNamespace) or transformers.is_attention_cache(cls):
        return _fields(node, (name for name in vars(node) if name not in cached_names(node)))
    if (names := attrs.field_names(cls)) is not None:
        return _fields(node, names)
    if pydantic.is_model(cls):
        fields = {name: item for name, item in node if name not in cached_names(node)}
        return _own_kind(node, fields, twins.rebuild_model)
    return None


def _attributes(node: Any, items: Items) -> dict[str, Any]:
    found = data_of(node)
    if isinstance(node, UserList):
        found.pop("data", None)
    elif found and isinstance(node, Mapping) and not isinstance(node, dict):
        # Without a store it is a view of something else, and its attributes are how it gets there.
        store = next(iter(twins.stores_of(node, items)), None)
        return {name: value for name, value in found.items() if store and name != store}
    if isinstance(node, Mapping):
        return {name: value for name, value in found.items() if items.get(name, found) is not value}
    return {name: value for name, value in found.items() if name not in items}


def attributes_of(node: Any, opened: Opened) -> dict[str, Any]:
    """The attributes that are neither its items nor the way in which it holds them."""
    return _attributes(node, opened.items) if opened.has_attributes else {}


def open_container(node: Any) -> Opened | None:
    """None for a tensor, a plain value, or an object that is not walked."""
    if type(node) in PLAIN_TYPES or isinstance(node, _NEVER_OPENED):
        return None
    try:
        return node if type(node) is Opened else _open(node)
    except InteropError:
        raise
    except Exception as error:
        raise InteropTypeError(
            f"A {type_name(node)} could not be taken apart ({summary(error)}).",
            "Pass its items in a plain dict.",
        ) from error


def is_container(x: object) -> bool:
    return type(x) in (dict, list, tuple) or open_container(x) is not None


def stands_for_tensor(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray):
        return is_numeric(leaf.dtype)
    if isinstance(leaf, Spec | Slot) or backend_of_type(type(leaf)):
        return True
    return has_protocol(leaf) and not registered_base(type(leaf))


def _parts(node: Any) -> list[Any]:
    if type(node) in ATTRIBUTED:
        parts = node.values() if type(node) is dict else node
    else:
        try:
            opened = open_container(node)
        except InteropError:
            opened = None  # such as a file that is closed, which is carried over as it is
        parts = [*opened.items.values(), *attributes_of(node, opened).values()] if opened else ()
    return [part for part in parts if type(part) not in PLAIN_TYPES]


class Survey:
    """Says which attributes are children, for one walk, so that what they share is searched once.

    An attribute is a child if it holds tensors, unless it is an item or a link: one that leads back.
    """

    def __init__(self) -> None:
        self.reach = Reach(_parts, stands_for_tensor)
        self.links: dict[int, dict[str, Any]] = {}  # by the id of the container that has them
        self.twins: dict[int, Any] = {}
        self.waiting: dict[int, list[tuple[Any, str]]] = {}  # links whose target is not yet rebuilt

    def children(self, node: Any, opened: Opened, also: Callable[[Any, Any], bool] | None = None) -> Items:
        """`also` says, of a container and the value of another attribute, whether that is wanted too."""
        found = {k: v for k, v in attributes_of(node, opened).items() if type(v) not in PLAIN_TYPES}
        if type(node) is OrderedDict:
            found.pop(METADATA.name, None)  # the search would take longer than the conversion
        if not found:
            return opened.items
        children, mirrored = dict(opened.items), set(map(id, opened.items.values()))
        for name, value in found.items():
            if id(value) in mirrored:
                continue
            group = self.reach.group_of(value)
            if group is self.reach.groups.get(id(node)):
                self.links.setdefault(id(node), {})[name] = value
            elif group.leads_to_wanted or (also and also(node, value)):
                children[Attribute(name)] = value
        return children

    def is_in_loop(self, node: Any) -> bool:
        return len(self.reach.group_of(node).nodes) > 1

    def relink(self, node: Any, twin: Any) -> None:
        """Told of each rebuilt container, it points the links at the new ones."""
        if id(node) not in self.reach.groups or twin is node or type(twin) is not type(node):
            return
        self.twins[id(node)] = twin
        for name, target in self.links.get(id(node), {}).items():
            if getattr(twin, name, None) is not target:
                continue
            if id(target) in self.twins:
                set_attribute(twin, name, self.twins[id(target)])
            else:
                self.waiting.setdefault(id(target), []).append((twin, name))
        for holder, name in self.waiting.pop(id(node), ()):
            set_attribute(holder, name, twin)


def children(node: Any) -> Items:
    if type(node) is tuple or type(node) is list:
        return dict(enumerate(node))
    opened = open_container(node)
    assert opened is not None
    return Survey().children(node, opened) if opened.has_attributes else opened.items


def rebuild(node: Any, items: Items, *context: Any) -> Any:
    """A container like `node` that holds `items`, and the context if one is given. `node` is unchanged."""
    if type(node) is dict:
        return with_attributes(*split(dict(items)))
    opened = open_container(node)
    assert opened is not None
    try:
        return opened.rebuild(items, *context)
    except Exception as error:
        raise InteropTypeError(
            f"A {type_name(node)} could not be rebuilt around its new items ({summary(error)}).",
            "Pass them in a plain dict or list.",
        ) from error


def step_name(parent: object, key: object) -> str:
    """One step of a path, as Python would write it."""
    if type(key) is Attribute:
        return f".{key}"
    if isinstance(parent, tuple) and hasattr(parent, "_fields"):
        return f".{parent._fields[key]}"
    return f".{key}" if isinstance(key, str) and not isinstance(parent, Mapping) else f"[{key!r}]"
