"""Reads `pad`, `mask` and `ragged`, which say what becomes of each leaf of a batch."""

from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple

import numpy as np

from interop._base.errors import InteropTypeError, InteropValueError, type_name
from interop._convert import Fill, read_fill
from interop._trees.walk import Walk

Rule = Fill | Literal["ragged"] | None


class Masked(NamedTuple):
    """A part of a batch, and the same part of its masks."""

    batch: Any
    masks: Any


def _patterns(given: Any, name: str) -> list[str]:
    patterns = [given] if isinstance(given, str) else list(given) if isinstance(given, Iterable) else [given]
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise InteropTypeError(
                f"{name} holds a {type_name(pattern)}, which is not a pattern.",
                'Name each leaf by its dotted path, such as "target.boxes" or "*_ids".',
            )
    return patterns


def _best_match(patterns: Iterable[str], paths: list[str], used: set[str]) -> str | None:
    """`paths` are a leaf's and then its containers'. An exact name wins, and then the first pattern."""
    found = [
        pattern for pattern in patterns if pattern in paths or any(fnmatchcase(p, pattern) for p in paths)
    ]
    used.update(found)
    return next((path for path in paths if path in found), next(iter(found), None))


def _paths(walk: Walk) -> list[str]:
    names = []
    for parent, key in walk.steps():
        is_named = isinstance(parent, tuple) and hasattr(parent, "_fields") and type(key) is int
        names.append(parent._fields[key] if is_named else str(key))
    return [".".join(names[:count]) for count in range(len(names), 0, -1)] or [""]


class Shaping:
    def __init__(self, pad: Any, mask: Any, ragged: Any) -> None:
        if not isinstance(mask, bool | np.bool_):
            raise InteropTypeError(f"mask={mask!r:.100} is not understood.", "Use False or True.")
        self.has_masks, self.fill, self.fills = bool(mask), None, {}
        if isinstance(pad, Mapping):
            self.fills = {pattern: read_fill(pad[pattern]) for pattern in _patterns(pad, "pad")}
        elif pad is not None:
            self.fill = read_fill(pad)
        self.all_ragged = ragged is True
        self.ragged = [] if ragged is None or isinstance(ragged, bool) else _patterns(ragged, "ragged")
        if mask and pad is None:
            raise InteropValueError(
                "mask=True says where a batch was padded, and pad is None.", "Pass pad= too."
            )
        if self.all_ragged and self.fill is not None:
            raise InteropValueError(
                "pad and ragged both ask for every leaf.", "Give one of them the paths of its leaves."
            )

    def rule(self, walk: Walk, used: set[str]) -> Rule:
        """For the node that `walk` is at. The patterns that match it are added to `used`."""
        if not (self.fills or self.ragged):
            return "ragged" if self.all_ragged else self.fill
        paths = _paths(walk)
        padded, ragged = (_best_match(patterns, paths, used) for patterns in (self.fills, self.ragged))
        if padded is not None and padded == ragged:
            raise InteropValueError(f"pad and ragged both name {padded!r}.", "Leave it out of one.")
        if ragged is not None and (padded is None or _best_match((ragged, padded), paths, used) == ragged):
            return "ragged"
        return self.fills[padded] if padded is not None else "ragged" if self.all_ragged else self.fill

    def require_used(self, used: set[str]) -> None:
        """A misspelt name would otherwise leave its leaf to another pattern's fill."""
        for name, patterns in (("pad", self.fills), ("ragged", self.ragged)):
            if unused := [pattern for pattern in patterns if pattern not in used]:
                raise InteropValueError(
                    f"{name} has {unused[0]!r}, which matches no leaf of the items.",
                    'Use a dotted path, such as "target.boxes", or leave it out.',
                )

    def unmasked(self, part: Any) -> Any:
        return Masked(part, None) if self.has_masks else part

    def rebuild(self, make: Callable[[dict[Any, Any]], Any], items: dict[Any, Any]) -> Any:
        if not self.has_masks:
            return make(items)
        return Masked(*(make({key: item[side] for key, item in items.items()}) for side in (0, 1)))


PLAIN = Shaping(None, False, ())


def read_shaping(pad: Any, mask: Any, ragged: Any) -> Shaping:
    is_plain = pad is None and mask is False and type(ragged) is tuple and not ragged
    return PLAIN if is_plain else Shaping(pad, mask, ragged)
