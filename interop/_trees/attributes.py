"""The attributes that a container has besides its items."""

from collections import OrderedDict, deque
from dataclasses import dataclass
from functools import lru_cache
from types import MemberDescriptorType
from typing import Any, NamedTuple

from interop._integrations import attrs, pydantic


@dataclass(frozen=True, slots=True)
class Attribute:
    """The key of an attribute among a container's children. No item's key is equal to it."""

    name: str

    def __str__(self) -> str:
        return self.name


METADATA = Attribute("_metadata")  # the versions of the modules, on a torch state dict


class AttributedList(list[Any]):
    """A list that can have attributes."""


class AttributedTuple(tuple[Any, ...]):
    """A tuple that can have attributes."""


class AttributedDeque(deque[Any]):
    """A deque that can have attributes."""


ATTRIBUTED: dict[type, type] = {dict: OrderedDict, list: AttributedList, tuple: AttributedTuple}


class _Layout(NamedTuple):
    slots: dict[str, MemberDescriptorType]
    caches: frozenset[str]


def is_special(name: object) -> bool:
    """Whether Python or a library gives the name a meaning, so that it holds no data."""
    return not isinstance(name, str) or (name.startswith("__") and name.endswith("__"))


def _is_cached_property(member: object) -> bool:
    """Every library's kind lets the instance's dict overrule it, and is no method."""
    kind = type(member)
    is_method = callable(member) or isinstance(member, classmethod)
    return hasattr(kind, "__get__") and not hasattr(kind, "__set__") and not is_method


@lru_cache(1024)
def _layout(cls: Any) -> _Layout:
    slots: dict[str, MemberDescriptorType] = {}
    cached: dict[str, bool] = {}
    for base in reversed(cls.__mro__[:-1]):
        members = vars(base)
        fields = attrs.field_names(base, inherited=False)
        for name, member in members.items():
            if "__slots__" in members and isinstance(member, MemberDescriptorType):
                slots[name] = member
                # attrs turns a cached property into a slot.
                cached[name] = fields is not None and name not in fields
            else:
                cached[name] = _is_cached_property(member)
    caches = frozenset(name for name, is_cached in cached.items() if is_cached) - {attrs.CACHED_HASH}
    return _Layout({name: slot for name, slot in slots.items() if name not in caches}, caches)


def cached_names(node: object) -> frozenset[str]:
    cls: Any = type(node)
    return _layout(cls).caches


def state_of(node: object) -> dict[str, Any]:
    """What is in its dict and its slots, without the values of cached properties."""
    cls: Any = type(node)
    slots, caches = _layout(cls)
    state = dict(getattr(node, "__dict__", ()))
    for name in caches:
        state.pop(name, None)
    for name, slot in slots.items():
        try:
            state[name] = slot.__get__(node)
        except AttributeError:
            continue  # it was never set
    if attrs.CACHED_HASH in state:
        state[attrs.CACHED_HASH] = None
    return state


def data_of(node: object) -> dict[str, Any]:
    """The same without the class's own machinery, and with a pydantic model's private attributes."""
    state = state_of(node)
    state.update(pydantic.private_attributes(state))
    for name in ("_hash", attrs.CACHED_HASH):
        if name in state and isinstance(state[name], int | None):
            del state[name]
    return {name: value for name, value in state.items() if not is_special(name)}


def has_room_for(node: object, name: str) -> bool:
    """Whether the attribute can be added without hiding a method or a property."""
    cls: Any = type(node)
    if name in _layout(cls).slots or pydantic.is_private(cls, name):
        return True
    has_dict = hasattr(node, "__dict__") or cls in (*ATTRIBUTED, deque)
    return has_dict and not hasattr(type(getattr(cls, name, None)), "__get__")


def set_attribute(node: Any, name: str, value: Any) -> None:
    """Runs none of the class's code, so a frozen one takes it too."""
    cls: Any = type(node)
    if slot := _layout(cls).slots.get(name):
        slot.__set__(node, value)
    elif pydantic.is_private(cls, name):
        pydantic.set_private(node, name, value)
    else:
        vars(node)[name] = value


def with_attributes(container: Any, attributes: dict[str, Any]) -> Any:
    """Changes a container that is new. A plain one gives way to a subclass that can have attributes."""
    if attributes and type(container) is deque:
        container = AttributedDeque(container, container.maxlen)
    elif attributes and type(container) in ATTRIBUTED:
        container = ATTRIBUTED[type(container)](container)
    for name, value in attributes.items():
        set_attribute(container, name, value)
    return container


def split(children: dict[Any, Any]) -> tuple[dict[Any, Any], dict[str, Any]]:
    """The items, and the attributes by name."""
    if Attribute not in map(type, children):
        return children, {}
    items = {key: child for key, child in children.items() if type(key) is not Attribute}
    return items, {key.name: child for key, child in children.items() if type(key) is Attribute}
