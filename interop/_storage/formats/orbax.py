"""Orbax's checkpoint folders: a tree, or a step with a folder for each of its items."""

import contextlib
import re
from functools import cached_property
from typing import Any

from interop._base.aliases import Tree
from interop._base.errors import MAX_DEPTH, InteropValueError, depth_error
from interop._base.opaque import Opaque
from interop._storage.failures import corrupt, shown
from interop._storage.formats import msgpack
from interop._storage.formats.orbax_arrays import Arrays
from interop._storage.io.contents import Folder
from interop._storage.io.places import Place
from interop._storage.io.reading import Reading
from interop._storage.limits import read_json
from interop._storage.records.paths import Path, Position, branches, dotted, key_text, nest
from interop._storage.records.tensors import DenseRecord, written_by_jax

TREE_MARK, STEP_MARK, UNFINISHED = "_METADATA", "_CHECKPOINT_METADATA", ".orbax-checkpoint-tmp"
_AGGREGATE = "checkpoint"  # in older folders: the tree as MessagePack, with some or all of its values
_STRINGS, _DATABASE, _ARRAY_MARKS = "_strings.json", "manifest.ocdbt", (".zarray", "zarr.json")
_SEQUENCE_KEY = 1
_EMPTIES: dict[str, type] = {
    "None": type(None),
    "Dict": dict,
    "List": list,
    "Tuple": tuple,
    "NamedTuple": tuple,
}
_ABSENT = object()


def _document(folder: Place, name: str, default: Any = None) -> Any:
    return read_json(folder.inside(name).read(), f"its {name}") if folder.has(name) else default


def has_msgpack(folder: Place, name: str) -> bool:
    if not folder.has(name):
        return False
    with contextlib.ExitStack() as stack:
        return bool(re.match(msgpack.START, folder.inside(name).open(Reading(stack)).peek(0, 512), re.DOTALL))


def _is_tree(folder: Place) -> bool:
    return folder.has(TREE_MARK) or has_msgpack(folder, _AGGREGATE)


def is_checkpoint(folder: Place) -> bool:
    """A step may lack its mark. It is then known by an item, which has no number at the end of its name."""
    if any(map(folder.has, (STEP_MARK, "orbax.checkpoint", _DATABASE))) or _is_tree(folder):
        return True
    if folder.has(f"default/{TREE_MARK}") or has_msgpack(folder, f"default/{_AGGREGATE}"):
        return True
    items = [name for name, is_folder in folder.entries().items() if is_folder]
    is_numbered = folder.name[-1:].isdigit() and not any(name[-1].isdigit() for name in items)
    return is_numbered and any(_is_tree(folder.joined(name)) for name in items)


def is_finished(step: Place) -> bool:
    """Orbax writes the mark first and the time of the commit last. The oldest releases write neither."""
    mark = _document(step, STEP_MARK)
    return mark is None or mark.get("commit_timestamp_nsecs") is not None


def _child(node: Any, key: Any) -> Any:
    children = {} if isinstance(node, Opaque) else branches(node) or {}
    if key not in children and str(key).isdecimal():
        key = str(key) if isinstance(key, int) else int(key)
    return children.get(key, _ABSENT)


