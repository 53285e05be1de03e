"""NumPy's .npz, and SciPy's sparse .npz."""

import base64
import zlib

import numpy as np

from interop._base.aliases import Tree
from interop._base.errors import InteropError
from interop._storage.failures import shown
from interop._storage.formats import annex
from interop._storage.formats.npy import HEADER_BYTES, read_array, unpickled
from interop._storage.io.archives import Archive
from interop._storage.io.contents import Contents
from interop._storage.limits import STRUCTURE_ALLOWANCE
from interop._storage.records.matrices import INDEX_ARRAYS, read_matrix

ANNEX_MARK = b"interop:"  # of the archive's comment, which goes on as Base64 of a zlib stream


def _read_member(archive: Archive, name: str, notes: list[str]) -> Tree:
    try:
        return read_array(
            archive.head(name, HEADER_BYTES),
            archive.size(name),
            lambda at: archive.take(name, at),
            lambda at: unpickled(archive.structure(name), at, notes)[0],
        )
    except InteropError as error:
        error.context = f"In {shown(name)}:"
        raise


def read(contents: Contents) -> Tree:
    archive = contents.archive
    assert archive is not None
    tree, comment = _read_members(archive, contents.reading.notes), archive.zip.comment
    if not comment.startswith(ANNEX_MARK):
        return tree
    text = zlib.decompressobj().decompress(base64.b64decode(comment[len(ANNEX_MARK) :]), STRUCTURE_ALLOWANCE)
    return annex.with_annex(tree, text, contents.reading)


def _read_members(archive: Archive, notes: list[str]) -> Tree:
    arrays = {name.removesuffix(".npy"): _read_member(archive, name, notes) for name in archive.members}
    mark = arrays.get("format")
    if isinstance(mark, np.ndarray) and mark.shape == () and mark.dtype.kind in "SU":
        layout = mark.item().decode("latin-1") if mark.dtype.kind == "S" else mark.item()
        parts = set(arrays) - {"format", "shape", "data", "_is_array"}
        known = [INDEX_ARRAYS.get(layout), {"coords"} if layout == "coo" else None]
        if {"shape", "data"} <= set(arrays) and parts in known:
            return read_matrix(layout, {name: part for name, part in arrays.items() if name != "format"})
    return arrays
