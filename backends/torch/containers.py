"""torch's parameter containers, and the nodes that are registered with its pytree."""

import dataclasses
from collections import deque
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree  # libraries register with it, and it has no public name


def _parameters(kind: type, items: dict[Any, Any]) -> Any:
    container = (
        torch.nn.ParameterDict() if issubclass(kind, torch.nn.ParameterDict) else torch.nn.ParameterList()
    )
    container.__class__ = kind
    for key, item in items.items():
        # Storing a tensor would wrap it in a new Parameter, and cut it off from its gradient.
        if isinstance(key, str):
            container[key] = None
        else:
            container.append(None)
        setattr(container, str(key), item)
    return container


def open_node(node: Any) -> Any:
    if isinstance(node, torch.nn.ParameterDict):
        return dict(node.items()), partial(_parameters, type(node))
    if isinstance(node, torch.nn.ParameterList):
        return dict(enumerate(node)), partial(_parameters, type(node))
    kind = pytree.SUPPORTED_NODES.get(type(node))
    # The core rebuilds the standard kinds itself, which keeps their order and attributes.
    if kind is None or isinstance(node, list | tuple | Mapping | deque) or dataclasses.is_dataclass(node):
        return None
    children, context = kind.flatten_fn(node)

    def rebuild(items: dict[Any, Any], context: Any = context) -> Any:
        return kind.unflatten_fn(list(items.values()), context)

    return dict(enumerate(children)), rebuild, context
