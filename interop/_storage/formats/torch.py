"""Reads what torch.save writes, in its zip and older forms, and libtorch's archives."""

import functools
import re
from collections.abc import Callable
from typing import Any

from interop._base.aliases import Tree
from interop._base.dtypes import itemsize
from interop._base.errors import InteropValueError
from interop._base.opaque import Opaque
from interop._storage.failures import corrupt, shown
from interop._storage.formats import annex
from interop._storage.formats.detect import TORCH_STREAM, torch_root
from interop._storage.io.archives import Archive
from interop._storage.io.contents import Contents
from interop._storage.io.random_access import Section, Source
from interop._storage.io.reading import Reading
from interop._storage.limits import is_count
from interop._storage.pickle.common_globals import source_of_bytes
from interop._storage.pickle.stand_ins import Global, NotRebuilt
from interop._storage.pickle.torch_globals import TORCH_GLOBALS, Storage, Stored, dtype_of
from interop._storage.pickle.unpickler import Unpickler
from interop._storage.records.tensors import Record

# Our writer adds this member when a "|" in a name is meant as it stands.
LITERAL_NAMES = "extra/literal_names"


class _Storages:
    """The storages that a pickle refers to, by key."""

    def __init__(self, reach: Callable[[str], Stored], big_endian: bool, reading: Reading) -> None:
        self.reach, self.big_endian, self.reading = reach, big_endian, reading
        self.found: dict[str, Storage] = {}

    def refer(self, reference: Any) -> Storage:
        match reference:
            case ["storage", kind, str(key), _, count] | ["storage", kind, str(key), _, count, None] if (
                is_count(count)
            ):
                dtype = dtype_of(kind)
            case _:
                raise corrupt(f"the pickle has the invalid storage reference {shown(reference)}")
        storage = Storage(dtype, count * itemsize(dtype), self.reach(key), self.big_endian, self.reading)
        known = self.found.setdefault(key, storage)
        if known.nbytes != storage.nbytes or (known.nbytes and known.dtype != dtype):
            raise corrupt(f"the storage {shown(key)} is given two sizes or dtypes")
        return known if known.dtype == dtype else storage  # empty ones of several dtypes can share a key


def _read_pickle(
    archive: Archive, stem: str, big_endian: bool, reading: Reading
) -> tuple[Any, Tree, set[str]]:
    """An archive's pickle as it was loaded and as a tree, and the members that hold its storages."""

    def reach(key: str) -> Stored:
        name = f"{stem}/{key}"

        @functools.cache
        def locate() -> Source | None:
            if archive.is_compressed(name):
                return None
            if reading.streaming and not reading.selection:  # all of it will be read, and passed on
                archive.verify(name)
            return archive.section(name)

        return Stored(lambda: archive.take(name), locate)

    storages = _Storages(reach, big_endian, reading)
    unpickler = Unpickler(archive.structure(f"{stem}.pkl"), TORCH_GLOBALS, reading.notes, storages.refer)
    loaded = unpickler.load()
    tree = unpickler.finish(loaded)
    for key, storage in storages.found.items():
        if (size := archive.size(f"{stem}/{key}")) < storage.nbytes:
            raise corrupt(f"the storage {shown(key)} has {size:,} bytes, not {storage.nbytes:,}")
    return loaded, tree, {f"{stem}/{key}" for key in storages.found}


