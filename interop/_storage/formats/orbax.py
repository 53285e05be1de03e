"""Orbax's checkpoint folders, through TensorStore."""

import math
import os
import re
from typing import Any

from interop._base.aliases import Tree
from interop._base.dtypes import KNOWN_DTYPES, itemsize
from interop._base.errors import InteropValueError
from interop._base.opaque import Opaque
from interop._base.sharding import Box
from interop._core import Buffer
from interop._storage.failures import corrupt, imported, shown
from interop._storage.io.contents import Folder
from interop._storage.io.places import Place, outside_error
from interop._storage.io.reading import Reading
from interop._storage.limits import read_json, require_proportion
from interop._storage.records.paths import Path, Position, dotted, nest
from interop._storage.records.tensors import DenseRecord, written_by_jax

TREE_MARK, STEP_MARK = "_METADATA", "_CHECKPOINT_METADATA"
_SEQUENCE_KEY = 1
_EMPTIES: dict[str, type] = {
    "None": type(None),
    "Dict": dict,
    "List": list,
    "Tuple": tuple,
    "NamedTuple": tuple,
}
_STEP_FOLDER = re.compile(r"(?:\w+_)?(\d+)")


def _document(folder: Place, name: str, reading: Reading) -> Any:
    source = folder.inside(name).open(Reading(reading.stack))
    return read_json(source.read(0, source.size), f"its {name}")


class _Arrays:
    def __init__(self, folder: Place, metadata: dict[str, Any], reading: Reading) -> None:
        self.tensorstore = imported("tensorstore", "An Orbax checkpoint")
        self.root, self.stored = folder.on_disk(reading)
        self.context, self.expanded = self.tensorstore.Context(), 0
        self.is_ocdbt = os.path.exists(os.path.join(self.root, "manifest.ocdbt"))
        self.options = {
            "driver": "zarr3" if metadata.get("use_zarr3") else "zarr",
            # Older releases leave out a chunk that is all zeros. For the others, one that is missing is lost.
            "fill_missing_data_reads": not metadata.get("store_array_data_equal_to_fill_value"),
        }

    def open(self, name: str) -> Any:
        if os.path.isabs(name) or ".." in re.split(r"[\\/]", name):
            raise outside_error(name, "the checkpoint's")
        files = {"driver": "file", "path": self.root + os.sep}
        base = {"driver": "ocdbt", "base": files} if self.is_ocdbt else files
        spec = {**self.options, "kvstore": base, "path": name}
        store = self.tensorstore.open(spec, read=True, context=self.context).result()
        dtype, shape = store.dtype.name, tuple(store.shape)
        chunk = math.prod(store.chunk_layout.read_chunk.shape or ()) * store.dtype.numpy_dtype.itemsize
        self.expanded += max(math.prod(shape) * (itemsize(dtype) if dtype in KNOWN_DTYPES else 1), chunk)
        require_proportion(self.expanded, self.stored)
        if dtype in ("int2", "uint2"):
            wide = store.astype("uint8" if dtype.startswith("u") else "int8")
            return Opaque("jax.Array", (shape, dtype), _record(wide))
        return _record(store) if dtype in KNOWN_DTYPES else Opaque("jax.Array", (shape, dtype))


def _record(store: Any) -> DenseRecord:
    def fetch_box(box: Box = ()) -> Buffer:
        return Buffer.from_numpy(store[tuple(slice(*span) for span in box)].read().result())

    return DenseRecord(store.dtype.name, tuple(store.shape), fetch_box, None, fetch_box)


def _read_tree(folder: Place, reading: Reading, root: Path) -> Tree:
    metadata = _document(folder, TREE_MARK, reading)
    arrays = _Arrays(folder, metadata, reading)
    strings = _document(folder, "_strings.json", reading) if folder.has("_strings.json") else {}

    def value(path: Path, kind: str, is_absent: bool) -> Any:
        if not reading.wants((*root, *path)):
            return None
        if kind in _EMPTIES:
            return _EMPTIES[kind]()
        if kind == "string":
            return str(strings[dotted(path)])
        if is_absent or kind not in ("jax.Array", "np.ndarray", "scalar"):
            return Opaque(f"orbax.{kind}")
        array = arrays.open(dotted(path) if path else "")
        if kind == "scalar" and isinstance(array, DenseRecord) and not array.shape:
            return array.fetch().to_numpy().item()
        return written_by_jax(array) if kind == "jax.Array" else array

    entries = []
    for entry in metadata["tree_metadata"].values():
        steps, about = entry["key_metadata"], entry["value_metadata"]
        path = tuple(
            Position(step["key"]) if step["key_type"] == _SEQUENCE_KEY else str(step["key"]) for step in steps
        )
        entries.append((path, value(path, str(about["value_type"]), about.get("skip_deserialize"))))
    return nest(entries)


def _read_step(folder: Place, reading: Reading) -> Tree:
    """Each item of a step has a folder. One that Orbax named by itself stands for the whole."""
    if folder.has(TREE_MARK):
        return _read_tree(folder, reading, ())
    items = {name: folder.inside(name) for name in folder.names() if folder.joined(name).is_folder()}
    listed = _document(folder, STEP_MARK, reading).get("item_handlers") if folder.has(STEP_MARK) else None
    if missing := [name for name in (listed if isinstance(listed, dict) else ()) if name not in items]:
        raise corrupt(f"the Orbax checkpoint lacks its items {shown(missing)}")
    if not items:
        raise corrupt(f"the Orbax checkpoint lacks its {TREE_MARK}")
    is_whole = list(items) == ["default"] or (len(items) == 1 and folder.has("orbax.checkpoint"))
    tree = {}
    for name, item in items.items():
        if item.has(TREE_MARK):
            tree[name] = _read_tree(item, reading, () if is_whole else (name,))
        elif json_name := next((file for file in ("metadata", "data.json") if item.has(file)), None):
            tree[name] = _document(item, json_name, reading)
        else:
            tree[name] = Opaque("orbax.item", tuple(item.names()))
    return next(iter(tree.values())) if is_whole else tree


def _is_step(folder: Place) -> bool:
    return any(map(folder.has, (TREE_MARK, STEP_MARK, f"default/{TREE_MARK}")))


def latest_step(folder: Place) -> Place | None:
    """The folder itself if it is a step, or else the last one inside it."""
    if _is_step(folder):
        return folder
    steps = [(int(found[1]), name) for name in folder.names() if (found := _STEP_FOLDER.fullmatch(name))]
    names = [name for _, name in sorted(steps, reverse=True)]
    return next((folder.inside(name) for name in names if _is_step(folder.joined(name))), None)


def read(folder: Folder) -> Tree:
    if ".orbax-checkpoint-tmp" in folder.place.name:
        raise InteropValueError("Orbax has not finished writing it.", "Wait, or load an earlier step.")
    return _read_step(latest_step(folder.place) or folder.place, folder.reading)
