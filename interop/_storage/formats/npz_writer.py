"""Writes what `numpy.load` reads without pickles, or for one sparse matrix `scipy.sparse.load_npz`."""

import base64
import functools
import io
import zlib
from typing import Any

import numpy as np
from numpy.lib import format as npy

from interop._base.aliases import Array, Tree
from interop._base.dtypes import STANDARD_DTYPES
from interop._base.errors import InteropError, InteropTypeError, InteropValueError, type_name
from interop._storage.failures import OWN_FORMAT, shown
from interop._storage.formats import annex
from interop._storage.formats.npz import ANNEX_MARK
from interop._storage.io.zip_writer import Member, write_zip
from interop._storage.limits import STRUCTURE_ALLOWANCE
from interop._storage.records.capture import canonical_entries
from interop._storage.records.rebuilding import untied
from interop._storage.records.tagged import without_attributes
from interop._storage.records.tensors import DenseRecord, Record, SparseRecord, Write

_LONGEST = 2**16 - 1  # of a name, and of the archive's comment


def _refusal(what: str, remedy: str) -> InteropError:
    return InteropTypeError(f"An .npz file cannot hold {what}.", f"{remedy} {OWN_FORMAT}")


@functools.lru_cache(256)
def _header(dtype: str, shape: tuple[int, ...]) -> bytes:
    output = io.BytesIO()
    npy.write_array_header_1_0(output, {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape})
    return output.getvalue()


def _of_array(array: Array) -> Member:
    return _header(array.dtype.str, array.shape) + array.tobytes(), None


def _member(item: Any) -> Member:
    if isinstance(item, Record) and not isinstance(item, DenseRecord):
        raise _refusal(f"a sparse or ragged tensor ({item.layout}) beside others", "Make it dense.")
    if isinstance(item, dict | list | tuple):
        raise _refusal("nested containers", "Flatten them into one dict of tensors.")
    if not isinstance(item, DenseRecord | int | float | complex | np.generic):
        raise _refusal(f"a {type_name(item)}", "Put text in metadata=.")
    dtype = item.dtype if isinstance(item, DenseRecord) else np.array(item).dtype.name
    if dtype not in STANDARD_DTYPES:
        what = "an integer of more than 64 bits" if dtype == "object" else f"the dtype {dtype}"
        raise _refusal(what, "Cast it to one of NumPy's own dtypes.")
    return (_header(dtype, item.shape), item) if isinstance(item, DenseRecord) else _of_array(np.array(item))


def _require_name(name: Any, items: dict[Any, Any]) -> None:
    # zipfile cuts a name at a NUL and turns Windows's backslashes, and NumPy makes the suffix optional.
    if not (type(name) is str and name.isprintable() and len(name.encode()) + 4 <= _LONGEST) or "\\" in name:
        raise _refusal(f"the key {shown(name)}", "Use printable text with no backslash.")
    if f"{name}.npy" in items:
        raise _refusal(f"both {shown(name)} and {shown(name + '.npy')}", "Rename one.")


def _named_members(items: Any) -> dict[str, Member]:
    if not isinstance(items, dict):
        what = "tensor" if isinstance(items, Record) else type_name(items)
        raise _refusal(f"a {what} without a name", "Put the tensors in a dict.")
    members = {}
    for name, item in items.items():
        _require_name(name, items)
        try:
            members[name] = _member(item)
        except InteropError as error:
            error.path = f"[{name!r}]"
            raise
    return members


def _matrix_members(record: SparseRecord) -> dict[str, Member]:
    if len(record.shape) != 2 or record.dtype not in STANDARD_DTYPES - {"float16"}:
        raise _refusal(f"a sparse {record.dtype} tensor of shape {record.shape}", "Make it dense.")
    (rows, columns), values = canonical_entries(record)
    arrays = {"format": np.array(b"coo"), "row": rows, "col": columns}
    if record.layout == "csr":
        starts = rows.searchsorted(np.arange(record.shape[0] + 1))
        arrays = {"format": np.array(b"csr"), "indptr": starts, "indices": columns}
    arrays |= {"shape": np.array(record.shape), "_is_array": np.array(True)}
    return {name: _of_array(array) for name, array in arrays.items()} | {"data": _member(values)}


def _ties(items: Any) -> dict[str, str]:
    """NumPy has no ties, so each name gets the values, and the annex says which earlier one it repeats."""
    first: dict[Record, str] = {}
    named = items.items() if isinstance(items, dict) else ()
    tensors = [(name, x) for name, x in named if isinstance(x, Record)]
    return {name: first[x] for name, x in tensors if first.setdefault(x, name) != name}


def write(tree: Tree, write: Write, metadata: dict[str, str]) -> None:
    items = without_attributes(tree := untied(tree))
    members = _matrix_members(items) if isinstance(items, SparseRecord) else _named_members(items)
    # numpy.load would list a member as one more array, so the annex is the archive's comment.
    text = annex.to_annex(annex.tags_of(tree), metadata, _ties(items))
    comment = text and ANNEX_MARK + base64.b64encode(zlib.compress(text))
    if len(comment) > _LONGEST or len(text) > STRUCTURE_ALLOWANCE:
        raise InteropValueError(
            f"The metadata and attributes take {len(text):,} bytes, "
            "which an .npz file's comment cannot hold.",
            f"Shorten them. {OWN_FORMAT}",
        )
    write_zip({f"{name}.npy": member for name, member in members.items()}, write, comment)
