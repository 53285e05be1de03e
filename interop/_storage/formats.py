"""Chooses a reader by content and a writer by name. Other tools' formats are imported when they are met."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

from interop._errors import InteropValueError
from interop._storage import compression, safetensors_files
from interop._storage.detect import detect, not_read
from interop._storage.errors import shown
from interop._storage.limits import require_proportion
from interop._storage.records import Write
from interop._storage.sources import Source, is_path, open_source
from interop._storage.trees import records_in

# The formats that can be named, and what `detect` calls each.
FORMATS = {"safetensors": "safetensors", "libtorch": "zip", "ot": "zip", "protobuf": "protobuf"}


def check_format(format: Any) -> None:
    if format is not None and not (isinstance(format, str) and format in FORMATS):
        raise InteropValueError(
            f"format={format!r} is not one of {', '.join(map(repr, FORMATS))}. Leave it out to write "
            "interop's own format, or to recognise any that it reads."
        )


def writer_for(format: Any) -> Callable[[Any, Write], None]:
    check_format(format)
    if format == "protobuf":
        from interop._storage import protobuf_messages

        return protobuf_messages.write
    if format in ("libtorch", "ot"):
        from interop._storage import libtorch_writer

        return libtorch_writer.write_ot if format == "ot" else libtorch_writer.write_libtorch
    return safetensors_files.write


def path_of(given: Any) -> str | None:
    """A path, or the one that a file object was opened by."""
    name = given if is_path(given) else getattr(given, "name", None)
    return os.fsdecode(name) if name is not None and is_path(name) else None


def read_file(given: Any, stack: contextlib.ExitStack, *, mapped: bool, is_shard: bool = False) -> Any:
    """A file's tree of records, which can be fetched until `stack` closes."""
    source = open_source(given, stack, mapped=mapped)
    if is_shard or detect(source) != "json":
        return read_source(source)
    from interop._storage.shards import read_index

    return read_index(
        source, path_of(given), lambda path: read_file(path, stack, mapped=mapped, is_shard=True)
    )


def read_source(source: Source, format: str | None = None) -> Any:
    stored, kind = source.size, detect(source)
    if kind in compression.CODECS:
        source = compression.expand(source, kind)
        kind = detect(source)
    if format is not None and kind != FORMATS[format]:
        raise _mismatch(format, kind)
    if kind == "safetensors":
        return safetensors_files.read(source)
    tree = _read_foreign(source, kind, format)
    # Strides of 0 and overlapping views let a small file stand for tensors of any size.
    require_proportion(sum(record.nbytes for record in records_in(tree)), stored)
    return tree


def _mismatch(format: str, kind: str) -> InteropValueError:
    return InteropValueError(f"format={format!r} was given, but the data is {kind}. Leave format out.")


def _read_foreign(source: Source, kind: str, format: str | None) -> Any:
    from interop._storage import numpy_files, paddle_files, protobuf_messages, shards, torch_files
    from interop._storage.archives import Archive

    if kind == "protobuf":
        return protobuf_messages.read(source)
    if kind == "npy":
        return numpy_files.read_npy(source)
    if kind == "pickle":
        return torch_files.read_stream(source) if torch_files.is_stream(source) else paddle_files.read(source)
    if kind == "json":
        shards.read_places(source)
        raise shards.needs_path()
    archive = Archive(source)
    if (root := torch_files.root_of(archive)) is not None:
        return torch_files.read_archive(archive, root, format)
    if numpy_files.is_npz(archive):
        if format is not None:
            raise _mismatch(format, "npz")
        return numpy_files.read_npz(archive)
    if "model.weights.h5" in archive.members:
        raise not_read("a Keras model")
    raise not_read(f"a zip archive of {shown(list(archive.members))}", "Unzip it, and load the file inside.")
