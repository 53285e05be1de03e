"""Reads `pairs`. Whatever lies under one of its paths is paired only with what lies under the other."""

import difflib
from collections.abc import Mapping
from typing import Any

from interop._base.errors import InteropTypeError, InteropValueError, type_name
from interop._models.model import CUSTOM, Model, Weight, ancestors


def _resolve(model: Model, own: set[str], given: Any) -> str:
    """`own` has the paths that the errors and the table show."""
    if not isinstance(given, str):
        raise InteropTypeError(
            f"pairs holds {given!r}, which is not a path.", 'Write one such as "blocks.0.fc".'
        )
    name = given.replace("/", ".")
    if name in own:
        return name
    endings = (paths for other, paths in model.names.items() if other.endswith(f".{name}"))
    found = model.names.get(name) or set().union(*endings)
    if len(found) == 1:
        return next(iter(found))
    known = sorted(found) or difflib.get_close_matches(name, [*own, *model.names], 3, 0.4)
    raise InteropValueError(
        f"pairs names {given!r}, which is not one layer or weight of the {model.role}.",
        f"Did you mean {' or '.join(map(repr, dict.fromkeys(known)))}?" if known else "Use a dotted path.",
    )


class Scopes:
    def __init__(self, source: Model, target: Model, pairs: Any) -> None:
        if not isinstance(pairs, Mapping | None):
            raise InteropTypeError(
                f"pairs is a {type_name(pairs)}.",
                "Pass a dict from paths in the source to paths in the target.",
            )
        self.pinned: list[tuple[Weight, Weight]] = []
        self._numbers: dict[Model, dict[str, int]] = {source: {}, target: {}}
        weights = {model: {weight.path: weight for weight in model.weights} for model in (source, target)}
        own = {
            model: {*model.units, *held, *(u.place for u in model.all_units())}
            for model, held in weights.items()
        }
        resolved: dict[tuple[str, str], None] = {}
        for given in (pairs or {}).items():
            paths = _resolve(source, own[source], given[0]), _resolve(target, own[target], given[1])
            one, other = weights[source].get(paths[0]), weights[target].get(paths[1])
            if one and other and not _are_of_like_layers(one, other):
                self.pinned.append((one, other))
            else:  # a layer's weights stay together
                resolved[(one.units[0].place, other.units[0].place) if one and other else paths] = None
        for number, paths in enumerate(resolved, 1):
            for model, path in zip((source, target), paths, strict=True):
                if self._numbers[model].setdefault(path, number) != number:
                    raise InteropValueError(
                        f"pairs names the {model.role}'s {path!r} twice.", "Name it once."
                    )

    def of(self, model: Model, path: str) -> int:
        """The number of the pair whose path is nearest above this one, or 0."""
        numbers = self._numbers[model]
        paths = (path, *ancestors(path)) if numbers else ()
        return next((numbers[above] for above in paths if above in numbers), 0)


def _are_of_like_layers(one: Weight, other: Weight) -> bool:
    return len(one.units) == len(other.units) == 1 and one.units[0].kind == other.units[0].kind != CUSTOM
