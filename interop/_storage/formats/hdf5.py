"""HDF5 files through h5py, and the Keras archives that hold one.

Values of variable length, such as strings, are never read. HDF5 crashes on a damaged one.
"""

import math
from typing import Any

import numpy as np

from interop._base.aliases import Tree
from interop._base.dtypes import ALL_DTYPES
from interop._base.errors import MAX_DEPTH, InteropValueError, cycle_error, depth_error, summary
from interop._base.opaque import Opaque
from interop._storage.failures import corrupt, imported, shown
from interop._storage.formats.detect import HDF5, KERAS_WEIGHTS, Unread, hdf5_start
from interop._storage.formats.hdf5_order import in_written_order
from interop._storage.io.contents import Contents, Folder
from interop._storage.io.random_access import Reader, Section, new_bytes
from interop._storage.limits import STRUCTURE_ALLOWANCE, Budget, read_extents, require_proportion
from interop._storage.records.rebuilding import Rebuilder
from interop._storage.records.tensors import DenseRecord, array_record, typed

_OWN_FILTERS = {1, 2, 3, 4, 5, 6, 32000}  # any other makes HDF5 search for plug-ins and load them


def _leads_elsewhere(name: str) -> InteropValueError:
    return InteropValueError(
        f"Its entry {shown(name)} is an external link or dataset, which leads outside the file.",
        "If you trust it, copy the data into one file with h5py.",
    )


def _numeric_attributes(node: Any) -> list[str]:
    """Only their types are looked at. Keras keeps names and its configuration there, as text."""
    found = {name: node.attrs.get_id(name) for name in node.attrs}
    filled = {name: about for name, about in found.items() if about.shape is not None and all(about.shape)}
    return [name for name, about in filled.items() if about.dtype.kind in "biufc"]


