"""Changes the dotted names in a tree of records. What a rule does not touch keeps its nesting.

A name is spelled here with `_LEVEL` between the keys of two containers, and with a dot only inside a key.
"""

import re
from collections.abc import Iterator
from typing import Any

from interop._base.aliases import Tree
from interop._base.errors import InteropError, InteropValueError
from interop._storage.failures import shown
from interop._storage.records.paths import Path, Position, branches, dotted, key_text, nest
from interop._storage.records.tagged import CONTEXT, SEQUENCES, Tagged, kind_of
from interop._trees.attributes import METADATA, Attribute

_LEVEL, _VERSION = "\ud800", "\ud801"  # valid text has neither
_DOT = f"[.{_LEVEL}]"


def _spelled(path: Path) -> str:
    return _LEVEL.join(map(key_text, path))


class Rule:
    """Replaces the start of a name. That is whole steps, unless `old` ends in a mark such as _ or /."""

    def __init__(self, old: str, new: str) -> None:
        self.old, self.new = old.removesuffix("."), new.removesuffix(".") if old.endswith(".") else new
        self.parts = re.split(r"([.*])", self.old)
        pattern = "".join(
            {".": f"({_DOT})", "*": "(.*?)"}.get(part) or re.escape(part) for part in self.parts
        )
        is_whole = old[-1].isalnum() or old[-1] in ".*])"
        self.pattern = re.compile(pattern + (rf"(?=({_DOT})|\Z)" if is_whole else "()"), re.DOTALL)

    def may_start_under(self, name: str) -> bool:
        stem, name = self.old.partition("*")[0], name.replace(_LEVEL, ".") + "."
        stem += "." * (not self.new)  # what loses its own name leaves its items
        return stem.startswith(name) or ("*" in self.old and name.startswith(stem))

    def applied(self, name: str) -> str | None:
        if not (found := self.pattern.match(name)):
            return None
        groups = list(zip([*self.parts[1::2], "."], found.groups(), strict=True))
        texts = iter([text for mark, text in groups if mark == "*"])
        # Each new dot nests as the old one in its place did.
        dots = [text for mark, text in groups if mark == "." and text] or ["."]

        def replacement(mark: re.Match[str]) -> str:
            return next(texts) if mark[0] == "*" else dots.pop(0) if len(dots) > 1 else dots[0]

        start, rest = re.sub(r"[.*]", replacement, self.new), name[found.end() :]
        return start + rest if start else rest[bool(found.groups()[-1]) :]


def _entries(node: Tree, path: Path, rules: list[Rule] | None) -> Iterator[tuple[Path, Any]]:
    """The parts that move as one. A state dict's versions name its modules, and so follow the same rules."""
    if path and path[-1] == METADATA and type(node) is dict:
        for module, version in node.items():
            yield (*path[:-1], f"{module}.{_VERSION}" if module else _VERSION), version
        return
    children = branches(node)
    is_split = type(node) is dict or not path or rules is None
    if not children or not (is_split or any(rule.may_start_under(_spelled(path)) for rule in rules or ())):
        yield path, node
        return
    is_sequence = not isinstance(node, dict) or kind_of(node) in SEQUENCES
    inner: list[tuple[Path, Any]] = []
    for key, child in children.items():
        step = Position(key) if is_sequence and type(key) is int else key
        step = key.name if type(node) is Tagged and type(key) is Attribute else step
        inner += _entries(child, (*path, step), rules)
    # A container that is split loses its type.
    yield from inner if is_split or _come_apart(path, inner, rules or []) else [(path, node)]


def _first_fit(name: str, rules: list[Rule]) -> tuple[Rule | None, str]:
    found = ((rule, new) for rule in rules if (new := rule.applied(name)) is not None)
    return next(found, (None, name))


def _come_apart(path: Path, inner: list[tuple[Path, Any]], rules: list[Rule]) -> bool:
    """Whether the rules do more to a container's entries than to rename the container."""
    old = _spelled(path)
    rule, new = _first_fit(old, rules)
    names = (_spelled(steps) for steps, _ in inner)
    return any(_first_fit(name, rules) != (rule, new + name[len(old) :]) for name in names)


def _collision(first: Path, second: Path, name: str) -> InteropError:
    return InteropValueError(
        f"{shown(dotted(first))} and {shown(dotted(second))} would collide at "
        f"{shown(name.replace(_LEVEL, '.'))}.",
        "Rename one of them, or leave it out with --keys.",
    )


def _moved(entries: list[tuple[Path, Any]], names: list[str]) -> Tree:
    placed, versions = [], []
    owners: dict[str, tuple[Path, bool]] = {}  # by dotted name: where it came from, and whether it moved
    containers: dict[str, Path] = {}
    for (path, value), name in zip(entries, names, strict=True):
        keys, has_moved = {key_text(step): step for step in path}, name != _spelled(path)
        steps = tuple(keys.get(text, text) for text in name.split(_LEVEL)) if has_moved else path
        if name.endswith(_VERSION):
            versions.append((steps, value))
            continue
        if not name and has_moved:
            raise InteropValueError(f"{shown(dotted(path))} would have no name left.", "Strip less of it.")
        other, other_moved = owners.setdefault(name.replace(_LEVEL, "."), (path, has_moved))
        if other is not path and (has_moved or other_moved):
            raise _collision(other, path, name)
        containers |= {name[:at]: path for at, letter in enumerate(name) if letter == _LEVEL}
        placed.append((steps, value, path, name))
    for _, value, path, name in placed:
        if name in containers and value != {}:
            raise _collision(path, containers[name], name)
    tree = nest((steps, value) for steps, value, _, name in placed if name not in containers)
    for (*steps_to, module), version in versions:
        owner = tree
        for step in steps_to:
            owner = (branches(owner) or {}).get(step)
        if type(owner) is dict:
            owner.setdefault(METADATA, {})[module.removesuffix(_VERSION).removesuffix(".")] = version
    return tree


def renamed(tree: Tree, rules: list[Rule]) -> Tree:
    """Each name follows the first rule that fits it, so two can swap."""
    entries, names, used = list(_entries(tree, (), rules)), [], set()
    for path, _ in entries:
        name = _spelled(path)
        rule, new = _first_fit(name, rules)
        names.append(new)
        used.add(None if name.endswith(_VERSION) else rule)
    if unused := [rule.old for rule in rules if rule not in used]:
        some = [dotted(path) for path, _ in entries[:3]]
        raise InteropValueError(
            f"No name starts with {shown(unused[0])}, or an earlier rule took them all. "
            f"The first are {shown(some)}.",
            "Start with *. to match further in.",
        )
    return _moved(entries, names)


def flattened(tree: Tree) -> Tree:
    """One dict by dotted names. A lone tensor stays as it is."""
    if not branches(tree):
        return tree
    flat: dict[str, tuple[Path, Any]] = {}
    for path, value in _entries(tree, (), None):
        name = dotted(path)
        if name.endswith(_VERSION) or not (branches(value) == {} or (value is None and path[-1] == CONTEXT)):
            if name in flat:
                raise _collision(flat[name][0], path, name)
            flat[name] = path, value
    return _moved([((name,), value) for name, (_, value) in flat.items()], list(flat))
