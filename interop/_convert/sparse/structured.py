"""CSC, BSR and batched CSR results, which keep a structure that plain COO and CSR would spread out."""

import math
from dataclasses import replace

import numpy as np

from interop._base import memory
from interop._base.aliases import Array, Tensor
from interop._base.devices import is_host
from interop._base.errors import InteropValueError
from interop._convert.exports import host_array
from interop._convert.external import EXTERNAL
from interop._convert.outcome import Outcome, Step, choose_outcome, require_copy_allowed
from interop._convert.sources import describe_part
from interop._convert.sparse.entries import Entries, as_own
from interop._convert.sparse.forms import compacts_in_place, index_form, sparse_capabilities
from interop._convert.sparse.order import canonicalize
from interop._convert.sparse.read import check_compressed
from interop._convert.sparse.write import IndexForm, is_contiguous, plan_part, reason_to_share_nothing
from interop._core import Buffer, LoadedBackend, Request, allocate, check_csr
from interop._protocol.forms import Sparse


def is_structured(layout: str | None, shape: tuple[int, ...]) -> bool:
    return layout in ("csc", "bsr") or (layout == "csr" and len(shape) > 2)


def fitting(sparse: Sparse, layout: str, target: LoadedBackend) -> Sparse | None:
    """`sparse`, with its indices on the host, if it is canonical and has the structure that is wanted."""
    if sparse.pointers is None or sparse.assembled:
        return None
    if (sparse.transposed, sparse.block is not None) != (layout == "csc", layout == "bsr"):
        return None
    shape, pointers, minor = (
        tuple(map(int, sparse.shape)),
        host_array(sparse.pointers),
        host_array(sparse.indices),
    )
    if pointers.ndim != len(shape) - 1 or not all(
        part.dtype in (np.int32, np.int64) and part.flags.aligned for part in (pointers, minor)
    ):
        return None
    grid = check_compressed(sparse, shape, pointers, minor)
    counts = pointers[..., -1].astype(np.int64)
    if pointers.ndim > 1 and (sparse_capabilities(target).csr_batches == "end_to_end") != (minor.ndim == 1):
        return None
    if counts.sum() != minor.size:  # it is padded
        return None
    # All batches are checked as one tall matrix.
    starts = (np.cumsum(counts) - counts.ravel()).reshape(*counts.shape, 1)
    tall = np.append(pointers[..., :-1] + starts, minor.size) if pointers.ndim > 1 else pointers
    if not all(check_csr(tall, minor.reshape(-1), grid[not sparse.transposed])):
        return None
    return replace(sparse, shape=shape, indices=minor, pointers=pointers, padded=False)


def _pointers(majors: Array, height: int) -> Array:
    return np.concatenate([[0], np.cumsum(np.bincount(majors, minlength=height))])


def _sorted(
    shape: tuple[int, ...], values: Tensor, axes: list[Array], canonical: bool
) -> tuple[list[Array], Array]:
    entries = Entries(shape, values, axes, canonical or not len(axes[0]))
    entries = entries if entries.canonical else canonicalize(entries, "vectors", "int64")
    return entries.axes, host_array(entries.values)


def _by_column(entries: Entries) -> Sparse:
    (columns, rows), values = _sorted(entries.shape[::-1], entries.values, entries.coordinates()[::-1], False)
    return Sparse(entries.shape, values, rows, _pointers(columns, entries.shape[1]), transposed=True)


