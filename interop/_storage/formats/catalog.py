"""Chooses a reader by content, and a writer by name."""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

from interop._base.aliases import Tree
from interop._base.errors import InteropValueError
from interop._storage.formats import (
    bare_pickle,
    compression,
    distributed,
    docarray,
    hdf5,
    libtorch,
    model_folder,
    msgpack,
    npy,
    npz,
    orbax,
    protobuf,
    safetensors,
    shard_index,
    tensorflow,
    torch,
)
from interop._storage.formats.unreadable import judge_name, refusal
from interop._storage.io.contents import Contents, Folder
from interop._storage.io.places import Place
from interop._storage.io.random_access import Source, is_path, open_source
from interop._storage.io.reading import Reading
from interop._storage.io.remote import place_of
from interop._storage.limits import require_proportion
from interop._storage.records.paths import records_in
from interop._storage.records.tensors import Write


class Format(NamedTuple):
    name: str
    sniff: Callable[[Contents], object]
    read: Callable[[Contents], Tree]  # a tree of records
    write: Callable[[Tree, Write], None] | None = None
    suffixes: tuple[str, ...] = ()
    bounds_itself: bool = False  # its reader limits the tensors' size, since the file's own says nothing


# The first whose `sniff` says yes reads the file. Those that can be written can also be asked for by name.
FORMATS = (
    Format("safetensors", safetensors.sniff, safetensors.read, safetensors.write, (".safetensors",), True),
    Format("torch", torch.sniff, torch.read, None, (".pt", ".pth")),
    Format("libtorch", torch.is_archive, libtorch.read, libtorch.write),
    Format("ot", torch.is_archive, libtorch.read_ot, libtorch.write_ot, (".ot",)),
    Format("npz", npz.sniff, npz.read, None, (".npz",)),
    Format("npy", npy.sniff, npy.read, None, (".npy",)),
    Format("keras", hdf5.is_keras_archive, hdf5.read_keras_archive, None, (".keras",)),
    Format("hdf5", hdf5.sniff, hdf5.read, None, (".h5", ".hdf5")),
    Format("distributed", distributed.is_index, distributed.read_index, None, (".distcp",), True),
    Format("pickle", bare_pickle.sniff, bare_pickle.read, None, (".pdparams", ".pdopt")),
    Format("protobuf", docarray.sniff, docarray.read),
    Format("protobuf", protobuf.sniff, protobuf.read, protobuf.write, (".pb",)),
    Format("json", shard_index.sniff, shard_index.read, bounds_itself=True),
    Format("msgpack", msgpack.sniff, msgpack.read, None, (".msgpack",)),
    Format("tensorflow", tensorflow.is_index, tensorflow.read_index, bounds_itself=True),
    Format("safetensors", safetensors.has_absurd_length, safetensors.read),
)
FOLDER_FORMATS: tuple[tuple[Callable[[Place], object], Callable[[Folder], Tree]], ...] = (
    (methodcaller("has", distributed.INDEX), distributed.read),
    (methodcaller("has", tensorflow.SAVED_MODEL), tensorflow.read_saved_model),
    (methodcaller("has", hdf5.KERAS_WEIGHTS), hdf5.read_keras_folder),
    (model_folder.sniff, model_folder.read),
    (orbax.sniff, orbax.read),
    (tensorflow.has_checkpoint, tensorflow.read_latest),
)
WRITTEN = {row.name: row for row in FORMATS if row.write}


def format_named(name: Any) -> Format | None:
    if name is not None and not (isinstance(name, str) and name in WRITTEN):
        raise InteropValueError(
            f"format={name!r} is not one of {', '.join(map(repr, WRITTEN))}.",
            "Leave it out to write interop's own format, or to recognise any that it reads.",
        )
    return WRITTEN[name] if name else None


def writer_for(name: Any) -> Callable[[Tree, Write], None]:
    write = (format_named(name) or FORMATS[0]).write
    assert write is not None
    return write


def read_given(given: Any, reading: Reading) -> Tree:
    """The tree of records of a path, a URL or a file object."""
    place = place_of(given)
    if place is None or not is_path(given):
        return _read_source(open_source(given, reading.stack, mapped=reading.mapped), place, reading)
    if place.is_folder():
        read = next((read for sniff, read in FOLDER_FORMATS if sniff(place)), None)
        if read is None:
            raise model_folder.refusal(place)
        return read(Folder(place, reading, partial(_read_file, reading=reading)))
    try:
        source = place.open(reading)
    except FileNotFoundError:
        if place.parent.has(place.name + tensorflow.INDEX):  # TensorFlow names a checkpoint by a prefix
            return tensorflow.read_prefix(place.parent, place.name, reading)
        raise
    return _read_source(source, place, reading)


def _read_file(place: Place, reading: Reading) -> Tree:
    return _read_source(place.open(reading), place, reading)


def _read_source(source: Source, place: Place | None, reading: Reading) -> Tree:
    if place:
        judge_name(place, reading.notes)
    return read_contents(
        Contents(source, reading, place, lambda shard: read_contents(Contents(shard.open(reading), reading)))
    )


def _detect(contents: Contents) -> Format:
    found = next((row for row in FORMATS if row.sniff(contents)), None)
    if found is None:
        raise refusal(contents)
    return found


def read_contents(contents: Contents, wanted: Format | None = None) -> Tree:
    stored = contents.source.size
    if codec := compression.codec_of(contents):
        # The directory of a zip archive is at its end, so its start cannot be judged.
        expanded = compression.expand(contents.source, codec, lambda start: start.is_zip or _detect(start))
        contents = Contents(expanded, contents.reading)
    found = _detect(contents)
    if wanted and wanted.name != found.name:
        if not wanted.sniff(contents):
            raise InteropValueError(
                f"format={wanted.name!r} was given, but the data is {found.name}.", "Leave format out."
            )
        found = wanted
    tree = found.read(contents)
    if not found.bounds_itself:
        # Strides of 0 and overlapping views let a small file stand for tensors of any size.
        require_proportion(sum(record.nbytes for record in records_in(tree)), stored)
    return tree
