"""Compares two layers' settings."""

from typing import Any, NamedTuple

import numpy as np

from interop._models.model import Unit
from interop._protocol.layers import Setting

# If one of these differs, the layers are not the same function, even where the example hides it.
_DECISIVE = ("epsilon", "heads", "groups", "reset_after", "activation", "gate activation", "max_norm")
# For the frameworks that have no such setting.
_DEFAULTS = {
    "padding_mode": "zeros",
    "max_norm": None,
    "reset_after": True,
    "padding_idx": None,
    "recurrent_dropout": 0,
}


class Difference(NamedTuple):
    name: str
    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.name} is {self.source} in the source and {self.target} in the target"


def _plain(value: Any) -> Any:
    """One spelling for 2, (2, 2) and [(2, 2), (2, 2)]."""
    if isinstance(value, list | tuple) and not isinstance(value, Setting):
        items = tuple(map(_plain, value))
        return items[0] if len(set(items)) == 1 else items
    return {"valid": 0}.get(value.lower(), value.lower()) if isinstance(value, str) else value


def _padding(unit: Unit) -> Any:
    """At stride 1, "same" is a fixed padding."""
    settings = unit.layer.settings
    if _plain(settings["padding"]) != "same" or _plain(settings["stride"]) != 1 or unit.kind != "convolution":
        return settings["padding"]
    totals = (np.array(unit.pieces["weight"].shape[2:]) - 1) * settings["dilation"]
    return [(total // 2, total - total // 2) for total in totals.tolist()]


def _is_same(one: Any, other: Any) -> bool:
    one, other = (x.value if isinstance(x, Setting) else x for x in (one, other))
    if isinstance(one, float) and isinstance(other, float):
        return abs(one - other) <= 1e-5 * abs(one)
    return bool(one == other)


def _text(value: Any) -> str:
    if isinstance(value, Setting):
        return value.text
    return f"{value:g}" if isinstance(value, float) else repr(value)


def _differences(ours: dict[str, Any], theirs: dict[str, Any]) -> list[Difference]:
    found = []
    for name in ours | theirs:
        if (name in ours and name in theirs) or name in _DEFAULTS:
            one, other = (_plain(settings.get(name, _DEFAULTS.get(name))) for settings in (ours, theirs))
            found += [] if _is_same(one, other) else [Difference(name, _text(one), _text(other))]
    return found


def differing_settings(source: Unit, target: Unit) -> list[Difference]:
    found = _differences(source.layer.settings, target.layer.settings)
    if any(d.name == "padding" for d in found) and _plain(_padding(source)) == _plain(_padding(target)):
        return [difference for difference in found if difference.name != "padding"]
    return found


def decisive_settings(source: Unit, target: Unit) -> list[Difference]:
    return [difference for difference in differing_settings(source, target) if difference.name in _DECISIVE]


def differing_in_training(source: Unit, target: Unit) -> list[Difference]:
    return _differences(source.layer.training, target.layer.training)


def depends_on_size(source: Unit, target: Unit) -> bool:
    """Whether they may agree at one size of image and not at another."""
    found = differing_settings(source, target)
    return any(d.name == "ceil_mode" or (d.name == "padding" and "'same'" in d[1:]) for d in found)