def _in_blocks(entries: Entries, block: tuple[int, int]) -> Sparse:
    (rows, columns), values = _sorted(entries.shape, entries.values, entries.coordinates(), entries.canonical)
    cells = np.stack([rows // block[0], columns // block[1]])
    (block_rows, block_columns), places = np.unique(cells, axis=1, return_inverse=True)
    blocks = allocate((len(block_rows), *block), values.dtype.name, zeroed=True).to_numpy()
    blocks[places.ravel(), rows % block[0], columns % block[1]] = values
    pointers = _pointers(block_rows, entries.shape[0] // block[0])
    return Sparse(entries.shape, blocks, block_columns, pointers, block=block)


def _in_batches(entries: Entries, target: LoadedBackend) -> Sparse:
    (*outer, rows, columns), values = _sorted(
        entries.shape, entries.values, entries.coordinates(), entries.canonical
    )
    *batch, height, width = entries.shape
    number = math.prod(batch)
    owners = np.ravel_multi_index(outer, batch) if len(rows) else np.zeros(0, np.int64)
    lengths = np.bincount(owners * (height + 1) + rows + 1, minlength=number * (height + 1))
    pointers = lengths.reshape(*batch, height + 1).cumsum(axis=-1)
    style, counts = sparse_capabilities(target).csr_batches, pointers[..., -1].ravel()
    if style == "end_to_end":
        return Sparse(entries.shape, values.copy(), columns, pointers)
    most = int(counts.max(initial=0))
    if style == "equal" and (counts != most).any():
        raise InteropValueError(
            f"{target.name}'s batched CSR needs as many entries in every batch, and these have from "
            f"{counts.min()} to {most}.",
            'Use layout="coo".',
        )
    used = (np.arange(most) < counts[:, None]).reshape(*batch, most)
    padded_values = allocate(used.shape, values.dtype.name, zeroed=True).to_numpy()
    padded_columns = np.full(used.shape, width)
    padded_values[used], padded_columns[used] = values, columns
    return Sparse(entries.shape, padded_values, padded_columns, pointers)


def arranged(entries: Entries, layout: str, block: tuple[int, int] | None, target: LoadedBackend) -> Sparse:
    """New arrays in the wanted structure. A source that has no blocks gets blocks of one element."""
    extents = entries.shape[1:] if layout == "csc" else entries.shape[:-1]
    memory.require(
        16 * math.prod(extent + 1 for extent in extents),
        f"A {layout.upper()} tensor of shape {entries.shape}",
    )
    if layout == "csc":
        return _by_column(entries)
    return _in_blocks(entries, block or (1, 1)) if layout == "bsr" else _in_batches(entries, target)


def _reason_to_copy(
    sparse: Sparse, form: IndexForm, outcome: Outcome, source: LoadedBackend, request: Request
) -> str | None:
    target = request.target
    if not is_contiguous(sparse.values):
        return "its values are not contiguous"
    reason = plan_part(sparse.values, target, outcome.device, request.copy, request.dtype).reason
    if reason or request.copy is False or source is EXTERNAL or not compacts_in_place(source, target):
        return reason
    indices = [sparse.pointers, sparse.indices]
    return reason_to_share_nothing(sparse.values, indices if form.fits(*indices) else None, outcome, target)


def plan_structured(
    x: Tensor, source: LoadedBackend, sparse: Sparse, request: Request, reason: str | None
) -> Step:
    """`sparse` is from `fitting`, or else from `arranged`, and `reason` then says why."""
    target, layout, found = request.target, request.layout or "", describe_part(sparse.values)
    form = index_form(sparse.shape, sparse.indices.size, layout, target)
    outcome = choose_outcome(sparse.shape, found.dtype, found.device, request, layout)
    is_own = reason is None
    reason = reason or _reason_to_copy(sparse, form, outcome, source, request)
    require_copy_allowed(reason, request)
    fits = form.fits(sparse.pointers, sparse.indices)
    as_asked = not request.copy and (outcome.dtype, outcome.device) == (found.dtype, found.device)
    if is_own and source is target and fits and as_asked:
        return Step(outcome, None, lambda: x, unchanged=True)
    copy = (True if reason else request.copy) if is_own else None

    def index_part(array: Array) -> Tensor:
        if sparse_capabilities(target).csr_batches == "end_to_end":
            array = array.reshape(-1)
        if not (is_own and fits):
            return plan_part(array, target, outcome.device, True, form.dtypes[0]).run()
        shares = copy is False and not target.obstacle(Buffer.from_numpy(array), must_share=True)
        return plan_part(
            array, target, outcome.device, False if shares and is_host(outcome.device) else copy or None
        ).run()

    stored = sparse.values if is_own else as_own(sparse.values)
    values = plan_part(stored, target, outcome.device, copy, request.dtype)

    def run() -> Tensor:
        pointers, indices = index_part(sparse.pointers), index_part(sparse.indices)
        return target.adapter.import_sparse(
            replace(sparse, values=values.run(), indices=indices, pointers=pointers)
        )

    return Step(outcome, reason, run, check=values.check)
