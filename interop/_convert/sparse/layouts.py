"""Which layouts and index dtypes a target can hold for a shape."""

import math
from functools import lru_cache
from typing import NamedTuple

from interop._base.errors import InteropTypeError, InteropValueError
from interop._convert.conversion import require_rank
from interop._convert.sparse.parts import INT32_MAX
from interop._core import LoadedBackend
from interop._protocol.capabilities import SparseCapabilities


class IndexForm(NamedTuple):
    """How the target takes indices: the arrangement, and the dtypes wide enough, the preferred one first."""

    form: str
    dtypes: tuple[str, ...]


def is_structured(layout: str | None, shape: tuple[int, ...]) -> bool:
    """Whether it has a structure that plain COO and CSR would spread out."""
    return layout in ("csc", "bsr") or (layout == "csr" and len(shape) > 2)


def sparse_capabilities(target: LoadedBackend) -> SparseCapabilities:
    capabilities = target.capabilities.sparse
    if capabilities is None:
        raise InteropTypeError(
            f"{target.name} has no sparse tensors.",
            'Pass layout="dense" to make it dense.',
            plain_remedy="Make it dense first.",
        )
    return capabilities


def _obstacle(shape: tuple[int, ...], layout: str, target: LoadedBackend) -> str | None:
    capabilities = sparse_capabilities(target)
    if not capabilities.csr_index_dtypes or layout not in ("csr", *capabilities.more_layouts):
        return f"{target.name} has no {layout.upper()} tensors"
    batches = capabilities.csr_batches if layout == "csr" else None
    if len(shape) < 2 or (len(shape) > 2 and not batches):
        return f"{target.name}'s {layout.upper()} results have two dimensions, and the shape is {shape}"
    if len(shape) > 3 and batches == "end_to_end":
        return f"{target.name}'s CSR tensors have at most one batch dimension, and the shape is {shape}"
    if capabilities.max_csr_extent is not None and max(shape) > capabilities.max_csr_extent:
        return (
            f"{target.name}'s CSR dimensions stop at {capabilities.max_csr_extent}, and the shape is {shape}"
        )
    return None


@lru_cache(256)
def default_layout(shape: tuple[int, ...], is_csr: bool, target: LoadedBackend) -> str:
    return "csr" if is_csr and not _obstacle(shape, "csr", target) else "coo"


def require_layout(shape: tuple[int, ...], layout: str, target: LoadedBackend) -> None:
    if layout != "coo" and (obstacle := _obstacle(shape, layout, target)):
        raise InteropValueError(f'layout="{layout}" cannot work: {obstacle}.', 'Use layout="coo".')


def index_form(shape: tuple[int, ...], count: int, layout: str, target: LoadedBackend) -> IndexForm:
    """Raises if the target cannot hold such a tensor."""
    switch = target.adapter.narrowing() if "int64" in target.capabilities.narrowed_dtypes else None
    return _index_form(shape, count if count > INT32_MAX else 0, layout, target, switch)


@lru_cache(256)
def _index_form(
    shape: tuple[int, ...], count: int, layout: str, target: LoadedBackend, switch: str | None
) -> IndexForm:
    """`switch` says how to turn int64 on, if it is off."""
    capabilities = sparse_capabilities(target)
    require_rank(len(shape), capabilities.max_rank, target)
    if len(shape) < capabilities.min_rank:
        raise InteropValueError(
            f"{target.name}'s sparse tensors have a rank of at least {capabilities.min_rank}.", "Reshape it."
        )
    require_layout(shape, layout, target)
    if (
        capabilities.max_elements is not None
        and math.prod(extent or 1 for extent in shape) > capabilities.max_elements
    ):
        raise InteropValueError(
            f"Shape {shape} has more elements than {target.name} can count, {capabilities.max_elements}.",
            "Convert a part of it, or choose another target.",
        )
    largest = max(*shape, count if layout != "coo" else 0)
    offered = capabilities.csr_index_dtypes if layout != "coo" else capabilities.index_dtypes
    dtypes = tuple(name for name in offered if (largest <= INT32_MAX if name == "int32" else not switch))
    if not dtypes:
        entries = f" with {count} entries" if count else ""
        raise InteropValueError(
            f"Shape {shape}{entries} needs 64-bit indices, which {target.name} lacks.",
            f"To convert it, {switch or 'choose another target'}.",
        )
    form = "vectors" if layout != "coo" else capabilities.index_form
    return IndexForm(form, dtypes if capabilities.keeps_index_dtype else dtypes[:1])
