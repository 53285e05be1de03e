"""A bounded look for tensors inside objects that are not walked."""

import gc
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType, ModuleType

import numpy as np

from interop._base.aliases import Tensor
from interop._base.dtypes import is_numeric
from interop._protocol.registry import backend_of
from interop._trees.containers import PLAIN_TYPES

_LOOKED_AT = 500  # objects, for each leaf
# These lead to the whole program.
_NOT_DATA = (type, ModuleType, FunctionType, BuiltinFunctionType, MethodType, CodeType, FrameType, np.generic)
REGISTER = "Register its class with interop.register_container, or pass its tensors in a dict."


def hidden_tensors(leaf: object, owner: object = None) -> list[Tensor]:
    """The tensors nearest to the surface of a leaf that is not one itself. `owner` is not looked into."""
    if type(leaf) in PLAIN_TYPES or backend_of(leaf):
        return []
    found, queue, seen = [], [leaf], {id(leaf), id(owner)}
    for node in queue:
        if isinstance(node, _NOT_DATA):
            continue
        if backend_of(node):
            found += [node] if not isinstance(node, np.ndarray) or is_numeric(node.dtype) else []
            continue
        for child in gc.get_referents(node)[:_LOOKED_AT]:
            if type(child) not in PLAIN_TYPES and id(child) not in seen and len(seen) < _LOOKED_AT:
                seen.add(id(child))
                queue.append(child)
    return found
