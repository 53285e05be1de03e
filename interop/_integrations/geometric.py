"""The graphs of PyTorch Geometric."""

import copy
import sys
from typing import Any


def is_graph(node: Any) -> bool:
    return isinstance(node, getattr(sys.modules.get("torch_geometric.data.data"), "BaseData", ()))


def items_of(graph: Any) -> dict[Any, Any]:
    """A graph with several kinds of nodes or edges has a dict for each kind."""
    return dict(graph.to_dict())


def rebuild(graph: Any, items: dict[Any, Any]) -> Any:
    twin = copy.copy(graph)  # which has stores of its own
    by_store = items.values() if hasattr(twin, "node_types") else [items]
    for store, given in zip(twin.stores, by_store, strict=True):
        for key, item in given.items():
            store[key] = item
    return twin
