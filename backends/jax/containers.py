"""The nodes that are registered with JAX's pytree."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

import jax


def _key(entry: Any) -> Any:
    return next((getattr(entry, name) for name in ("name", "key", "idx") if hasattr(entry, name)), entry)


def _structure(kind: type, context: Any, count: int) -> Any:
    cls = jax.tree_util.PyTreeDef
    make = getattr(cls, "from_node_data_and_children", None) or cls.make_from_node_data_and_children
    return make(jax.tree_util.default_registry, (kind, context), [jax.tree.structure(0)] * count)


def open_node(node: Any) -> Any:
    # The core rebuilds the standard kinds itself, which keeps their order and attributes.
    if isinstance(node, list | tuple | Mapping) or dataclasses.is_dataclass(node):
        return None
    # Flattening a whole tree warns about a leaf that is iterable, and this does not.
    if jax.tree_util.default_registry.flatten_one_level(node) is None:
        return None
    visits = itertools.count()
    pairs, structure = jax.tree_util.tree_flatten_with_path(node, is_leaf=lambda _: next(visits) > 0)
    items = {_key(path[0]): child for path, child in pairs}
    items = items if len(items) == len(pairs) else {index: child for index, (_, child) in enumerate(pairs)}
    kind, own = structure.node_data()

    def rebuild(items: dict[Any, Any], context: Any = own) -> Any:
        form = structure if context is own else _structure(kind, context, len(items))
        return form.unflatten(items.values())

    return items, rebuild, own
