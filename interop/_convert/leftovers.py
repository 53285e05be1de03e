"""Announces the objects that a call passed through although they hold tensors."""

from typing import Any

from interop._base.aliases import Tree
from interop._base.errors import UnconvertedWarning, type_name, warn
from interop._integrations.tables.columns import read_table
from interop._integrations.tables.lists import columns_with_lists
from interop._protocol.producers import has_protocol
from interop._protocol.registry import backend_of
from interop._trees.containers import PLAIN_TYPES
from interop._trees.hidden import REGISTER, hidden_tensors
from interop._trees.walk import paths_to

_NAMED = 3


def _holds_numbers(leaf: Any, target: str | None) -> bool:
    if table := read_table(leaf):
        return any(column.chunks is not None for column in table.columns) or bool(columns_with_lists(leaf))
    return not has_protocol(leaf) and any(backend_of(x) != target for x in hidden_tensors(leaf))


def warn_of_leftovers(tree: Tree, leaves: list[Any], target: str | None = None, root: str = "x") -> None:
    """`leaves` are those of `tree` that were not tensors. Tensors of the backend `target` need no word."""
    if PLAIN_TYPES.issuperset(map(type, leaves)):
        return
    left = {
        id(leaf): leaf for leaf in leaves if type(leaf) not in PLAIN_TYPES and _holds_numbers(leaf, target)
    }
    if not left:
        return
    paths = paths_to(tree, left.keys())
    named = ", ".join(f"{root}{path} ({type_name(leaf)})" for path, leaf in paths[:_NAMED])
    more = f" and {len(paths) - _NAMED} more" if len(paths) > _NAMED else ""
    remedy = (
        "Leave out the columns that are not numeric, or pass a dict of the columns."
        if all(map(read_table, left.values()))
        else REGISTER
    )
    warn(
        f"Left unconverted, though there is numeric data inside: {named}{more}. {remedy}", UnconvertedWarning
    )
