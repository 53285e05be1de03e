"""The values and keys that a file holds besides tensors."""

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from interop._base.dtypes import KNOWN_DTYPES
from interop._base.errors import InteropTypeError, InteropValueError, type_name
from interop._base.opaque import Opaque
from interop._storage.records import standard_values
from interop._storage.records.paths import key_text
from interop._trees.attributes import data_of
from interop._trees.containers import PLAIN_TYPES

MAX_KEY_ITEMS = 256


def _require_bare(value: Any, base: type) -> None:
    """An instance of a subclass is stored as its base, which has no attributes."""
    if type(value) is not base and not isinstance(value, enum.Enum) and (found := data_of(value)):
        raise InteropTypeError(
            f"A {type_name(value)} would lose its attributes {list(found)}.",
            f"Store it as a plain {base.__name__}, and them beside it.",
        )


def require_no_attributes(x: Any, backend: str) -> None:
    """NumPy's and torch's tensors have none, unless a program or a subclass gave them some."""
    if backend not in ("numpy", "torch") or not getattr(x, "__dict__", getattr(x, "__slots__", None)):
        return
    package = type(x).__module__.partition(".")[0]
    if backend == "numpy" and (package == "numpy" or not isinstance(x, np.ndarray)):
        return
    names = [name for name, value in data_of(x).items() if value is not None]
    if package == "torch":  # it marks its own parameters and buffers
        names = [name for name in names if not name.startswith("_") and name != "persistent"]
    if names:
        bare = "numpy.asarray(x)" if backend == "numpy" else "x.detach().as_subclass(torch.Tensor)"
        raise InteropTypeError(
            f"A {type_name(x)} would lose its attributes {names}.", f"Store {bare}, and them beside it."
        )


def plain_value(value: Any) -> Any:
    """What comes back for a value: an equal one of a type that the description has."""
    if type(value) in PLAIN_TYPES or (isinstance(value, np.generic) and value.dtype.name in KNOWN_DTYPES):
        return value
    bases: tuple[Any, ...] = (str, int, float, complex, bytes)
    for base in bases:
        if isinstance(value, base):
            _require_bare(value, base)
            return str.__str__(value) if base is str else base(value)  # str() would give an enum's name
    if isinstance(value, slice):
        return plain_key(value)
    if isinstance(value, standard_values.CLASSES):
        return standard_values.as_it_returns(value)
    if isinstance(value, Opaque):  # as a key; elsewhere it is a container
        return key_text(value)
    raise InteropTypeError(
        f"A {type_name(value)} cannot be stored, since loading runs no code.",
        "Store its value, or make its class an IntEnum or a StrEnum."
        if isinstance(value, enum.Enum)
        else "Use tensors, numbers, strings, bytes and None, in dicts, lists, tuples and sets; for an "
        "object, store its state_dict(), or register its class with interop.register_container.",
    )


def plain_leaf(leaf: Any) -> Any:
    """The same for a value that is not a key, and so may also be a set or a bytearray."""
    for base in (set, frozenset, bytearray):
        if isinstance(leaf, base):
            _require_bare(leaf, base)
            return bytearray(leaf) if isinstance(leaf, bytearray) else base(map(plain_key, leaf))
    return plain_value(leaf)


def plain_key(key: Any, read_part: Callable[[Any], Any] = plain_value) -> Any:
    """A dict key or set member. Its size is bounded, since hashing a tuple recurses without a check."""
    if type(key) in PLAIN_TYPES:
        return key
    room = MAX_KEY_ITEMS

    def read(part: Any, depth: int) -> Any:
        nonlocal room
        room -= 1
        if room < 0 or depth > 4:
            raise InteropValueError(
                f"A key has more than {MAX_KEY_ITEMS} parts or is nested more than 4 deep.",
                "Use a simpler key.",
            )
        if isinstance(part, tuple | frozenset):
            parts = [read(item, depth + 1) for item in part]
            return tuple(parts) if isinstance(part, tuple) else frozenset(parts)
        if isinstance(part, slice):
            return slice(*(read(bound, depth + 1) for bound in (part.start, part.stop, part.step)))
        return read_part(part)

    return read(key, 0)


def bounded_key(key: Any) -> Any:
    """A key of any kind, once it is safe to hash."""
    return plain_key(key, lambda part: part)
