"""SciPy's `eliminate_zeros` and the like rewrite arrays in place, so a matrix shares all of them or none."""

from typing import Any

from interop._convert.sparse.parts import Parts
from interop._core import LoadedBackend, Request

UNSHARED_INDICES = "its indices cannot be shared, and values alone could be reordered under them"


def compacts_in_place(*backends: LoadedBackend) -> bool:
    for backend in backends:
        held = backend.capabilities.sparse
        if held and held.compacts_in_place:
            return True
    return False


def for_lent_parts(request: Request, *lenders: LoadedBackend) -> Request:
    """For rows of a sparse tensor, or its packed arrays, which are never all of the lender's own arrays."""
    return request.replace(copy=True) if compacts_in_place(request.target, *lenders) else request


def reason_to_share_nothing(parts: Parts, target: LoadedBackend) -> str | None:
    """For a source's own arrays, whose values could be shared, and whose indices have the target's form."""
    is_read_only = parts.values.buffer is not None and parts.values.buffer.readonly
    for part in parts.indices:
        if part.buffer is None or part.writer == "interop" or not target.can_share(part.buffer):
            return UNSHARED_INDICES
        is_read_only |= part.buffer.readonly
    if is_read_only and compacts_in_place(target):
        return "its memory is read-only, and the result's own methods write to it"
    if parts.layout == "coo":
        return None
    values: Any = parts.value_array()
    if parts.layout == "bsr":  # which drops only the blocks that are all zeros
        values = values.any((-2, -1))
    if not values.all():
        return "it stores zeros, and removing them on one side would leave the other with stale entries"
    return None
