"""The formats, with the reader for each kind of content and the writer for each name."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from interop._base.aliases import Tree
from interop._base.errors import InteropError, InteropValueError
from interop._storage.failures import translated
from interop._storage.formats import (
    bare_pickle,
    compression,
    detect,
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
    shard_index,
    tensorflow,
    torch,
)
from interop._storage.io.contents import Contents, Folder
from interop._storage.io.places import Place
from interop._storage.io.random_access import Source, is_path, open_source
from interop._storage.io.reading import Reading
from interop._storage.io.remote import place_of
from interop._storage.limits import require_proportion
from interop._storage.native import safetensors
from interop._storage.records.paths import records_in
from interop._storage.records.tensors import Write


class Format(NamedTuple):
    name: str
    kind: str  # of the content that it reads, as `detect.kind_of` tells it
    read: Callable[[Contents], Tree]  # a tree of records
    write: Callable[[Tree, Write], None] | None = None
    suffixes: tuple[str, ...] = ()
    bounds_itself: bool = False  # its reader limits the tensors' size, since the file's own says nothing


# The first of a kind reads it, unless another is asked for by name, as those that can be written may be.
FORMATS = (
    Format("safetensors", "safetensors", safetensors.read, safetensors.write, (".safetensors",), True),
    Format("torch", "torch archive", torch.read_archive, None, (".pt", ".pth")),
    Format("torch", "torch stream", torch.read_stream),
    Format("libtorch", "torch archive", libtorch.read, libtorch.write),
    Format("ot", "torch archive", libtorch.read_ot, libtorch.write_ot, (".ot",)),
    Format("npz", "npz", npz.read, None, (".npz",)),
    Format("npy", "npy", npy.read, None, (".npy",)),
    Format("keras", "keras", hdf5.read_keras_archive, None, (".keras",)),
    Format("hdf5", "hdf5", hdf5.read, None, (".h5", ".hdf5")),
    Format("distributed", "distributed", distributed.read_index, None, (".distcp",), True),
    Format("pickle", "pickle", bare_pickle.read, None, (".pdparams", ".pdopt")),
    Format("protobuf", "protobuf", protobuf.read, protobuf.write, (".pb",)),
    Format("protobuf", "document", docarray.read_document),
    Format("protobuf", "document array", docarray.read_array),
    Format("protobuf", "document stream", docarray.read_stream),
    Format("json", "json", shard_index.read, bounds_itself=True),
    Format("msgpack", "msgpack", msgpack.read, None, (".msgpack",)),
    Format("tensorflow", "tensorflow", tensorflow.read_index, bounds_itself=True),
)
_FOLDER_READERS: dict[str, Callable[[Folder], Tree]] = {
    "distributed": distributed.read,
    "saved model": tensorflow.read_saved_model,
    "keras": hdf5.read_keras_folder,
    "model": model_folder.read,
    "orbax": orbax.read,
    "tensorflow": tensorflow.read_latest,
}
WRITTEN = {row.name: row.write for row in FORMATS if row.write}


def require_format(name: Any) -> None:
    if name is not None and not (isinstance(name, str) and name in WRITTEN):
        raise InteropValueError(
            f"format={name!r} is not one of {', '.join(map(repr, WRITTEN))}.",
            "Leave it out to write interop's own format, or to recognise any that it reads.",
        )


def writer_for(name: Any) -> Callable[[Tree, Write], None]:
    require_format(name)
    return WRITTEN[name or "safetensors"]


def read_given(given: Any, reading: Reading) -> Tree:
    """The tree of records of a path, a URL or a file object."""
    place = place_of(given)
    if place is None or not is_path(given):
        return _read_source(open_source(given, reading.stack, mapped=reading.mapped), place, reading)
    if place.is_folder():
        read = _FOLDER_READERS[detect.kind_of_folder(place)]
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
    def read_shard(shard: Place) -> Tree:
        return read_contents(Contents(shard.open(reading), reading))

    contents = Contents(source, reading, place, read_shard)
    reading.notes += detect.notes_on_name(contents)
    try:
        with translated(reading=True):
            return read_contents(contents)
    except InteropError as error:
        if (advice := detect.advice_for_piece(place)) not in error.remedy:
            error.remedy = f"{error.remedy} {advice}".strip()
        raise


def read_contents(contents: Contents, wanted: str | None = None) -> Tree:
    stored = contents.source.size
    contents, kind = compression.unwrapped(contents)
    able = [row for row in FORMATS if row.kind == kind]
    found = next((row for row in able if wanted in (None, row.name)), None)
    if found is None:
        raise InteropValueError(
            f"format={wanted!r} was given, but the data is {able[0].name}.", "Leave format out."
        )
    tree = found.read(contents)
    if not found.bounds_itself:
        # Strides of 0 and overlapping views let a small file stand for tensors of any size.
        require_proportion(sum(record.nbytes for record in records_in(tree)), stored)
    return tree
