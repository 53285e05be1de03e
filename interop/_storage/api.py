"""save, load, dumps and loads."""

import io
import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import IO, Any

import numpy as np

from interop._base import memory
from interop._base.aliases import Target, Tree
from interop._base.errors import InteropTypeError, UnconvertedWarning, type_name, warn
from interop._core import shielded
from interop._storage.failures import explained
from interop._storage.formats.catalog import format_named, read_contents, read_given, writer_for
from interop._storage.formats.compression import Compressor
from interop._storage.io.contents import Contents
from interop._storage.io.destinations import open_destination
from interop._storage.io.random_access import MemorySource, is_path, require_binary_file
from interop._storage.io.reading import Reading
from interop._storage.io.remote import without_secrets
from interop._storage.records.capture import capture
from interop._storage.records.keys import Selection
from interop._storage.records.like import Filling
from interop._storage.records.omissions import omissions
from interop._storage.records.paths import records_in
from interop._storage.records.restore import Restorer

File = str | bytes | os.PathLike[str] | os.PathLike[bytes] | IO[bytes] | io.IOBase
Keys = str | Iterable[str] | None


def label(file: Any) -> str:
    path: Any = file if is_path(file) else getattr(file, "name", None)
    return repr(without_secrets(os.fsdecode(path))) if is_path(path) else "the file object"


@shielded
def save(path: File, tree: Tree, *, format: str | None = None) -> None:
    """Writes tensors and plain values to a path, atomically, or to a URL or a binary file object.

    `format` is "safetensors" (the default, with a description of the tree), "libtorch", "ot" or "protobuf".
    """
    require_binary_file(path, "write", "dumps")
    writer = writer_for(format)
    with explained(f"save {label(path)}", reading=False):
        records = capture(tree)
        with open_destination(path) as write:
            writer(records, write)


class _Loader:
    """Checks its arguments when it is made, so that a mistake costs no reading."""

    def __init__(self, to: Target, device: Any, mmap: bool, keys: Keys, like: Tree) -> None:
        self.restorer, self.to, self.like = Restorer(to, device), to, like
        self.selection = None if keys is None else Selection(keys)
        self.mapped, self.fills_memory = mmap, not mmap and device is None

    def run(self, action: str, read: Callable[[Reading], Tree]) -> Tree:
        reading = Reading(mapped=self.mapped, selection=self.selection)
        with explained(action, reading=True), reading.stack:
            tree = read(reading)
            if self.selection:
                tree = self.selection.apply(tree)
            filling = None if self.like is None else Filling(self.like, tree, self.restorer, self.to)
            if self.fills_memory:
                sizes = filling.sizes if filling else {}
                size = sum(sizes.get(record, record.nbytes) for record in records_in(tree))
                memory.require(size, "Reading it whole, without mmap=True,")
            message = omissions(
                filling.taken_whole if filling else tree, reading.notes + (filling.notes if filling else [])
            )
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
) -> Tree:
    """Reads a file, folder or URL of any supported format, recognised by its content. No code in it is run.

    Args:
        to: The framework of the tensors. Without it, the one that wrote them if it is installed, else NumPy.
        mmap: Makes them share the file's pages. Writes to them never reach the file.
        keys: `fnmatch` patterns on dotted paths. Only what they match is read, and the nesting is kept.
        like: A tree to fill. The result has its containers, and each tensor its leaf's framework and place.
    """
    require_binary_file(path, "read", "loads")
    if not isinstance(mmap, bool | np.bool_):
        raise InteropTypeError(f"mmap={mmap!r} is not understood.", "Use True or False.")
    return _Loader(to, device, mmap, keys, like).run(f"load {label(path)}", partial(read_given, path))


@shielded
def dumps(tree: Tree, *, format: str | None = None, compress: str | None = None) -> bytes:
    """The bytes that `save` would write, compressed if `compress` is "zlib" or "zstd".

    >>> loads(dumps({"w": np.arange(3), "epoch": 7}, compress="zlib"))
    {'w': array([0, 1, 2]), 'epoch': 7}
    """
    writer, output = writer_for(format), io.BytesIO()
    compressor = None if compress is None else Compressor(compress, output.write)
    with explained("serialise the tree", reading=False):
        writer(capture(tree), compressor.write if compressor else output.write)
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
) -> Tree:
    """Like `load`, from bytes, which the result does not share. `format` insists on one format."""
    try:
        view = memoryview(data)
    except (TypeError, ValueError) as error:
        raise InteropTypeError(
            f"loads takes bytes, and this is a {type_name(data)}.", "For a path or a file, use interop.load."
        ) from error
    wanted = format_named(format)
    source = MemorySource(view if view.c_contiguous else view.tobytes())
    loader = _Loader(to, None, False, keys, like)
    return loader.run("load the bytes", lambda reading: read_contents(Contents(source, reading), wanted))
