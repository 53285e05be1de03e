"""Rebuilds Python's own kinds of container with their type and attributes, and without their constructors."""

from collections import UserList, deque
from collections.abc import Mapping
from itertools import repeat
from types import SimpleNamespace
from typing import Any

from interop._integrations import pydantic
from interop._trees.attributes import cached_names, set_attribute, state_of


def _builtin_base(cls: type) -> Any:
    return next(base for base in cls.__mro__ if base.__module__ in ("builtins", "collections"))


def bare_twin(node: Any) -> Any:
    """A new object with the same attributes and no items. The constructor's arguments are unknown."""
    base = SimpleNamespace if isinstance(node, SimpleNamespace) else _builtin_base(type(node))
    return _with_state_of(node, base.__new__(type(node)))


def _with_state_of(node: object, twin: Any) -> Any:
    for name, value in state_of(node).items():
        set_attribute(twin, name, value)
    return twin


def rebuild_tuple(node: tuple[Any, ...], items: dict[Any, Any]) -> Any:
    values = list(items.values())
    is_same = len(values) == len(node) and all(new is old for new, old in zip(values, node, strict=True))
    if is_same and not hasattr(node, "__dict__"):
        return node
    try:
        twin = tuple.__new__(type(node), values)
    except TypeError:  # a struct sequence, made in C
        return type(node)(values)
    return _with_state_of(node, twin)


def stores_of(node: Mapping[Any, Any], items: dict[Any, Any]) -> dict[str, dict[Any, Any]]:
    """The attributes in which a mapping that is no dict may keep its items."""
    dicts = {name: value for name, value in state_of(node).items() if isinstance(value, dict)}
    return {name: store for name, store in dicts.items() if store.keys() == items.keys()}


def rebuild_mapping(node: Mapping[Any, Any], items: dict[Any, Any]) -> Any:
    if isinstance(node, dict):
        return _rebuild_dict(node, items)
    if _outgrow(node, items):
        return items
    # A shallow copy would write through to the source's own store, so that store is replaced.
    for name, store in stores_of(node, dict.fromkeys(node.keys())).items():
        if all(store[key] is node[key] for key in store):
            twin = bare_twin(node)
            set_attribute(twin, name, _rebuild_dict(store, items))
            if len(twin.keys()) == len(items):  # any empty dict looks like the store of an empty mapping
                return twin
    cls: Any = type(node)
    try:
        twin = cls(items)
    except Exception:
        return items  # a view of something else, such as an open archive
    # A mapping that is made for one framework may have turned the items back into its own.
    kept = list(twin) == list(items) and all(
        twin[k] is item or isinstance(item, Mapping) for k, item in items.items()
    )
    return twin if kept else items


def _outgrow(node: Mapping[Any, Any], items: dict[Any, Any]) -> bool:
    """Whether `node` has a shape of its own, as a TensorDict has, which other shapes would make untrue."""
    return hasattr(type(node), "shape") and any(
        tuple(getattr(item, "shape", ())) != tuple(getattr(node[key], "shape", ()))
        for key, item in items.items()
        if key in node
    )


def _rebuild_dict(node: dict[Any, Any], items: dict[Any, Any]) -> Any:
    twin = bare_twin(node)
    base = _builtin_base(type(node))
    deque(map(base.__setitem__, repeat(twin), items, items.values()), 0)
    if hasattr(base, "default_factory"):
        twin.default_factory = node.default_factory  # type: ignore[attr-defined]
    attributes = getattr(node, "__dict__", {})
    if attributes is node:
        object.__setattr__(twin, "__dict__", twin)
    elif attributes:
        # Some mappings offer each item as an attribute too.
        mirrored = [name for name in attributes if name in items and name in node]
        vars(twin).update({name: items[name] for name in mirrored if attributes[name] is node[name]})
    return twin


def rebuild_list(node: list[Any], items: dict[Any, Any]) -> Any:
    twin = bare_twin(node)
    list.extend(twin, items.values())
    return twin


def rebuild_record(node: Any, items: dict[Any, Any]) -> Any:
    twin = bare_twin(node)
    for name, item in items.items():
        object.__setattr__(twin, name, item)
    return twin


def rebuild_sequence(node: deque[Any] | UserList[Any], items: dict[Any, Any]) -> Any:
    twin = bare_twin(node)
    if isinstance(node, deque):
        deque.__init__(twin, items.values(), node.maxlen)
    else:
        twin.data = list(items.values())
    return twin


def rebuild_model(node: Any, items: dict[Any, Any]) -> Any:
    twin = pydantic.with_fields(node, items)
    for name in cached_names(node):
        vars(twin).pop(name, None)
    return twin
