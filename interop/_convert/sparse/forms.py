"""Which layouts and index dtypes a target can hold for a shape."""

import math

from interop._base.errors import InteropTypeError, InteropValueError
from interop._convert.narrowing import narrowing_of
from interop._convert.outcome import require_rank
from interop._convert.sparse.entries import INT32_MAX
from interop._convert.sparse.write import IndexForm
from interop._core import LoadedBackend
from interop._protocol.capabilities import SparseCapabilities


def compacts_in_place(*backends: LoadedBackend) -> bool:
    return any((sparse := backend.capabilities.sparse) and sparse.compacts_in_place for backend in backends)


def sparse_capabilities(target: LoadedBackend) -> SparseCapabilities:
    capabilities = target.capabilities.sparse
    if capabilities is None:
        raise InteropTypeError(
            f"{target.name} has no sparse tensors.",
            'Pass layout="dense" to make it dense.',
            plain_remedy="Make it dense first.",
        )
    return capabilities


def layout_obstacle(shape: tuple[int, ...], layout: str, target: LoadedBackend) -> str | None:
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


def require_layout(shape: tuple[int, ...], layout: str, target: LoadedBackend) -> None:
    if layout != "coo" and (obstacle := layout_obstacle(shape, layout, target)):
        raise InteropValueError(f'layout="{layout}" cannot work: {obstacle}.', 'Use layout="coo".')


def index_form(shape: tuple[int, ...], count: int, layout: str, target: LoadedBackend) -> IndexForm:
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
    narrowing = narrowing_of("int64", target)
    dtypes = tuple(name for name in offered if (largest <= INT32_MAX if name == "int32" else not narrowing))
    if not dtypes:
        raise InteropValueError(
            f"Shape {shape} with {count} entries needs 64-bit indices, which {target.name} lacks.",
            f"To convert it, {narrowing.switch if narrowing else 'choose another target'}.",
        )
    form = "vectors" if layout != "coo" else capabilities.index_form
    return IndexForm(form, dtypes if capabilities.keeps_index_dtype else dtypes[:1])
