"""What is left out of a container's asides: its attributes, its static fields and its context."""

import dataclasses
import enum
import functools
import inspect
import weakref
from types import FunctionType, ModuleType
from typing import Any

from interop._trees.attributes import data_of
from interop._trees.containers import PLAIN_TYPES, is_container, is_standard, stands_for_tensor
from interop._trees.hidden import hidden_tensors

# These describe this process and not the data. They are known by name, so that no framework is imported.
_PLACES = frozenset({"device", "Device", "Place", "Sharding", "Mesh", "PartitionSpec", "P", "PyTreeDef"})
_DTYPES = frozenset({"dtype", "DType", "Dtype", "DataType"})
_FRAMEWORKS = ("numpy", "torch", "jax", "tensorflow", "paddle", "mlx", "cupy")


def static_fields(node: Any) -> set[str]:
    """The fields of a dataclass that JAX, Flax or Equinox treats as structure."""
    if not dataclasses.is_dataclass(node):
        return set()
    marks = {field.name: field.metadata for field in dataclasses.fields(node)}
    return {name for name, mark in marks.items() if mark.get("static") or mark.get("pytree_node") is False}


def _is_one_of(value: object, names: frozenset[str]) -> bool:
    return any(
        base.__name__ in names and base.__module__.startswith(_FRAMEWORKS) for base in type(value).__mro__
    )


def is_dtype(value: object) -> bool:
    return _is_one_of(value, _DTYPES)


def is_model(value: Any) -> bool:
    """Whether it is called and has no weights of its own, as a Flax module."""
    return callable(value) and not stands_for_tensor(value) and not hidden_tensors(value)


def _is_function(value: Any) -> bool:
    """An object that is called may keep count of something, and is then more than code."""
    if not callable(value) or stands_for_tensor(value):
        return False
    if isinstance(value, type | functools.partial) or inspect.isroutine(value):
        return True
    return hasattr(value, "__wrapped__") or not (is_standard(value) or data_of(value))


def is_machinery(value: Any) -> bool:
    """Whether it is code, or has a meaning only in this process."""
    if type(value) in PLAIN_TYPES or isinstance(value, enum.Enum):
        return False
    if isinstance(value, (ModuleType, weakref.ref, *weakref.ProxyTypes)):
        return True
    return _is_one_of(value, _PLACES) or _is_function(value)


def is_static_machinery(value: Any) -> bool:
    """Structure may also be a marker, a model, or an object of functions such as optax's MultiSteps."""
    if type(value) in PLAIN_TYPES or isinstance(value, enum.Enum) or stands_for_tensor(value):
        return False
    if type(value) is object or is_model(value):
        return True
    has_functions = any(isinstance(part, FunctionType) for part in data_of(value).values())
    return has_functions and not (is_container(value) or hidden_tensors(value))


def stand_in(leaf: Any) -> Any:
    """An enum's value or a dtype's name, which `like` reads again, or else the leaf."""
    if isinstance(leaf, enum.Enum):
        return leaf.value
    return str(getattr(leaf, "name", leaf)).rpartition(".")[2] if is_dtype(leaf) else leaf
