"""Records that are cast as they are fetched."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from interop._base.aliases import Tree
from interop._base.dtypes import kind_of
from interop._convert import cast
from interop._core import Buffer
from interop._storage.records.capture import canonical_entries, stacked
from interop._storage.records.rebuilding import map_records
from interop._storage.records.tensors import DenseRecord, Record, SparseRecord

Cast = Callable[[Buffer, str], Buffer]


def cast_dense(record: DenseRecord, dtype: str, by: Cast) -> DenseRecord:
    made = replace(record, dtype=dtype, fetch=lambda: by(record.fetch(), dtype))
    if fetch_box := record.fetch_box:
        made.fetch_box = lambda box: by(fetch_box(box), dtype)
    return made


def _without_repeats(record: SparseRecord) -> SparseRecord:
    """They are summed before a cast, which would otherwise round or wrap each by itself."""
    if not record.is_plain:
        return record
    axes, values = canonical_entries(record)
    if values.shape == record.values.shape:
        return record
    return replace(record, values=values, indices=stacked(axes), pointers=None)


def _cast_record(dtype: str, record: Record, *, any_kind: bool = False) -> Record:
    if record.dtype == dtype or not (any_kind or kind_of(record.dtype) == kind_of(dtype)):
        return record
    if isinstance(record, DenseRecord):
        return cast_dense(record, dtype, cast)
    record = _without_repeats(record) if isinstance(record, SparseRecord) else record
    return replace(record, values=cast_dense(record.values, dtype, cast))


def cast_tree(tree: Tree, dtype: str) -> Tree:
    """As `to` casts: a lone tensor whatever it holds, and in a container the tensors of the dtype's kind."""
    if isinstance(tree, Record):
        return _cast_record(dtype, tree, any_kind=True)
    return map_records(tree, partial(_cast_record, dtype))
