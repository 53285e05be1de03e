"""What features may do with a Buffer, beyond what an adapter may."""

from interop._base.aliases import Array
from interop._base.sharding import Box
from interop._core import Buffer


def as_own(memory: Buffer | Array) -> Buffer:
    """Says that the memory was made for one result, which any target can then take without a copy."""
    return (memory if isinstance(memory, Buffer) else Buffer.from_numpy(memory))._as_own()


def part_of(buffer: Buffer, where: int | slice | Box) -> Buffer:
    """A view of one row, of the rows from a start to a stop, or of a box."""
    if isinstance(where, slice):
        return buffer._rows(where.start, where.stop)
    return buffer._box(where) if isinstance(where, tuple) else buffer._row(where)


def copied(buffer: Buffer, into: Buffer | None = None) -> Buffer:
    """A copy in C order and the machine's byte order, in new memory or in `into`, which is contiguous."""
    if into is None:
        return buffer._copy()
    buffer._copy_into(into)
    return into


def as_written(buffer: Buffer) -> Buffer:
    """Memory with the very bytes that a copy would have: this one if it has them, or else a copy."""
    return buffer if buffer.nbytes and buffer._is_canonical() else buffer._copy()


def kept(buffer: Buffer) -> Buffer:
    """Host memory that can be held past a call: this one, or a copy if its source may free it."""
    return buffer._kept()
