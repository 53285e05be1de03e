"""The containers in a tree of records that a plain dict, list or tuple cannot stand for."""

from collections import Counter, deque
from typing import Any

from interop._trees.attributes import Attribute, is_special, split, with_attributes

CONTEXT = Attribute("context")  # of a registered class or a pytree node
SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "deque": deque}
_MAPPINGS = {"dict": dict, "Counter": Counter}


class Tagged(dict[Any, Any]):
    """Items by position or by name, and then attributes. A dict that has attributes needs no tag.

    `kind` is one of SEQUENCES, "Counter", or "record" for a class with fields, whose attributes are entries.
    """

    __slots__ = ("fields", "kind", "maxlen")

    def __init__(
        self, kind: str, children: Any, fields: tuple[str, ...] = (), maxlen: int | None = None
    ) -> None:
        super().__init__(children)
        self.kind, self.fields, self.maxlen = kind, fields, maxlen


def dict_like(node: Any, children: dict[Any, Any]) -> dict[Any, Any]:
    """These children, tagged if `node` is."""
    return Tagged(node.kind, children, node.fields, node.maxlen) if type(node) is Tagged else children


def kind_of(node: dict[Any, Any]) -> str:
    return node.kind if type(node) is Tagged else "dict"


def is_loadable(name: object, kind: str) -> bool:
    """Whether a file may set this attribute. One such as `__array_interface__` would be obeyed."""
    return not is_special(name) and not (kind in _MAPPINGS and hasattr(_MAPPINGS[kind], str(name)))


def without_attributes(node: Any) -> Any:
    """The plain container of the items. A record's attributes are among those."""
    if not isinstance(node, dict):
        return node
    items, attributes = split(node)
    if type(node) is not Tagged:
        return items
    if node.kind == "record":
        return items | attributes
    if node.kind == "Counter":
        return Counter(items)
    if list(items) != list(range(len(items))):  # a part was selected
        return dict(items)
    return (
        deque(items.values(), node.maxlen) if node.kind == "deque" else SEQUENCES[node.kind](items.values())
    )


def as_loaded(node: Any) -> Any:
    """What the caller is given for a container whose children are final."""
    if not isinstance(node, dict) or (type(node) is Tagged and node.kind == "record"):
        return without_attributes(node)
    return with_attributes(without_attributes(node), split(node)[1])
