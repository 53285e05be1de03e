"""The argument `keys`: which parts of a stored tree are read."""

import difflib
import re
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from interop._base.aliases import Tree
from interop._base.errors import InteropTypeError, InteropValueError
from interop._base.opaque import Opaque
from interop._storage.failures import shown
from interop._storage.records.paths import (
    Pairs,
    Path,
    branches,
    dotted,
    key_text,
    nodes,
    records_in,
    to_branches,
)
from interop._storage.records.patterns import Patterns
from interop._storage.records.tagged import dict_like
from interop._trees.attributes import Attribute
from interop._trees.containers import Items
from interop._trees.walk import Walk

_NOTHING = object()
_SUGGESTED_FROM = 2000  # names


class Selection:
    def __init__(self, keys: Any) -> None:
        patterns = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
        if not all(isinstance(pattern, str) for pattern in patterns):
            raise InteropTypeError(
                f"keys={shown(keys)} is not a list of patterns.", 'Use strings such as "model.encoder.*".'
            )
        if not patterns:
            raise InteropValueError("keys is empty, so it selects nothing.", "Pass None to load everything.")
        self.patterns = list(dict.fromkeys(patterns))
        # A list of names can be as long as the checkpoint, so those are looked up rather than matched.
        stems = {pattern: re.split(r"[*?\[]", pattern)[0] for pattern in self.patterns}
        self.names = {pattern for pattern, stem in stems.items() if stem == pattern}
        self.wildcards = Patterns({pattern: pattern for pattern in stems if pattern not in self.names})
        self.parents = {parent for stem in stems.values() for parent in _prefixes(stem.split(".")[:-1])}

    def read_against(self, tree: Tree) -> Patterns:
        """A stored name such as `w[0]` means itself, as a whole pattern or as its start."""
        starts = {pattern: _prefixes(pattern.split(".")) for pattern in self.wildcards.meanings}
        wanted = {start for found in starts.values() for start in found}

        def to_wanted(path: list[Any], node: Any) -> Pairs:
            prefix = f"{dotted(tuple(path))}." if path else ""
            return [pair for pair in to_branches(path, node) or () if prefix + key_text(pair[0]) in wanted]

        stored = {dotted(tuple(path)) for path, _ in nodes(tree, to_wanted) if path} if wanted else set()
        meanings = {}
        for pattern, found in starts.items():
            exact = next((start for start in reversed(found) if start in stored), "")
            meanings[pattern] = re.sub(r"[*?\[]", r"[\g<0>]", exact) + pattern[len(exact) :]
        return Patterns(meanings)

    def matching(self, name: str, wildcards: Patterns) -> list[str]:
        found = wildcards.matching(name)
        return [name, *found] if name in self.names else found

    def may_lie_under(self, name: str) -> bool:
        return name in self.parents or self.wildcards.has_stem_of(name)

    def may_take(self, path: Path) -> bool:
        """False only if nothing at or under `path` is selected, so that a reader need not open it."""
        names = _prefixes(map(key_text, path))
        if not names or self.may_lie_under(names[-1]):
            return True
        return any(self.matching(name, self.wildcards) for name in names)

    def apply(self, tree: Tree) -> Tree:
        walk = _Selecting(self, tree)
        selected = walk.run(("", tree))
        if walk.unmatched:
            raise _no_match([pattern for pattern in self.patterns if pattern in walk.unmatched], walk.seen)
        return selected


class _Selecting(Walk):
    """What is taken depends on the path, so a node is a pair: the prefix of a container's names, and it."""

    def __init__(self, selection: Selection, tree: Tree) -> None:
        self.selection, self.wildcards = selection, selection.read_against(tree)
        self.unmatched, self.seen = set(selection.patterns), list[str]()
        self.taken: list[tuple[Items, Items]] = []  # from each container on the way: `kept` and `riding`

    def children(self, node: Any) -> Items:
        (prefix, container), selection = node, self.selection
        kept, below = {}, {}
        riding = {}  # attributes such as a state dict's versions, which describe whatever is taken
        is_record = getattr(container, "kind", "") == "record"
        for key, child in (branches(container) or {}).items():
            name = prefix + key_text(key)
            if type(key) is Attribute and not is_record and not records_in(child):
                riding[key] = child
                if name not in selection.names and name not in selection.parents:
                    continue
            matching = selection.matching(name, self.wildcards)
            self.unmatched.difference_update(matching)
            if len(self.seen) < _SUGGESTED_FROM:
                self.seen.append(name)
            # Under a match, other patterns may still have to find theirs.
            if selection.may_lie_under(name) and (self.unmatched or not matching) and branches(child):
                below[key] = f"{name}.", child
            if matching or key in below:
                kept[key] = child if matching else _NOTHING
        self.taken.append((kept, riding))
        return below

    def rebuild(self, node: Any, items: Items) -> Any:
        kept, riding = self.taken.pop()
        kept = {key: items[key] if child is _NOTHING else child for key, child in kept.items()}
        kept = {key: child for key, child in kept.items() if child is not _NOTHING}
        rest = {key: child for key, child in riding.items() if key not in kept}
        return _with_only(node[1], kept | rest) if kept else _NOTHING

    def step_name(self, parent: Any, key: Any) -> str:
        return super().step_name(parent[1], key)


def _prefixes(parts: Iterable[str]) -> list[str]:
    return list(accumulate(parts, "{}.{}".format))


def _with_only(node: Any, kept: Items) -> Any:
    """An item keeps its index, so a list that would have gaps becomes a dict by position."""
    if isinstance(node, Opaque):
        return Opaque(node.name, **kept)
    if isinstance(node, list | tuple) and list(kept) == list(range(len(kept))):
        return type(node)(kept.values())
    return dict_like(node, kept)


def _no_match(patterns: list[str], names: list[str]) -> InteropValueError:
    near = difflib.get_close_matches(patterns[0], [name[:200] for name in names], cutoff=0)
    return InteropValueError(
        f"Nothing matches {', '.join(map(repr, patterns))} in keys.",
        f"The nearest names are {shown(near)}, and `interop inspect` lists them all."
        if near
        else "It holds a single value, which has no name. Leave keys out.",
    )
