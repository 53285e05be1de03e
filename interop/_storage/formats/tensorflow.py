"""TensorFlow's checkpoints and the variables of a SavedModel, through TensorFlow's own reader."""

import contextlib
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
from interop._storage.formats.object_graph import with_other_names
from interop._storage.io.contents import Contents, Folder
from interop._storage.io.places import Place, outside_error
from interop._storage.io.reading import Reading
from interop._storage.limits import read_extents, require_proportion
from interop._storage.records.paths import Path, nest
from interop._storage.records.tensors import DenseRecord

INDEX, STATE_FILE, SAVED_MODELS = ".index", "checkpoint", ("saved_model.pb", "saved_model.pbtxt")
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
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
        tree = nest((_path_of(name), value) for name, value in values.items())
    except InteropValueError:
        return values  # a variable that has children cannot be nested
    if _OBJECT_GRAPH not in found:
        return tree
    return with_other_names(tree, _adapter().object_graph(found[_OBJECT_GRAPH][2]()))


def _single_file_error() -> InteropValueError:
    """TensorFlow's reader of those ends the process if one is damaged."""
    return InteropValueError(
        "It is a TensorFlow checkpoint in the single-file form of version 1, which is not read.",
        "If you trust it, read it with tf.train.load_checkpoint, "
        "and pass what get_tensor gives to interop.save.",
    )


def read_index(contents: Contents) -> Tree:
    if re.match(rb"\0\0[\x80-\xff]{0,4}[\1-\x7f]\x0a", contents.head):
        raise _single_file_error()
    what = "a TensorFlow checkpoint's index, whose data lies beside it"
    place = contents.leading_place(what)
    if not place.name.endswith(INDEX):
        raise InteropValueError(f"It is {what}.", f"Give it back its name, which ends in {INDEX}.")
    return read_prefix(place.parent, place.name.removesuffix(INDEX), contents.reading)


def _prefixes(folder: Place) -> list[str]:
    return [name.removesuffix(INDEX) for name in folder.names() if name.endswith(INDEX)]


def _has_state_file(folder: Place) -> bool:
    if not folder.has(STATE_FILE):
        return False
    with contextlib.ExitStack() as stack:
        return b"model_checkpoint_path" in folder.inside(STATE_FILE).open(Reading(stack)).peek(0, 1 << 12)


def has_checkpoint(folder: Place) -> bool:
    return _has_state_file(folder) or len(_prefixes(folder)) == 1


def _within(folder: Place, path: str) -> list[str]:
    """The steps from the folder to a prefix that its state file names. They never lead outside."""
    steps = [step for step in re.split(r"[\\/]", path) if step not in ("", ".")]
    if ".." in steps:
        if folder.has(steps[-1] + INDEX):  # which is another checkpoint than the one that is named
            raise outside_error(path, "the checkpoint's")
        return steps[-1:]
    if not re.match(r"[\\/]|\w+:", path):
        return steps
    # An absolute path may be from before the folder was moved.
    tails = (steps[start:] for start in range(len(steps)) if ":" not in steps[start])
    return next((tail for tail in tails if folder.has("/".join(tail) + INDEX)), steps[-1:])


def _account_for(folder: Place, is_known: Callable[[str], object], reading: Reading) -> None:
    prefixes = {name: name.rpartition(".data-")[0] for name in folder.names()}
    reading.accounted |= {folder.joined(name).identity() for name, x in prefixes.items() if is_known(x)}


def read_latest(folder: Folder) -> Tree:
    place, reading = folder.place, folder.reading
    if _has_state_file(place):
        *steps, prefix = _within(place, _adapter().latest_checkpoint(place.inside(STATE_FILE).read()))
        place = place.inside("/".join(steps)) if steps else place
    else:
        (prefix,) = _prefixes(place)
    if not place.has(prefix + INDEX) and (place.has(prefix) or "-?????-of-" in prefix):
        raise _single_file_error()
    series = re.sub(r"\d+", "0", prefix)  # its earlier steps need no mention
    _account_for(place, lambda other: re.sub(r"\d+", "0", other) == series, reading)
    return read_prefix(place, prefix, reading)


def read_saved_model(folder: Folder) -> Tree:
    place, reading = folder.place, folder.reading
    if not place.has(f"variables/variables{INDEX}"):
        raise InteropValueError(
            "It is a TensorFlow SavedModel without variables, so any weights are constants in its graph.",
            "Load it with tf.saved_model.load, and pass the tensors to interop.save.",
        )
    tree = read_prefix(variables := place.inside("variables"), "variables", reading)
    _account_for(variables, "variables".__eq__, reading)
    graph = next(filter(place.has, SAVED_MODELS))
    if count := _adapter().count_constants(place.inside(graph).read(), is_text=graph.endswith("txt")):
        reading.notes.append(
            f"Tensors that are constants in the SavedModel's graph were not read ({count} in all)."
        )
    if assets := place.joined("assets").names():
        reading.notes.append(f"The SavedModel's assets, {shown(assets)}, were not read.")
    return tree
