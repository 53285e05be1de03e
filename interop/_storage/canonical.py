"""A sparse record as sorted scalar entries, for formats whose other readers check nothing."""

from interop._sparse.order import canonicalize
from interop._sparse.read import read_entries
from interop._storage.capture import capture_part
from interop._storage.records import Array, DenseRecord, SparseRecord


def canonical_entries(record: SparseRecord) -> tuple[list[Array], DenseRecord]:
    """An index vector for each axis, and the values."""
    entries = read_entries(record.fetch())
    if not entries.canonical:
        entries = canonicalize(entries, "vectors", "int64")
    return entries.coordinates(), capture_part(entries.values)
