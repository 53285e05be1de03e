"""Reads a stored container in the terms of the template's."""

from collections import UserList, deque
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from interop._base.opaque import Opaque
from interop._storage.records.paths import branches, key_text, records_in
from interop._storage.records.tagged import Tagged
from interop._trees.attributes import Attribute, is_special, split
from interop._trees.containers import Items, is_standard


def is_positional(template: Any) -> bool:
    return isinstance(template, list | tuple | deque | UserList) and not hasattr(template, "_fields")


def is_collection(template: Any) -> bool:
    """Whether its keys or its length are data, where a class with fields fixes them."""
    return is_positional(template) or isinstance(template, Mapping | SimpleNamespace)


def can_hold(template: Any, entries: Items) -> bool:
    """Whether a container like the template can have just these entries."""
    if not is_positional(template):
        return is_collection(template)
    room = getattr(template, "maxlen", None)
    return list(entries) == list(range(len(entries))) and (room is None or len(entries) <= room)


def _children(stored: Any) -> Items | None:
    """A stored object's fields are matched like a container's, since the template brings the class."""
    if not isinstance(stored, Opaque):
        return branches(stored)
    if type(stored.state) is dict and stored.items is not None:  # a subclass of dict or list
        items = branches(stored.items) or {}
        return items | {Attribute(k): v for k, v in stored.state.items() if not (is_special(k) or k in items)}
    parts = [part for part in (stored.items, stored.state, stored.args) if part is not None]
    with_tensors = list(filter(records_in, parts))
    return branches((with_tensors or parts)[0]) if len(with_tensors) < 2 else None


def entries_for(template: Any, items: Items, stored: Any) -> tuple[Items, dict[str, Any]] | None:
    """The stored items and attributes, or None if what is stored is not of the template's kind."""
    children = _children(stored)
    if children is None:
        is_box = len(items) == 1 and not is_standard(template)  # such as Flax's Param, which is stored bare
        return (dict.fromkeys(items, stored), {}) if is_box else None
    entries, attributes = split(children)
    if is_positional(template):
        # Flax and Orbax write positions as text, in any order.
        if type(stored) is dict and set(map(key_text, entries)) == set(map(str, range(len(entries)))):
            by_text = {key_text(key): entry for key, entry in entries.items()}
            entries = {position: by_text[str(position)] for position in range(len(by_text))}
    elif type(stored) is Tagged and stored.fields:
        if hasattr(template, "_fields") or not (items and all(type(key) is int for key in items)):
            entries = {stored.fields[position]: entry for position, entry in entries.items()}
    elif entries and not items and is_collection(template) and isinstance(stored, list | tuple):
        return None
    return entries, attributes