class _Tree:
    def __init__(self, folder: Place, reading: Reading, root: Path) -> None:
        self.folder, self.reading, self.root = folder, reading, root
        self.metadata = _document(folder, TREE_MARK)
        reading.accounted.add(folder.joined(TREE_MARK).identity())

    @cached_property
    def arrays(self) -> Arrays:
        return Arrays(self.folder, self.metadata or {}, self.reading)

    @cached_property
    def strings(self) -> Any:
        return _document(self.folder, _STRINGS, {})

    @cached_property
    def aggregate(self) -> Any:
        if not self.folder.has(_AGGREGATE):
            return _ABSENT
        return msgpack.parse(self.folder.inside(_AGGREGATE).open(self.reading))

    def string(self, name: str) -> Any:
        """Orbax uses the name as a JSON pointer."""
        node = self.strings
        for step in name.split("/"):
            node = _child(node, step.replace("~1", "/").replace("~0", "~"))
        return node

    def aggregated(self, path: Path, kind: str) -> Any:
        node = self.aggregate
        for step in path:
            node = node[step] if type(node) is list and step in range(len(node)) else _child(node, step)
        if node is _ABSENT or msgpack.placeholder(node) is not None:
            raise corrupt(
                f"the Orbax checkpoint lacks {shown(dotted(path))}, which its file {_AGGREGATE!r} should hold"
            )
        if kind == "np.ndarray" and isinstance(node, DenseRecord):
            node.backend = None
        return node

    def value(self, path: Path, kind: str, is_aggregated: bool) -> Any:
        name = dotted(path) if path else ""
        if not self.reading.wants((*self.root, *path)):
            return None
        if kind in _EMPTIES:
            return _EMPTIES[kind]()
        if is_aggregated:
            return self.aggregated(path, kind)
        if kind == "string":
            if not isinstance(text := self.string(name), str):
                raise corrupt(f"the Orbax checkpoint lacks the string {shown(name)}")
            return text
        if kind not in ("jax.Array", "np.ndarray", "scalar"):
            return Opaque(f"orbax.{kind}")
        array = self.arrays.open(name)
        if kind == "scalar" and isinstance(array, DenseRecord) and not array.shape:
            return array.fetch().to_numpy().item()
        return written_by_jax(array) if kind == "jax.Array" else array

    def filled(self, node: Any, path: Path) -> Any:
        """Without metadata, the aggregate is the tree, and names the values that lie elsewhere."""
        if (name := msgpack.placeholder(node)) is not None:
            if not self.reading.wants((*self.root, *path)):
                return None
            text = self.string(name)
            return text if isinstance(text, str) else written_by_jax(self.arrays.open(name))
        if isinstance(node, dict):
            return {key: self.filled(child, (*path, key_text(key))) for key, child in node.items()}
        if isinstance(node, list | tuple):
            return type(node)(self.filled(child, (*path, at)) for at, child in enumerate(node))
        return node

    def read(self) -> Tree:
        if self.metadata is None:
            return self.filled(self.aggregate, ())
        entries = []
        for entry in self.metadata["tree_metadata"].values():
            steps, about = entry["key_metadata"], entry["value_metadata"]
            path = tuple(
                Position(step["key"]) if step["key_type"] == _SEQUENCE_KEY else str(step["key"])
                for step in steps
            )
            entries.append((path, self.value(path, str(about["value_type"]), about.get("skip_deserialize"))))
        return nest(entries)


def _read_random_key(folder: Place, name: str, reading: Reading) -> Tree:
    """A JAX key is given as its data, as in our own files."""
    key = _Tree(folder.inside(name), Reading(reading.stack, accounted=reading.accounted), ()).read()
    about = _document(folder.inside(f"{name}_metadata"), "metadata")
    return key[_AGGREGATE] if "typed" in about else tuple(key) if about.get("legacy") else key


def _read_item(folder: Place, handler: Any, reading: Reading, root: Path) -> Tree:
    if len(root) > MAX_DEPTH:
        raise depth_error()
    if str(handler).endswith(".ArrayCheckpointHandler"):
        whole = Reading(reading.stack, reading.mapped, accounted=reading.accounted)
        (array,) = _Tree(folder, whole, ()).read().values()
        return array
    if _is_tree(folder):
        return _Tree(folder, reading, root).read()
    if json_name := next(filter(folder.has, ("metadata", "data.json", "metrics")), None):
        return _document(folder, json_name)
    items = [name for name, is_folder in folder.entries().items() if is_folder and not name.startswith(".")]
    if len(items) == 2 and items[1] == f"{items[0]}_metadata" and _is_tree(folder.inside(items[0])):
        return _read_random_key(folder, items[0], reading)
    has_arrays = folder.has(_DATABASE) or any(
        folder.has(f"{name}/{x}") for name in items[:3] for x in _ARRAY_MARKS
    )
    if has_arrays or not (root or items):
        raise InteropValueError(
            f"It is an Orbax checkpoint with no {TREE_MARK} in {shown(folder.name)}, so its tree is unknown.",
            "Restore it with Orbax, giving that the tree, and pass the result to interop.save.",
        )
    if not items:
        return Opaque("orbax.item", tuple(folder.names()))
    return _read_items(folder, items, handler if isinstance(handler, dict) else {}, reading, root)


def _read_items(
    folder: Place, names: list[str], handlers: dict[str, Any], reading: Reading, root: Path
) -> Tree:
    """One that Orbax named by itself stands for the whole. It restores neither of the two that it adds."""
    names = [name for name in names if not (name == "metrics" and folder.has("metrics/metrics"))]
    stored = [name for name in handlers if name not in ("metrics", "descriptor")]
    if missing := [name for name in stored if name not in names]:
        reading.notes.append(f"The Orbax checkpoint names the items {shown(missing)}, which are not in it.")
    is_whole = names == ["default"] or (len(names) == 1 and not missing and folder.has("orbax.checkpoint"))
    tree = {
        name: _read_item(
            folder.inside(name), handlers.get(name), reading, root if is_whole else (*root, name)
        )
        for name in names
    }
    return tree[names[0]] if is_whole else tree


def read(folder: Folder) -> Tree:
    if UNFINISHED in folder.place.name:
        raise InteropValueError("Orbax has not finished writing it.", "Wait, or load an earlier step.")
    handlers = _document(folder.place, STEP_MARK, {}).get("item_handlers")
    return _read_item(folder.place, handlers, folder.reading, ())