class _File:
    def __init__(self, contents: Contents) -> None:
        self.h5py = imported("h5py", "An HDF5 or Keras file")
        start = hdf5_start(contents) or 0  # every address in the file counts from there
        self.source = Section(contents.source, start, contents.source.size - start)
        self.reading, self.start = contents.reading, start
        self.found: dict[Any, Any] = {}  # by object, since one can have several names
        self.numeric_attributes: list[str] = []
        self.text_budget = Budget(STRUCTURE_ALLOWANCE)
        try:
            self.root = self.reading.stack.enter_context(self.h5py.File(Reader(contents.source), "r"))
        except OSError as error:
            raise InteropValueError(
                f"It is a corrupt or truncated HDF5 file ({summary(error)}).", "Fetch or save it again."
            ) from error
        marks = {"keras_version", "layer_names", "layer_names0"}
        self.is_older_keras = not marks.isdisjoint(self.root.attrs)
        self.is_keras = self.is_older_keras or not {"layers", "vars"}.isdisjoint(self.root)

    def _names(self, group: Any) -> list[str]:
        if not self.is_keras:
            return list(group)
        return in_written_order(list(group), self.source, self.h5py.h5o.get_info(group.id).addr)

    def read(self, node: Any, path: tuple[str, ...]) -> Any:
        if len(path) > MAX_DEPTH:
            raise depth_error()
        if node.id not in self.found:
            self.found[node.id] = self
            self.numeric_attributes += ["/".join((*path, name)) for name in _numeric_attributes(node)]
            if isinstance(node, self.h5py.Group):
                self.found[node.id] = {name: self._member(node, (*path, name)) for name in self._names(node)}
            elif isinstance(node, self.h5py.Dataset):
                self.found[node.id] = self._dataset(node)
            else:
                self.found[node.id] = str(node.dtype)
        if self.found[node.id] is self:
            raise cycle_error()
        return self.found[node.id]

    def _member(self, group: Any, path: tuple[str, ...]) -> Any:
        if "/" in path[-1]:  # HDF5 would take it for a path, and follow the links on it
            raise corrupt(f"it has the invalid name {shown(path[-1])}")
        link = group.get(path[-1], getlink=True)
        if isinstance(link, self.h5py.SoftLink):
            return Opaque("h5py.SoftLink", (link.path,))
        if not isinstance(link, self.h5py.HardLink):
            raise _leads_elsewhere("/".join(path))
        return self.read(group[path[-1]], path)

    def _dataset(self, dataset: Any) -> Any:
        dtype = dataset.dtype
        if dtype.hasobject or dataset.shape is None:
            return Opaque("h5py.Dataset", (dataset.shape, str(dtype)))
        options = dataset.id.get_create_plist()
        if options.get_layout() == self.h5py.h5d.VIRTUAL or options.get_external_count():
            raise _leads_elsewhere(dataset.name)
        filters = {options.get_filter(number)[0] for number in range(options.get_nfilters())}
        if not filters <= _OWN_FILTERS:
            return Opaque("h5py.Dataset", (dataset.shape, str(dtype)))
        size = math.prod(read_extents(dataset.shape, "a shape")) * dtype.itemsize
        require_proportion(math.prod(dataset.chunks or ()) * dtype.itemsize, self.source.size)
        offset = dataset.id.get_offset()
        is_plain = (
            dataset.id.get_type() == self.h5py.h5t.py_create(dtype) and dataset.id.get_storage_size() == size
        )

        shape = dataset.shape
        while dtype.subdtype:  # each element is an array
            shape, dtype = read_extents((*shape, *dtype.shape), "a shape"), dtype.subdtype[0]

        def take() -> Any:
            if offset is not None and is_plain:
                return self.source.take(offset - self.start, size)
            raw = new_bytes(size)
            if size:
                whole, kind = self.h5py.h5s.ALL, self.h5py.h5t.py_create(dataset.dtype)
                dataset.id.read(whole, whole, np.ndarray(shape, dtype, raw), kind)
            return raw

        # Keras writes bfloat16 so, and nothing else.
        if dtype == np.dtype("V2") and (self.is_older_keras or "dtype" in dataset.attrs):
            return DenseRecord("bfloat16", shape, lambda: typed(take(), "bfloat16", shape))
        if dtype.name not in ALL_DTYPES:  # it is read now
            self.text_budget.spend(size, min(dataset.id.get_storage_size(), self.source.size))
        return array_record(dtype, shape, False, size, take)


def read(contents: Contents) -> Tree:
    file = _File(contents)
    if {"obs", "var"} <= set(file.root) and (
        "encoding-type" in file.root.attrs or contents.name.endswith(".h5ad")
    ):
        advice = (
            "Read it with anndata.read_h5ad, and pass its X, or another of its matrices, to interop.save."
        )
        raise Unread("an AnnData file (.h5ad)", advice).error()
    tree = file.read(file.root, ())
    file.found.clear()  # the records lead back to it, and a cycle would keep the file mapped
    if file.numeric_attributes:
        contents.reading.notes.append(f"The HDF5 attributes {shown(file.numeric_attributes)} were not read.")
    return Rebuilder().rebuilt(tree)  # groups can be shared, so the limit on items has to be checked


def _note_assets(names: list[str], notes: list[str]) -> None:
    if names:
        notes.append(f"The Keras model's assets, {shown(names)}, were not read.")


def read_keras_archive(contents: Contents) -> Tree:
    archive = contents.archive
    assert archive is not None
    weights = Contents(archive.section(KERAS_WEIGHTS), contents.reading)
    if not weights.head.startswith(HDF5):
        raise InteropValueError("It is a Keras model whose weights are corrupt.", "Fetch or save it again.")
    _note_assets([name for name in archive.members if name.startswith("assets/")], contents.reading.notes)
    return read(weights)


def read_keras_folder(folder: Folder) -> Tree:
    _note_assets(folder.place.joined("assets").names(), folder.reading.notes)
    return folder.read_file(folder.place.inside(KERAS_WEIGHTS))
