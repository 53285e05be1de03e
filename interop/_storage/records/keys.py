"""The argument `keys`: which parts of a stored tree are read."""

import difflib
import fnmatch
import re
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from interop._base.aliases import Tree
from interop._base.errors import InteropTypeError, InteropValueError
from interop._base.opaque import Opaque
from interop._storage.failures import shown
from interop._storage.records.paths import Path, branches, key_text, records_in
from interop._storage.records.tagged import dict_like
from interop._trees.attributes import Attribute
from interop._trees.containers import Items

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
        self.wildcards = {p: re.compile(fnmatch.translate(p)) for p in stems if p not in self.names}
        self.stems = tuple(stems[pattern] for pattern in self.wildcards)
        self.parents = {parent for stem in stems.values() for parent in _prefixes(stem.split(".")[:-1])}

    def _read_against(self, tree: Tree) -> dict[str, re.Pattern[str]]:
        """A stored name such as `w[0]` means itself, as a whole pattern or as its start."""
        starts = {pattern: _prefixes(pattern.split(".")) for pattern in self.wildcards}
        wanted, stored = {start for found in starts.values() for start in found}, set[str]()

        def look(node: Any, prefix: str) -> None:
            for key, child in (branches(node) or {}).items():
                if (name := prefix + key_text(key)) in wanted:
                    stored.add(name)
                    look(child, f"{name}.")

        if wanted:
            look(tree, "")
        compiled = dict(self.wildcards)
        for pattern, found in starts.items():
            exact = next((start for start in reversed(found) if start in stored), "")
            if (escaped := re.sub(r"[*?\[]", r"[\g<0>]", exact)) != exact:
                compiled[pattern] = re.compile(fnmatch.translate(escaped + pattern[len(exact) :]))
        return compiled

    def _matching(self, name: str, wildcards: dict[str, re.Pattern[str]]) -> list[str]:
        found = [pattern for pattern, compiled in wildcards.items() if compiled.match(name)]
        return [name, *found] if name in self.names else found

    def _may_lie_under(self, name: str) -> bool:
        return name in self.parents or name.startswith(self.stems)

    def may_take(self, path: Path) -> bool:
        """False only if nothing at or under `path` is selected, so that a reader need not open it."""
        names = _prefixes(map(key_text, path))
        return (
            not names
            or self._may_lie_under(names[-1])
            or any(self._matching(n, self.wildcards) for n in names)
        )

    def apply(self, tree: Tree) -> Tree:
        unmatched, seen, wildcards = set(self.patterns), list[str](), self._read_against(tree)

        def select(node: Any, prefix: str) -> Any:
            kept = {}
            riding = {}  # attributes such as a state dict's versions, which describe whatever is taken
            for key, child in (branches(node) or {}).items():
                name = prefix + key_text(key)
                if type(key) is Attribute and not records_in(child) and getattr(node, "kind", "") != "record":
                    riding[key] = child
                    if name not in self.names and name not in self.parents:
                        continue
                matching = self._matching(name, wildcards)
                unmatched.difference_update(matching)
                if len(seen) < _SUGGESTED_FROM:
                    seen.append(name)
                # Under a match, other patterns may still have to find theirs.
                descends = self._may_lie_under(name) and (unmatched or not matching)
                part = select(child, f"{name}.") if descends else _NOTHING
                if matching or part is not _NOTHING:
                    kept[key] = child if matching else part
            return (
                _with_only(node, kept | {k: v for k, v in riding.items() if k not in kept})
                if kept
                else _NOTHING
            )

        selected = select(tree, "")
        if unmatched:
            raise _no_match([pattern for pattern in self.patterns if pattern in unmatched], seen)
        return selected


def _prefixes(parts: Iterable[str]) -> list[str]:
    return list(accumulate(parts, "{}.{}".format))


def _with_only(node: Any, kept: Items) -> Any:
    """An item keeps its index, so a list that would have gaps becomes a dict by position."""
    if isinstance(node, Opaque):
        return Opaque(node.name, **kept)
    if isinstance(node, list | tuple) and list(kept) == list(range(len(kept))):
        return type(node)(kept.values())
    return dict_like(node, kept.items())


def _no_match(patterns: list[str], names: list[str]) -> InteropValueError:
    near = difflib.get_close_matches(patterns[0], [name[:200] for name in names], cutoff=0)
    return InteropValueError(
        f"Nothing matches {', '.join(map(repr, patterns))} in keys.",
        f"The nearest names are {shown(near)}, and `interop inspect` lists them all."
        if near
        else "It holds a single value, which has no name. Leave keys out.",
    )
