"""Writes the pickles that `paddle.load` reads."""

import functools
import pickle
import struct
from typing import Any

import numpy as np

from interop._base.aliases import Tree
from interop._base.dtypes import STANDARD_DTYPES
from interop._storage.formats import annex
from interop._storage.formats.bare_pickle import ANNEX_MARK, NAME_TABLE, SPLIT_TABLE
from interop._storage.pickle.pickler import (
    Pickler,
    call_code,
    global_code,
    int_code,
    ints_code,
    text_code,
    tuple_code,
)
from interop._storage.records.paths import records_in
from interop._storage.records.rebuilding import untied
from interop._storage.records.tagged import without_attributes
from interop._storage.records.tensors import DenseRecord, Record, Write, write_values

_STORED_AS = {
    **{dtype: dtype for dtype in STANDARD_DTYPES - {"uint16", "uint32", "uint64"}},
    "bfloat16": "uint16",
}
_MAX_RANK = 9
# NumPy 2 still finds it under this name, which is the only one that NumPy 1 knows.
_EMPTY_ARRAY = call_code(
    "numpy.core.multiarray",
    "_reconstruct",
    global_code("numpy", "ndarray"),
    ints_code([0]),
    pickle.SHORT_BINBYTES + b"\1b",
)


@functools.lru_cache(256)
def _before_values(name: str, shape: tuple[int, ...], nbytes: int) -> bytes:
    order, code = np.dtype(name).str[0], np.dtype(name).str[1:]
    dtype = call_code("numpy", "dtype", text_code(code), pickle.NEWFALSE, pickle.NEWTRUE)
    dtype += tuple_code(int_code(3), text_code(order), pickle.NONE * 3, int_code(-1) * 2, int_code(0))
    state = int_code(1) + ints_code(shape) + dtype + pickle.BUILD + pickle.NEWFALSE
    return _EMPTY_ARRAY + pickle.MARK + state + pickle.BINBYTES8 + struct.pack("<Q", nbytes)


class _PaddlePickler(Pickler):
    what = "A Paddle file"

    def __init__(self, *, has_table: bool) -> None:
        super().__init__()
        self.has_table = has_table

    def add_attributes(self, attributes: dict[str, Any]) -> None:
        if records_in(attributes):
            raise self.refusal("a tensor as an attribute of a dict", "Make it an item.")
        super().add_attributes(attributes)

    def add_tensor(self, record: Record) -> None:
        if not isinstance(record, DenseRecord):
            raise self.refusal(f"a sparse or ragged tensor ({record.layout})", "Make it dense.")
        if record.dtype not in _STORED_AS:
            reason = ", which Paddle would read as bfloat16" * (record.dtype == "uint16")
            raise self.refusal(f"the dtype {record.dtype}{reason}", "Cast it.")
        if len(record.shape) > _MAX_RANK:
            raise self.refusal(f"a tensor of more than {_MAX_RANK} dimensions", "Reshape it.")
        start = _before_values(_STORED_AS[record.dtype], record.shape, record.nbytes)
        array = [start, record, pickle.TUPLE + pickle.BUILD]
        if not self.has_table:  # then Paddle knows a tensor by the call tuple((name, array))
            name = global_code("builtins", "tuple") + text_code(f"stored_tensor_{len(self.memo)}")
            array = [name, *array, pickle.TUPLE2 + pickle.TUPLE1 + pickle.REDUCE]
        self.parts += array  # type: ignore[arg-type]


def _is_state_dict(tree: Any) -> bool:
    return type(tree) is dict and all(
        type(key) is str if isinstance(item, Record) else not records_in(item) for key, item in tree.items()
    )


def write(tree: Tree, write: Write, metadata: dict[str, str]) -> None:
    tree = untied(tree)
    pickler = _PaddlePickler(has_table=_is_state_dict(tree))
    for key in (NAME_TABLE, SPLIT_TABLE):
        if isinstance(tree, dict) and key in without_attributes(tree):
            raise pickler.refusal(f"the key {key!r}, which Paddle keeps for itself", "Rename it.")
    if text := annex.to_annex(annex.tags_of(tree, of_dicts=False), metadata):
        pickler.parts.append(text_code((ANNEX_MARK + text).decode()) + pickle.POP)
    if pickler.has_table:
        tree = tree | {NAME_TABLE: {key: key for key, item in tree.items() if isinstance(item, Record)}}
    pickler.add(tree)
    waiting = [pickle.PROTO + b"\4"]
    for part in pickler.parts:
        if isinstance(part, bytes):
            waiting.append(part)
        else:
            write(b"".join(waiting))
            write_values(part, write)
            waiting.clear()
    write(b"".join([*waiting, pickle.STOP]))
