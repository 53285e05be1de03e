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
    npz_writer,
    orbax,
    paddle_inference,
    paddle_writer,
    protobuf,
    safetensors_conventions,
    series,
    shard_index,
    tensorflow,
    torch,
    torch_writer,
)
from interop._storage.formats.unread_files import note_unread
from interop._storage.io.contents import Contents, Folder
from interop._storage.io.places import Place
from interop._storage.io.random_access import Source, is_path, open_source
from interop._storage.io.reading import Reading
from interop._storage.io.urls import place_of
from interop._storage.limits import require_proportion
from interop._storage.native import safetensors
from interop._storage.records.paths import records_in
from interop._storage.records.tensors import Write

Writer = Callable[[Tree, Write, dict[str, str]], None]  # takes records, where they go, and metadata


class Format(NamedTuple):
    names: tuple[str, ...]  # by which `format=` may ask for it, with its own first
    kind: str  # of the content that it reads, as `detect.kind_of` tells it
    read: Callable[[Contents], Tree]  # a tree of records
    bounds_itself: bool = False  # its reader limits the tensors' size, since the file's own says nothing


# The first of a kind reads it, unless another is asked for by name.
FORMATS = (
    Format(("safetensors", "paddle"), "safetensors", safetensors_conventions.read, True),
    Format(("torch",), "torch archive", torch.read_archive),
    Format(("torch",), "torch stream", torch.read_stream),
    Format(("libtorch",), "torch archive", libtorch.read),
    Format(("ot",), "torch archive", libtorch.read_ot),
    Format(("npz",), "npz", npz.read),
    Format(("npy",), "npy", npy.read),
    Format(("keras",), "keras", hdf5.read_keras_archive),
    Format(("hdf5", "keras"), "hdf5", hdf5.read),
    Format(("distributed", "torch"), "distributed", distributed.read_index, True),
    Format(("pickle", "paddle"), "pickle", bare_pickle.read),
    Format(("paddle",), "paddle tensors", paddle_inference.read),
    Format(("protobuf",), "protobuf", protobuf.read),
    Format(("protobuf",), "document", docarray.read_document),
    Format(("protobuf",), "document array", docarray.read_array),
    Format(("protobuf",), "document stream", docarray.read_stream),
    Format((), "json", shard_index.read, True),  # its shards have the format
    Format(("msgpack",), "msgpack", msgpack.read),
    Format(("tensorflow",), "tensorflow", tensorflow.read_index, True),
)
# With no names, the format is that of the file which the folder leads to.
_FOLDERS: dict[str, tuple[tuple[str, ...], Callable[[Folder], Tree]]] = {
    "distributed": (("distributed", "torch"), distributed.read),
    "saved model": (("tensorflow",), tensorflow.read_saved_model),
    "keras": ((), hdf5.read_keras_folder),
    "model": ((), model_folder.read),
    "orbax": (("orbax",), orbax.read),
    "series": (("orbax", "msgpack"), series.read_latest),
    "tensorflow": (("tensorflow",), tensorflow.read_latest),
}
READ = (*dict.fromkeys(name for row in FORMATS for name in row.names), "orbax")

WRITERS: dict[str, Writer] = {
    "safetensors": safetensors.write,
    "torch": torch_writer.write,
    "npz": npz_writer.write,
    "paddle": paddle_writer.write,
    "libtorch": libtorch.write,
    "ot": libtorch.write_ot,
    "protobuf": protobuf.write,
}
_ENDINGS = {
    "torch": (".pt", ".pth", ".pth.tar", "pytorch_model.bin", "adapter_model.bin"),
    "npz": (".npz",),
    "paddle": (".pdparams", ".pdopt"),
    "ot": (".ot",),
    "protobuf": (".pb",),
}
# Whoever opens a file with such a name expects another tool's format.
_UNWRITTEN_ENDINGS = (".npy", ".h5", ".hdf5", ".keras", ".msgpack", ".pdiparams", ".onnx", ".gguf", ".pt2")


def _require_among(name: Any, known: Any, remedy: str) -> None:
    if name is not None and not (isinstance(name, str) and name in known):
        raise InteropValueError(f"format={name!r} is not one of {', '.join(map(repr, known))}.", remedy)


def require_readable(name: Any) -> None:
    _require_among(name, READ, "Leave it out to recognise the format by the content.")


def format_to_write(name: Any, file_name: str | None = None) -> str:
    """The one that is named, or else the one that the file's name stands for, or else our own."""
    _require_among(name, WRITERS, "Leave it out to write interop's own format.")
    ending = (file_name or "").lower()
    if name is None and ending.endswith(_UNWRITTEN_ENDINGS):
        raise InteropValueError(
            f"A name that ends in .{ending.rpartition('.')[2]} stands for a format that interop does not "
            "write.",
            "Name it .safetensors, or pass format= (--format in a command) with one of "
            f"{', '.join(WRITERS)}.",
        )
    return name or next((found for found, ends in _ENDINGS.items() if ending.endswith(ends)), "safetensors")


def _require_format(names: tuple[str, ...], reading: Reading) -> None:
    if names and reading.format not in (None, *names):
        raise InteropValueError(
            f"format={reading.format!r} was given, but the data is {names[0]}.", "Leave format out."
        )


def read_given(given: Any, reading: Reading) -> Tree:
    """The tree of records of a path, a URL or a file object."""
    place = place_of(given)
    if place is None or not is_path(given):
        return _read_source(open_source(given, reading.stack, mapped=reading.mapped), place, reading)
    if place.is_folder():
        names, read = _FOLDERS[detect.kind_of_folder(place)]
        _require_format(names, reading)
        tree = read(Folder(place, reading, partial(_read_file, reading=reading)))
        note_unread(place, reading)
        return tree
    try:
        source = place.open(reading)
    except FileNotFoundError:
        folder = place.parent  # TensorFlow and Paddle name a checkpoint by a prefix
        if folder.has(place.name + tensorflow.INDEX):
            _require_format(("tensorflow",), reading)
            return tensorflow.read_prefix(folder, place.name, reading)
        if folder.has(place.name + paddle_inference.SUFFIX):
            return _read_file(folder.inside(place.name + paddle_inference.SUFFIX), reading)
        raise
    return _read_source(source, place, reading)


def _read_file(place: Place, reading: Reading) -> Tree:
    reading.accounted.add(place.identity())
    return _read_source(place.open(reading), place, reading)


def _read_source(source: Source, place: Place | None, reading: Reading) -> Tree:
    def read_shard(shard: Place) -> Tree:
        return read_contents(Contents(shard.open(reading), reading, shard))

    contents = Contents(source, reading, place, read_shard)
    reading.notes += detect.notes_on_name(contents)
    try:
        with translated(reading=True):
            return read_contents(contents)
    except InteropError as error:
        if (advice := detect.advice_for_piece(place)) not in error.remedy:
            error.remedy = f"{error.remedy} {advice}".strip()
        raise


def read_contents(contents: Contents) -> Tree:
    stored, wanted = contents.source.size, contents.reading.format
    contents, kind = compression.unwrapped(contents)
    able = [row for row in FORMATS if row.kind == kind]
    found = next((row for row in able if wanted in row.names), able[0])
    _require_format(found.names, contents.reading)
    tree = found.read(contents)
    if not found.bounds_itself:
        # Strides of 0 and overlapping views let a small file stand for tensors of any size.
        require_proportion(sum(record.nbytes for record in records_in(tree)), stored)
    return tree
