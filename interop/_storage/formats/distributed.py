"""The folders that torch.distributed.checkpoint writes: an index, and files of torch.save archives."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from interop._base.aliases import Tree
from interop._base.dtypes import ALL_DTYPES
from interop._base.errors import InteropValueError
from interop._base.opaque import Opaque
from interop._base.sharding import Box, extents, overlap, whole_box, within
from interop._convert import assembled
from interop._core import Buffer
from interop._storage.failures import corrupt, shown
from interop._storage.formats import compression, torch
from interop._storage.formats.detect import DISTRIBUTED_INDEX
from interop._storage.io.contents import Contents, Folder
from interop._storage.io.places import Place
from interop._storage.io.random_access import Section, Source
from interop._storage.io.reading import Reading
from interop._storage.limits import Budget, read_extents
from interop._storage.native import safetensors
from interop._storage.pickle.torch_globals import TORCH_GLOBALS
from interop._storage.pickle.unpickler import Unpickler
from interop._storage.records.paths import Position, nest, records_in
from interop._storage.records.tensors import DenseRecord

Extents = tuple[int, ...]
Chunk = tuple[Extents, Extents, Callable[[], Any]]  # its offsets, its shape, and what reads it


def _require_cover(name: str, shape: Extents, chunks: list[Chunk]) -> None:
    """Disjoint boxes inside the shape fill it if their sizes add up."""
    inside = all(
        len(offsets) == len(sizes) == len(shape)
        and all(a + n <= end for a, n, end in zip(offsets, sizes, shape, strict=True))
        for offsets, sizes, _ in chunks
    )
    if inside and sum(math.prod(sizes) for _, sizes, _ in chunks) == math.prod(shape):
        starts = np.array([offsets for offsets, _, _ in chunks], np.int64)
        ends = starts + np.array([sizes for _, sizes, _ in chunks], np.int64)
        if not any(
            ((starts[:i] < ends[i]) & (starts[i] < ends[:i])).all(axis=1).any() for i in range(1, len(chunks))
        ):
            return
    raise corrupt(f"the chunks of {shown(name)} do not fill its shape {shape} exactly")


def _assembled(name: str, dtype: str, shape: Extents, chunks: list[Chunk]) -> DenseRecord:
    readers = {
        tuple((at, at + n) for at, n in zip(offsets, sizes, strict=True)): read
        for offsets, sizes, read in chunks
    }
    check = functools.cache(lambda: _require_cover(name, shape, chunks))

    def fetch_part(chunk: Box, part: Box) -> Buffer:
        record = readers[chunk]()
        record = record.get(name) if isinstance(record, dict) else record  # as safetensors holds it
        if not (isinstance(record, DenseRecord) and (record.dtype, record.shape) == (dtype, extents(chunk))):
            raise corrupt(f"a chunk of {shown(name)} is not a {dtype} tensor of shape {extents(chunk)}")
        return record.fetch_boxes([within(part, chunk)])[0]

    def fetch_box(box: Box) -> Buffer:
        check()
        if box in readers:
            return fetch_part(box, box)
        parts = {overlap(box, chunk): chunk for chunk in readers}
        return assembled(box, dtype, parts, lambda part: fetch_part(parts[part], part))

    return DenseRecord(dtype, shape, lambda: fetch_box(whole_box(shape)), "torch", fetch_box)


class _Checkpoint:
    def __init__(self, index: Place, source: Source, reading: Reading) -> None:
        unpickler = Unpickler(source, TORCH_GLOBALS, reading.notes)
        self.fields = unpickler.finish(unpickler.load()).state
        self.reading, self.budget = reading, Budget()
        self.file = functools.cache(lambda name: index.parent.inside(name, index).open(reading))
        self.stored: dict[str, dict[Extents | None, dict[str, Any]]] = {}
        for key, where in self.fields["storage_data"].items():
            self.stored.setdefault(key.state["fqn"], {})[key.state.get("offset")] = where.state
        self.counted: set[str] = set()

    def item(self, name: str, offsets: Extents | None) -> Any:
        where = self.stored[name][offsets]
        file, start, size = self.file(where["relative_path"]), where["offset"], where["length"]
        contents, kind = compression.unwrapped(Contents(Section(file, start, size), self.reading))
        if kind in ("torch archive", "torch stream"):
            return torch.read_archive(contents) if kind == "torch archive" else torch.read_stream(contents)
        return safetensors.read(Contents(Section(file, start, file.size - start)))

    def value(self, name: str, about: Opaque) -> Any:
        files = {where["relative_path"] for where in self.stored.get(name, {}).values()} - self.counted
        self.counted |= files
        self.budget.spend(0, sum(self.file(file).size for file in files))
        if about.name.endswith("BytesStorageMetadata"):
            self.budget.spend(self.stored[name][None]["length"], 0)
            value = self.item(name, None)
        else:
            value = self._tensor(name, about.state)
        self.budget.spend(sum(record.nbytes for record in records_in(value)), 0)
        return value

    def _tensor(self, name: str, fields: dict[str, Any]) -> Any:
        properties, shape = fields["properties"].state, read_extents(fields["size"], "a shape")
        dtype = properties["dtype"] if isinstance(properties, dict) else properties[0]
        chunks: list[Chunk] = []
        for chunk in fields["chunks"]:
            offsets, sizes = (
                read_extents(chunk.state[field], "a chunk's place") for field in ("offsets", "sizes")
            )
            if 0 not in sizes:
                chunks.append((offsets, sizes, functools.partial(self.item, name, offsets)))
        if dtype in ALL_DTYPES:
            return _assembled(name, dtype, shape, chunks)
        return Opaque("torch.Tensor", (shape, dtype), items={offsets: read() for offsets, _, read in chunks})

    def tree(self) -> Tree:
        paths, entries = self.fields.get("planner_data") or {}, []
        for name, about in self.fields["state_dict_metadata"].items():
            path = tuple(Position(step) if type(step) is int else step for step in paths.get(name, (name,)))
            entries.append((path, self.value(name, about) if self.reading.wants(path) else None))
        return nest(entries)


def read_index(contents: Contents) -> Tree:
    if contents.place is None:
        raise InteropValueError(
            "It is the index of a distributed checkpoint, whose data lies beside it.",
            "Pass its folder to interop.load.",
        )
    return _Checkpoint(contents.place, contents.source, contents.reading).tree()


def read(folder: Folder) -> Tree:
    index = folder.place.inside(DISTRIBUTED_INDEX)
    return _Checkpoint(index, index.open(folder.reading), folder.reading).tree()
