"""The folders that torch.distributed.checkpoint writes: an index, and files of torch.save archives."""

import functools
import math
import re
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from interop._base.aliases import Tree
from interop._base.dtypes import ALL_DTYPES
from interop._base.opaque import Opaque
from interop._base.sharding import Box, extents, overlap, whole_box, within
from interop._convert import assembled
from interop._core import Buffer
from interop._storage.failures import corrupt, shown
from interop._storage.formats import compression, torch
from interop._storage.formats.detect import DISTRIBUTED_INDEX, RANK_INDEX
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


def _fingerprint(contents: Contents) -> Any:
    """The same for equal values. An archive's directory has checksums, so its data need not be read."""
    if contents.archive:
        members = contents.archive.members
        return sorted(info.CRC for name, info in members.items() if name.partition("/")[2].startswith("data"))
    return zlib.crc32(contents.source.read(0, contents.source.size))


class _Checkpoint:
    """Without collectives, each rank writes an index of its own, and all that it holds."""

    def __init__(self, indexes: list[Place], reading: Reading) -> None:
        self.reading, self.budget, folder = reading, Budget(), indexes[0].parent
        self.file = functools.cache(lambda name: folder.inside(name, indexes[0]).open(reading))
        self.about: dict[str, list[Opaque]] = {}
        self.paths: dict[str, Any] = {}
        self.stored: dict[str, dict[Extents | None, list[dict[str, Any]]]] = {}
        self.counted: set[str] = set()
        self.differing: list[str] = []
        for index in indexes:
            self._add_index(index.open(reading))
        places = (where for chunks in self.stored.values() for copies in chunks.values() for where in copies)
        reading.accounted |= {folder.joined(name).identity() for name in {x["relative_path"] for x in places}}

    def _add_index(self, source: Source) -> None:
        unpickler = Unpickler(source, TORCH_GLOBALS, self.reading.notes)
        fields = unpickler.finish(unpickler.load()).state
        self.paths |= fields.get("planner_data") or {}
        for name, about in fields["state_dict_metadata"].items():
            self.about.setdefault(name, []).append(about)
        for key, where in fields["storage_data"].items():
            chunks = self.stored.setdefault(key.state["fqn"], {})
            chunks.setdefault(key.state.get("offset"), []).append(where.state)

    def _contents(self, where: dict[str, Any]) -> Contents:
        section = Section(self.file(where["relative_path"]), where["offset"], where["length"])
        return Contents(section, self.reading)

    def item(self, name: str, offsets: Extents | None) -> Any:
        where = self.stored[name][offsets][0]
        contents, kind = compression.unwrapped(self._contents(where))
        if kind in ("torch archive", "torch stream"):
            return torch.read_archive(contents) if kind == "torch archive" else torch.read_stream(contents)
        file, start = self.file(where["relative_path"]), where["offset"]
        return safetensors.read_whole(Section(file, start, file.size - start)).tree()

    def value(self, name: str) -> Any:
        about, chunks = self.about[name][0], self.stored.get(name, {}).values()
        files = {copies[0]["relative_path"] for copies in chunks} - self.counted
        repeated = (map(self._contents, copies) for copies in chunks if len(copies) > 1)
        if any(len({str(_fingerprint(copy)) for copy in copies}) > 1 for copies in repeated):
            self.differing.append(name)
        self.counted |= files
        self.budget.spend(0, sum(self.file(file).size for file in files))
        if about.name.endswith("BytesStorageMetadata"):
            self.budget.spend(self.stored[name][None][0]["length"], 0)
            value = self.item(name, None)
        else:
            value = self._tensor(name, about.state, [x.state for x in self.about[name]])
        self.budget.spend(sum(record.nbytes for record in records_in(value)), 0)
        return value

    def _tensor(self, name: str, fields: dict[str, Any], by_rank: list[dict[str, Any]]) -> Any:
        properties, shape = fields["properties"].state, read_extents(fields["size"], "a shape")
        dtype = properties["dtype"] if isinstance(properties, dict) else properties[0]
        found: dict[tuple[Extents, Extents], Chunk] = {}  # ranks may repeat a chunk
        for chunk in (chunk for rank in by_rank for chunk in rank["chunks"]):
            offsets, sizes = (
                read_extents(chunk.state[field], "a chunk's place") for field in ("offsets", "sizes")
            )
            if 0 not in sizes:
                found[offsets, sizes] = offsets, sizes, functools.partial(self.item, name, offsets)
        chunks = list(found.values())
        if dtype in ALL_DTYPES:
            return _assembled(name, dtype, shape, chunks)
        return Opaque("torch.Tensor", (shape, dtype), items={offsets: read() for offsets, _, read in chunks})

    def tree(self) -> Tree:
        entries = []
        for name in self.about:
            path = tuple(
                Position(step) if type(step) is int else step for step in self.paths.get(name, (name,))
            )
            entries.append((path, self.value(name) if self.reading.wants(path) else None))
        if self.differing:
            self.reading.notes.append(
                f"The ranks saved different values of {shown(self.differing)}, "
                "and only the first rank's were read."
            )
        return nest(entries)


def _rank_indexes(folder: Place) -> list[Place]:
    ranks = {int(found[1]): name for name in folder.names() if (found := re.fullmatch(RANK_INDEX, name))}
    if sorted(ranks) != list(range(len(ranks))) or not ranks:
        raise corrupt(f"it has the indexes of the ranks {shown(sorted(ranks))}, so others are missing")
    return [folder.inside(ranks[rank]) for rank in sorted(ranks)]


def read_index(contents: Contents) -> Tree:
    place = contents.leading_place(
        "the index of a distributed checkpoint, whose data lies beside it", "folder"
    )
    indexes = _rank_indexes(place.parent) if re.fullmatch(RANK_INDEX, place.name) else [place]
    return _Checkpoint(indexes, contents.reading).tree()


def read(folder: Folder) -> Tree:
    place = folder.place
    indexes = [place.inside(DISTRIBUTED_INDEX)] if place.has(DISTRIBUTED_INDEX) else _rank_indexes(place)
    return _Checkpoint(indexes, folder.reading).tree()
