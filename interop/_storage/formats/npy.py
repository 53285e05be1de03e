"""NumPy's .npy, and several of those in a row, which is how Equinox saves a model."""

import ast
import io
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib import format as npy

from interop._base.aliases import Array, Tree
from interop._base.errors import InteropTypeError, summary
from interop._base.opaque import Opaque
from interop._base.quiet import without_warnings
from interop._storage.failures import corrupt
from interop._storage.formats.torch import IN_BARE_PICKLES
from interop._storage.io.contents import Contents
from interop._storage.io.random_access import Section, Source
from interop._storage.limits import read_extents
from interop._storage.pickle.unpickler import Unpickler
from interop._storage.records.tensors import DenseRecord, array_record, relabelled

_MAX_HEADER = 10_000  # NumPy's own limit
HEADER_BYTES = _MAX_HEADER + 12
_HEADER_READERS = {1: npy.read_array_header_1_0, 2: npy.read_array_header_2_0, 3: npy.read_array_header_2_0}


def _read_header(head: bytes) -> tuple[int, np.dtype[Any], tuple[int, ...], bool]:
    """Where the data starts, its dtype and shape, and whether it lies by column."""
    stream = io.BytesIO(head)
    try:
        major, _ = npy.read_magic(stream)
        read_header = _HEADER_READERS[major]
        with without_warnings():  # NumPy's, about a header from Python 2
            shape, by_column, dtype = read_header(stream, _MAX_HEADER)
    except Exception as error:
        raise corrupt(f"its .npy header is invalid ({summary(error)})") from error
    start = stream.tell()
    if major == 3 and dtype.names:  # NumPy's public reader took the header's UTF-8 for Latin-1
        dtype = npy.descr_to_dtype(ast.literal_eval(head[12:start].decode())["descr"])
    return start, dtype, read_extents(shape, "a shape"), by_column


def read_array(
    head: bytes, size: int, take_from: Callable[[int], Array], read_pickle: Callable[[int], Tree]
) -> Tree:
    """`take_from` gives the bytes from an offset on, and `read_pickle` reads them as a pickle."""
    start, dtype, shape, by_column = _read_header(head)
    if dtype.hasobject:
        return read_pickle(start)
    size, take = size - start, partial(take_from, start)
    if dtype.name.startswith("void") and dtype.names is None:  # as .npy records bfloat16 and float8
        raw = array_record(np.dtype(np.uint8), (math.prod(shape) * dtype.itemsize,), False, size, take)
        return Opaque("numpy.ndarray", (shape, dtype.name, "F" if by_column else "C"), raw)
    return array_record(dtype, shape, by_column, size, take)


def unpickled(source: Source, start: int, notes: list[str]) -> tuple[Tree, int]:
    """The tree, and where its pickle ends."""
    unpickler = Unpickler(Section(source, start, source.size - start), IN_BARE_PICKLES, notes)
    return unpickler.finish(unpickler.load()), start + unpickler.reader.tell()


def _next_array(contents: Contents, offset: int) -> tuple[Tree, int]:
    source, head = contents.source, contents.source.peek(offset, HEADER_BYTES)
    start, dtype, shape, by_column = _read_header(head)
    if dtype.hasobject:
        return unpickled(source, offset + start, contents.reading.notes)
    end = offset + start + math.prod(shape) * dtype.itemsize
    if source.peek(end, len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
        end = source.size  # so that too few bytes, or too many, are reported
    size = end - offset - start
    take = partial(source.take, offset + start, size)
    if dtype == np.dtype("V2") and contents.name.endswith(".eqx"):  # which jax.numpy.load takes for bfloat16
        bits = array_record(np.dtype(np.uint16), shape, by_column, size, take)
        assert isinstance(bits, DenseRecord)
        return relabelled(bits, "bfloat16"), end
    return read_array(head, end - offset, lambda _: take(), lambda _: None), end


def read(contents: Contents) -> Tree:
    arrays, offset = [], 0
    while offset < contents.source.size:
        array, offset = _next_array(contents, offset)
        arrays.append(array)
    if len(arrays) > 1 or contents.name.endswith(".eqx"):
        return arrays
    if isinstance(array, Opaque) and isinstance(array.state, DenseRecord):
        raise InteropTypeError(
            "It holds an array of raw bytes, which is how .npy records bfloat16 and float8: the real dtype "
            "is lost.",
            "Read it with numpy.load, .view() it as that dtype, and use interop.save.",
        )
    return array
