"""TensorFlow's checkpoints and the variables of a SavedModel, through TensorFlow's own reader."""

import math
import os
import re
from collections.abc import Callable
from typing import Any

from interop._base.aliases import Tree
from interop._base.dtypes import KNOWN_DTYPES, itemsize
from interop._base.errors import InteropValueError, missing_package
from interop._base.opaque import Opaque
from interop._core import Buffer, to
from interop._protocol.registry import available, backend_named
from interop._storage.failures import corrupt, shown
from interop._storage.io.contents import Contents, Folder
from interop._storage.io.places import Place
from interop._storage.io.reading import Reading
from interop._storage.limits import read_extents, require_proportion
from interop._storage.records.paths import Path, nest
from interop._storage.records.tensors import DenseRecord

INDEX, STATE_FILE, SAVED_MODEL = ".index", "checkpoint", "saved_model.pb"
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"  # structure, which the names repeat
_ATTRIBUTES, _SLOT = "/.ATTRIBUTES/", "/.OPTIMIZER_SLOT/"


def _adapter() -> Any:
    """It has TensorFlow's readers, since only an adapter imports its framework."""
    if "tensorflow" not in available():
        raise missing_package("tensorflow", "A TensorFlow checkpoint")
    return backend_named("tensorflow").adapter


def _path_of(name: str) -> Path:
    """An object-based checkpoint names a value by the attributes that lead to it."""
    owner, is_nested, attribute = name.rpartition(_ATTRIBUTES)
    if not is_nested:
        return (name,)
    variable, is_slot, slot = owner.partition(_SLOT)
    # A slot's name continues its variable's, which is a tensor and so cannot hold it.
    steps = [_SLOT.strip("/"), *slot.split("/"), *variable.split("/")] if is_slot else owner.split("/")
    steps = [re.sub(r"\.([.S])", lambda found: found[1].replace("S", "/"), step) for step in steps if step]
    return tuple(steps if attribute == "VARIABLE_VALUE" and steps else (*steps, attribute))


def _value(dtype: str, shape: tuple[int, ...], read: Callable[[], Any]) -> Any:
    if dtype in KNOWN_DTYPES:
        return DenseRecord(dtype, shape, lambda: Buffer.from_numpy(to(read(), "numpy")), "tensorflow")
    if dtype != "string":
        return Opaque("tensorflow.Tensor", (shape, dtype))
    text = read()
    return text if isinstance(text, bytes) else text.tolist()


def read_prefix(folder: Place, prefix: str, reading: Reading) -> Tree:
    if not folder.inside(prefix + INDEX).is_file():
        raise corrupt(f"the checkpoint lacks its {shown(prefix + INDEX)}")
    root, stored = folder.on_disk(reading, f"{prefix}.")
    # TensorFlow takes the name for a pattern, and a folder for a request to look elsewhere.
    if os.path.isdir(os.path.join(root, prefix)) or re.search(r"[*?\[]", root + prefix):
        raise InteropValueError(
            "TensorFlow cannot read a checkpoint whose path has *, ? or [, or that shares its name with a "
            "folder.",
            "Rename it.",
        )
    found = {
        name: (dtype, read_extents(shape, "a shape"), read)
        for name, (dtype, shape, read) in _adapter().open_checkpoint(os.path.join(root, prefix)).items()
    }
    sizes = [
        math.prod(shape) * (itemsize(dtype) if dtype in KNOWN_DTYPES else 8)
        for dtype, shape, _ in found.values()
    ]
    require_proportion(sum(sizes), stored)
    values = {name: _value(*found[name]) for name in sorted(found) if name != _OBJECT_GRAPH}
    try:
        return nest((_path_of(name), value) for name, value in values.items())
    except InteropValueError:
        return values  # a variable that has children cannot be nested


def read_index(contents: Contents) -> Tree:
    place = contents.place
    if place is None or not place.name.endswith(INDEX):
        raise InteropValueError(
            "It is a TensorFlow checkpoint's index, whose data lies beside it.",
            f"Pass its path to interop.load, with its name ending in {INDEX}.",
        )
    return read_prefix(place.parent, place.name.removesuffix(INDEX), contents.reading)


def _text(place: Place, reading: Reading) -> bytes:
    source = place.open(Reading(reading.stack))
    return source.read(0, source.size)


def latest_prefix(folder: Place) -> str | None:
    """The one that the state file names, or else the only one."""
    prefixes = [name.removesuffix(INDEX) for name in folder.names() if name.endswith(INDEX)]
    if not (prefixes and folder.has(STATE_FILE)):
        return prefixes[0] if len(prefixes) == 1 else None
    reading = Reading()
    with reading.stack:
        path: str = _adapter().latest_checkpoint(_text(folder.inside(STATE_FILE), reading))
    # The path may be absolute, from before the folder was moved. It is never followed.
    return re.split(r"[\\/]", path)[-1]


def read_latest(folder: Folder) -> Tree:
    return read_prefix(folder.place, str(latest_prefix(folder.place)), folder.reading)


def read_saved_model(folder: Folder) -> Tree:
    place, reading = folder.place, folder.reading
    if not place.has(f"variables/variables{INDEX}"):
        raise InteropValueError(
            "It is a TensorFlow SavedModel without variables, so any weights are constants in its graph.",
            "Load it with tf.saved_model.load, and pass the tensors to interop.save.",
        )
    tree = read_prefix(place.inside("variables"), "variables", reading)
    if count := _adapter().count_constants(_text(place.inside(SAVED_MODEL), reading)):
        reading.notes.append(
            f"Tensors that are constants in the SavedModel's graph were not read ({count} in all)."
        )
    if assets := place.joined("assets").names():
        reading.notes.append(f"The SavedModel's assets, {shown(assets)}, were not read.")
    return tree
