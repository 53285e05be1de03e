"""save, load, dumps and loads."""

import io
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import IO, Any

import numpy as np

from interop._base import memory
from interop._base.aliases import Target, Tree
from interop._base.dtypes import read_dtype
from interop._base.errors import InteropTypeError, InteropValueError, UnconvertedWarning, type_name, warn
from interop._core import shielded
from interop._storage.failures import explained, shown
from interop._storage.formats.catalog import (
    WRITERS,
    format_to_write,
    read_contents,
    read_given,
    require_readable,
)
from interop._storage.formats.compression import Compressor
from interop._storage.io.contents import Contents
from interop._storage.io.destinations import open_destination
from interop._storage.io.random_access import MemorySource, require_binary_file
from interop._storage.io.reading import Reading
from interop._storage.io.urls import name_of
from interop._storage.native.safetensors import OWN_KEY
from interop._storage.records.capture import capture
from interop._storage.records.casting import cast_tree
from interop._storage.records.keys import Selection
from interop._storage.records.like import Filling
from interop._storage.records.omissions import omissions
from interop._storage.records.paths import records_in
from interop._storage.records.restore import Restorer

File = str | bytes | os.PathLike[str] | os.PathLike[bytes] | IO[bytes] | io.IOBase
Metadata = Mapping[str, str] | None
Keys = str | Iterable[str] | None


def label(file: Any) -> str:
    name = name_of(file)
    return "the file object" if name is None else repr(name)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and value.encode(errors="replace").decode() == value


def checked_metadata(given: Any) -> dict[str, str]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InteropTypeError(f"metadata is a {type_name(given)}.", "Pass a dict from strings to strings.")
    for key, text in given.items():
        if not (_is_text(key) and _is_text(text)):
            raise InteropTypeError(
                f"metadata holds only valid text, and has {shown(text)} under {shown(key)}.",
                "Pass it through str or json.dumps, or store it in the tree.",
            )
    if OWN_KEY in given:
        raise InteropValueError(f"The key {OWN_KEY!r} of metadata describes the tree.", "Use another key.")
    return {str.__str__(key): str.__str__(text) for key, text in given.items()}


@shielded
def save(path: File, tree: Tree, *, format: str | None = None, metadata: Metadata = None) -> None:
    """Writes a tree of tensors and plain values to a file.

    A file on disk is replaced atomically, and is on the disk when the call returns. Whatever would not come
    back equal is refused.

    Args:
        path: A path, a URL, or a binary file object that is open for writing.
        tree: A tensor, or containers of tensors and plain values. The tensors may be of several frameworks.
        format: The format to write, which is `"safetensors"`, `"torch"`, `"npz"`, `"paddle"`, `"libtorch"`,
            `"ot"` or `"protobuf"`. By default a known suffix chooses, such as `.pt`. Any other name gets
            safetensors, with a description of the tree in its metadata.
        metadata: Strings by name, which `read_metadata` gives back.

    Raises:
        TypeError: The format cannot hold one of the leaves or its dtype.
        ValueError: The format is unknown, or the tree holds itself or is past a limit.
        OSError: The system refused the write. Like the others, it is also an `InteropError`.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save(f"{folder}/run.safetensors", {"w": np.ones(2), "epoch": 7})
        ...     load(f"{folder}/run.safetensors")
        {'w': array([1., 1.]), 'epoch': 7}
    """
    require_binary_file(path, "write", "dumps")
    with explained(f"save {label(path)}", reading=False):
        writer, strings = WRITERS[format_to_write(format, name_of(path))], checked_metadata(metadata)
        records = capture(tree)
        with open_destination(path) as write:
            writer(records, write, strings)


class _Loader:
    """Checks its arguments when it is made, so that a mistake costs no reading."""

    def __init__(
        self, to: Target, device: Any, mmap: bool, keys: Keys, like: Tree, dtype: Any, format: str | None
    ) -> None:
        require_readable(format)
        self.format, self.dtype = format, None if dtype is None else read_dtype(dtype)
        self.restorer, self.to, self.like = Restorer(to, device), to, like
        self.selection = None if keys is None else Selection(keys)
        self.mapped, self.fills_memory = mmap, not mmap and device is None

    def run(self, action: str, read: Callable[[Reading], Tree]) -> Tree:
        reading = Reading(mapped=self.mapped, selection=self.selection, format=self.format)
        with explained(action, reading=True), reading.stack:
            tree = read(reading)
            if self.selection:
                tree = self.selection.apply(tree)
            if self.dtype:
                tree = cast_tree(tree, self.dtype)
            filling = None if self.like is None else Filling(self.like, tree, self.restorer, self.to)
            if self.fills_memory:
                sizes = filling.tensors.sizes if filling else {}
                size = sum(sizes.get(record, record.nbytes) for record in records_in(tree))
                memory.require(size, "Reading it whole, without mmap=True,")
            notes = reading.notes + (filling.notes if filling else [])
            message = omissions(filling.taken_whole if filling else tree, notes)
            loaded = filling.make() if filling else self.restorer.restore(tree)
        if message:
            warn(message, UnconvertedWarning)
        return loaded