def read_archive(contents: Contents, *, dotted_names: bool | None = None) -> Tree:
    """`dotted_names` says whether "|" in a module's names stands for ".". By default the archive tells."""
    archive, reading = contents.archive, contents.reading
    assert archive is not None
    if archive.first_offset:
        raise InteropValueError(
            "It is several torch archives in a row, as one piece of a distributed checkpoint is.",
            "Pass the checkpoint's folder to interop.load.",
        )
    root = torch_root(archive) or ""
    order = archive.head(f"{root}byteorder", 16) if f"{root}byteorder" in archive.members else b"little"
    if order not in (b"little", b"big"):
        raise corrupt(f"its byte order is {order!r}")
    loaded, tree, used = _read_pickle(archive, f"{root}data", order == b"big", reading)
    if isinstance(loaded, Opaque) and loaded.name.startswith("__torch__.") and isinstance(tree, dict):
        is_flat = all(isinstance(item, Record) for item in tree.values())
        if dotted_names or (dotted_names is None and is_flat and root + LITERAL_NAMES not in archive.members):
            tree = _with_dots(tree)
    if root + annex.MEMBER in archive.members:
        text = archive.structure(root + annex.MEMBER)
        tree = annex.with_annex(tree, text.read(0, text.size), reading)
    if f"{root}constants.pkl" in archive.members:
        _, constants, also_used = _read_pickle(archive, f"{root}constants", order == b"big", reading)
        tree, used = _with_constants(tree, constants), used | also_used
    storage_folders = f"{root}data/", f"{root}constants/"
    if unused := [name for name in archive.members if name.startswith(storage_folders) and name not in used]:
        reading.notes.append(f"The archive's members {shown(unused)} belong to no tensor, and were not read.")
    return tree


def _with_dots(tree: dict[str, Any]) -> dict[str, Any]:
    dotted = {name.replace("|", "."): item for name, item in tree.items()}
    return dotted if len(dotted) == len(tree) else tree  # else "|" cannot be standing for "."


def _with_constants(tree: Tree, constants: Tree) -> Tree:
    """Freezing and tracing turn weights into constants, which the code calls CONSTANTS.c0 and so on."""
    if not constants:
        return tree
    named = {f"c{number}": constant for number, constant in enumerate(constants)}
    return {
        **(tree if isinstance(tree, dict) and "CONSTANTS" not in tree else {"self": tree}),
        "CONSTANTS": named,
    }


def _open_stream(source: Source, reading: Reading) -> tuple[Unpickler, Any]:
    """The form from before torch 1.6: five pickles, then each storage after its length."""
    spans: dict[str, Source] = {}

    def reach(key: str) -> Stored:
        return Stored(lambda: spans[key].take(0, spans[key].size), lambda: spans[key])

    storages = _Storages(reach, False, reading)
    unpickler = Unpickler(source, TORCH_GLOBALS, reading.notes, storages.refer)
    _magic, _protocol, _system, loaded, keys = (unpickler.load() for _ in range(5))
    offset = unpickler.reader.tell()
    are_keys = isinstance(keys, list) and all(isinstance(key, str) for key in keys)
    if not are_keys or sorted(keys) != sorted(storages.found):
        raise corrupt("its list of storages is not the one that its tensors use")
    for key in keys:
        storage = storages.found[key]
        if int.from_bytes(source.read(offset, 8), "little") * itemsize(storage.dtype) != storage.nbytes:
            raise corrupt(f"the storage {shown(key)} does not have the size that its tensors expect")
        spans[key] = Section(source, offset + 8, storage.nbytes)
        offset += 8 + storage.nbytes
    if offset < source.size:
        reading.notes.append(
            f"{source.size - offset:,} bytes follow what torch.save wrote, and were not read."
        )
    return unpickler, loaded


def read_stream(contents: Contents) -> Tree:
    unpickler, loaded = _open_stream(contents.source, contents.reading)
    return unpickler.finish(loaded)


def _pickled_storage(data: Any) -> Storage:
    """Outside torch.save, a storage pickles itself as a file of the older form."""
    source = source_of_bytes(data)
    is_stream = re.match(TORCH_STREAM, source.peek(0, 32), re.DOTALL)
    if not (is_stream and isinstance(loaded := _open_stream(source, Reading())[1], Storage)):
        raise NotRebuilt
    return loaded


_FROM_BYTES = "torch.storage._load_from_bytes"
IN_BARE_PICKLES = {**TORCH_GLOBALS, _FROM_BYTES: Global(_FROM_BYTES, _pickled_storage)}
