"""Finds the latest step in a folder that Orbax or Flax has saved a run's steps in."""

import errno
import re
from collections import defaultdict

from interop._base.aliases import Tree
from interop._base.errors import InteropValueError
from interop._storage.failures import shown
from interop._storage.formats import orbax
from interop._storage.io.contents import Folder
from interop._storage.io.places import Place

_STEP = re.compile(r"(.*?)(\d+(?:\.\d+)?)", re.DOTALL)


def _by_prefix(folder: Place) -> dict[str, list[str]]:
    """The names that end in a number, the highest first."""
    steps = defaultdict(list)
    for name in folder.names():
        if (found := _STEP.fullmatch(name)) and orbax.UNFINISHED not in name:
            steps[found[1]].append((float(found[2]), name))
    return {prefix: [name for _, name in sorted(found, reverse=True)] for prefix, found in steps.items()}


def _is_step(folder: Place, name: str, is_folder: bool) -> bool:
    return orbax.is_checkpoint(folder.joined(name)) if is_folder else orbax.has_msgpack(folder, name)


def _series_in(folder: Place) -> dict[str, list[str]]:
    """The names of each series from its latest step down."""
    entries, series = folder.entries(), {}
    for prefix, names in _by_prefix(folder).items():
        start = next((at for at, name in enumerate(names) if _is_step(folder, name, entries[name])), None)
        if start is not None:
            series[prefix] = names[start:]
    return series


def has_steps(folder: Place) -> bool:
    return bool(_series_in(folder))


def read_latest(folder: Folder) -> Tree:
    place, entries = folder.place, folder.place.entries()
    names, *others = series = list(_series_in(place).values())
    if others:
        latest = shown([names[0] for names in series])
        raise IsADirectoryError(
            errno.EISDIR, f"It has several series of steps, which end in {latest}. Pass one."
        )
    for name in filter(lambda name: _is_step(place, name, entries[name]), names):
        step = place.inside(name)
        if not entries[name] or orbax.is_finished(step):
            passed = [
                other for other in entries if other != name and (other in names or orbax.UNFINISHED in other)
            ]
            folder.reading.accounted |= {place.joined(other).identity() for other in passed}
            return (
                orbax.read(Folder(step, folder.reading, folder.read_file))
                if entries[name]
                else folder.read_file(step)
            )
    raise InteropValueError(
        "Orbax has not finished writing any of its steps.",
        f"Wait, or pass a step's own folder, as {shown(names[0])}.",
    )