@shielded
def load(
    path: File,
    *,
    to: Target = None,
    device: Any = None,
    mmap: bool = False,
    keys: Keys = None,
    like: Tree = None,
    dtype: Any = None,
    format: str | None = None,
) -> Tree:
    """Reads a checkpoint of any supported format, which it recognises by the content.

    No code in the file is run. One `UnconvertedWarning` names whatever was not read or not rebuilt.

    Args:
        path: The path or URL of a file or a folder, or a binary file object that is open for reading.
        to: The framework of the tensors. By default it is the one that wrote each tensor, or NumPy if that
            one is unknown or not installed.
        device: The device to put the tensors on, such as `"cuda:0"`.
        mmap: Whether the tensors share the pages of a file on disk. Writes to them never reach the file.
        keys: One or more `fnmatch` patterns on dotted paths. Only what they match is read, and the nesting
            is kept.
        like: A tree to fill, which is left unchanged. The result has its containers, and each tensor has the
            framework, device and sharding of the leaf in its place.
        dtype: The dtype to cast to, as each tensor is read. As in `to`, it applies in a container to the
            tensors of its own kind.
        format: The name of the format that the data must have, such as `"torch"`. Any other is refused.

    Returns:
        The stored tree. An object that cannot be rebuilt without running code is an `Opaque` in it.

    Raises:
        ValueError: The data is corrupt, past a limit or in a format that is not read, a pattern in `keys`
            matches nothing, or the tree does not fit `like`.
        TypeError: An argument is of the wrong kind, or the framework cannot hold a stored tensor.
        ImportError: The format or the URL needs a package that is not installed.
        MemoryError: The tensors would not fit in the free memory.
        OSError: The system refused the read. Like the others, it is also an `InteropError`.

    Example:
        >>> import io
        >>> file = io.BytesIO(dumps({"model": {"w": np.ones(2), "b": np.zeros(1)}, "epoch": 7}))
        >>> load(file, keys="model.w")
        {'model': {'w': array([1., 1.])}}
    """
    require_binary_file(path, "read", "loads")
    if not isinstance(mmap, bool | np.bool_):
        raise InteropTypeError(f"mmap={mmap!r} is not understood.", "Use True or False.")
    loader = _Loader(to, device, mmap, keys, like, dtype, format)
    return loader.run(f"load {label(path)}", partial(read_given, path))


@shielded
def read_metadata(path: File) -> dict[str, str]:
    """Reads the strings that were saved with a checkpoint, without loading its tensors.

    Args:
        path: A checkpoint, as `load` takes it.

    Returns:
        What `save` was given as `metadata`, or the metadata of another tool's safetensors. It is empty if
        the checkpoint has none.

    Raises:
        ValueError: The data is corrupt, past a limit or in a format that is not read.
        OSError: The system refused the read. Like the others, it is also an `InteropError`.

    Example:
        >>> import io
        >>> read_metadata(io.BytesIO(dumps({"w": np.ones(2)}, metadata={"licence": "MIT"})))
        {'licence': 'MIT'}
    """
    require_binary_file(path, "read", "loads")
    reading = Reading()
    with explained(f"read the metadata of {label(path)}", reading=True), reading.stack:
        read_given(path, reading)
    return reading.metadata


@shielded
def dumps(
    tree: Tree, *, format: str | None = None, compress: str | None = None, metadata: Metadata = None
) -> bytes:
    """Gives the bytes that `save` would write.

    Args:
        tree: A tensor, or containers of tensors and plain values.
        format: The format to write, as in `save`.
        compress: The codec to compress the whole with, which is `"zlib"` or `"zstd"`.
        metadata: Strings by name, as in `save`.

    Returns:
        Bytes that `loads` reads, and that `load` reads from a file.

    Raises:
        TypeError: The format cannot hold one of the leaves or its dtype.
        ValueError: The format or the codec is unknown, or the tree holds itself or is past a limit.
        ImportError: The format or the codec needs a package that is not installed.

    Example:
        >>> loads(dumps({"w": np.arange(3), "epoch": 7}, compress="zlib"))
        {'w': array([0, 1, 2]), 'epoch': 7}
    """
    writer, strings, output = WRITERS[format_to_write(format)], checked_metadata(metadata), io.BytesIO()
    compressor = None if compress is None else Compressor(compress, output.write)
    with explained("serialise the tree", reading=False):
        writer(capture(tree), compressor.write if compressor else output.write, strings)
        if compressor:
            compressor.finish()
        return output.getvalue()


@shielded
def loads(
    data: bytes | bytearray | memoryview,
    *,
    to: Target = None,
    format: str | None = None,
    keys: Keys = None,
    like: Tree = None,
    dtype: Any = None,
) -> Tree:
    """Reads a checkpoint from bytes, as `load` does from a file.

    Args:
        data: The bytes of a file of any supported format. The result shares no memory with them.
        to: The framework of the tensors, as in `load`.
        format: The format that the data must have, as in `load`.
        keys: Patterns for the parts to read, as in `load`.
        like: A tree to fill, as in `load`.
        dtype: The dtype to cast to, as in `load`.

    Returns:
        The stored tree.

    Raises:
        ValueError: The data is corrupt, past a limit or in another format, a pattern in `keys` matches
            nothing, or the tree does not fit `like`.
        TypeError: `data` is not bytes, or the framework cannot hold a stored tensor.
        ImportError: The format needs a package that is not installed.

    Example:
        >>> import collections
        >>> State = collections.namedtuple("State", "w step")
        >>> loads(dumps(State(np.ones(2), 7)), like=State(np.zeros(2), 0))
        State(w=array([1., 1.]), step=7)
    """
    try:
        view = memoryview(data)
    except (TypeError, ValueError) as error:
        raise InteropTypeError(
            f"loads takes bytes, and this is a {type_name(data)}.", "For a path or a file, use interop.load."
        ) from error
    source = MemorySource(view if view.c_contiguous else view.tobytes())
    loader = _Loader(to, None, False, keys, like, dtype, format)
    return loader.run("load the bytes", lambda reading: read_contents(Contents(source, reading)))
