"""Puts entries in row-major order and sums duplicates."""

import numpy as np

from interop._base.aliases import Array
from interop._convert.exported import Dense
from interop._convert.sparse.parts import Parts, new_array, new_indices
from interop._core import SortedEntries

UNSORTED = "its entries are unsorted or repeated"


def in_order(parts: Parts, form: str = "vectors", index_dtype: str = "int64") -> Parts:
    """`parts` if they are canonical. Otherwise new COO, with its indices written once, in the given form."""
    if parts.canonical:
        return parts
    axes, values = parts.coordinates(), parts.value_array()
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    bits = [(extent - 1).bit_length() for extent in parts.shape]
    sort = _sort_packed if sum(bits) <= 64 else _sort_wide
    indices, firsts, slots, repeats = sort(axes, bits, values, form, index_dtype)
    _add_repeats(firsts, slots, repeats)
    return Parts(parts.shape, "coo", Dense.own(firsts), indices, form, moved=UNSORTED)


# The indices, each cell's first value, and the cells and values of later ones.
Sorted = tuple[list[Dense], Array, Array, Array]


def _sort_packed(axes: list[Array], bits: list[int], values: Array, form: str, index_dtype: str) -> Sorted:
    # Values of up to 8 bytes travel with their keys, which saves a random gather afterwards.
    payload = values if values.itemsize <= 8 else np.arange(len(values))
    records = SortedEntries(axes, bits, payload)
    indices, out = new_indices(form, len(axes), records.distinct, index_dtype)
    firsts = new_array((records.distinct,), payload.dtype.name)
    slots = np.empty(len(values) - records.distinct, np.int64)
    repeats = np.empty(len(slots), payload.dtype)
    records.unpack(out, firsts, slots, repeats)
    if payload is not values:
        firsts, repeats = _gather(values, firsts), values[repeats]
    return indices, firsts, slots, repeats


def _sort_wide(axes: list[Array], bits: list[int], values: Array, form: str, index_dtype: str) -> Sorted:
    """For shapes whose cells cannot be numbered in 64 bits."""
    order = np.lexsort(axes[::-1])
    first = np.zeros(len(order), bool)
    first[0] = True
    for axis in axes:
        ordered = axis[order]
        first[1:] |= ordered[1:] != ordered[:-1]
    kept = order[first]
    indices, out = new_indices(form, len(axes), len(kept), index_dtype)
    for written, axis in zip(out, axes, strict=True):
        written[:] = axis[kept]
    return indices, _gather(values, kept), np.cumsum(first)[~first] - 1, values[order[~first]]


def _gather(values: Array, positions: Array) -> Array:
    out = new_array(positions.shape, values.dtype.name)
    values.take(positions, out=out, mode="clip")  # the default mode buffers its output
    return out


def _add_repeats(firsts: Array, slots: Array, repeats: Array) -> None:
    with np.errstate(all="ignore"):
        if "float" not in firsts.dtype.name or firsts.itemsize >= 4:
            np.add.at(firsts, slots, repeats)
            return
        # A narrow float stops growing once its terms fall below its precision, so it is rounded only once.
        cells, positions = np.unique(slots, return_inverse=True)
        sums = firsts[cells].astype(np.float64)
        np.add.at(sums, positions, repeats.astype(np.float64))
        firsts[cells] = sums
