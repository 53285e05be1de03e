"""The commonest case of `plan_sparse`: a canonical tensor on the host that keeps its layout and dtype."""

from typing import Any, NamedTuple, cast

from interop._base.aliases import Tensor
from interop._base.spec import Spec
from interop._convert.external import EXTERNAL
from interop._convert.narrowing import narrowing_of
from interop._convert.sparse.entries import INT32_MAX, as_own, new_axes
from interop._convert.sparse.forms import compacts_in_place, index_form, layout_obstacle
from interop._convert.sparse.write import IndexForm, risk_of_compaction
from interop._core import Buffer, LoadedBackend, Request, canonical_parts
from interop._protocol.forms import Sparse

_CACHED_ROUTES = 256


class _Route(NamedTuple):
    wanted: IndexForm
    is_compacted: bool  # either side may rewrite its arrays in place
    sharing: Request
    copying: Request


_routes: dict[object, _Route | None] = {}


def convert_plainly(x: Tensor, source: LoadedBackend, sparse: Sparse, request: Request) -> Tensor:
    """None if the planner has to decide."""
    target, layout = request.target, "coo" if sparse.pointers is None else "csr"
    if source is target or source is EXTERNAL or request.copy is not None or request.dtype:
        return None
    if request.layout not in (None, layout) or request.device not in (None, "cpu"):
        return None
    parts = canonical_parts(sparse)
    if parts is None:
        return None
    values, given, shape = parts[0], parts[1:], tuple(sparse.shape)
    key = (
        type(x),
        target,
        layout,
        values.dtype,
        shape,
        values.shape[0] > INT32_MAX,
        target.adapter.narrowing(),
    )
    if key not in _routes:
        if len(_routes) >= _CACHED_ROUTES:
            _routes.clear()
        _routes[key] = _find_route(x, source, target, layout, values)
    route = _routes.get(key)
    if route is None or (
        target.reviews and target.adapter.review(Spec(target.name, values.dtype, shape, "cpu", layout))
    ):
        return None
    wanted, is_compacted, sharing, copying = route
    indices = _arranged(given, sparse, wanted)
    is_shared = not is_compacted or (
        indices is given and all(map(sharing.shares, parts)) and not risk_of_compaction(parts, layout, target)
    )
    made = []
    for part in (values, *indices):
        is_new = indices is not given and part is not values
        made.append((sharing if is_shared or is_new else copying).deliver(None, part))
        if made[-1] is None:
            return None
    if layout == "csr":
        return target.adapter.import_sparse(Sparse(shape, made[0], made[2], made[1]))
    joined = tuple(made[1:]) if wanted.form == "vectors" else made[1]
    return target.adapter.import_sparse(Sparse(shape, made[0], joined, None, wanted.form == "entries_first"))


def _find_route(
    x: Tensor, source: LoadedBackend, target: LoadedBackend, layout: str, values: Buffer
) -> _Route | None:
    found, held = source.adapter.describe(x), target.capabilities.sparse
    if found.layout != layout or not (
        held and values.dtype in held.dtypes and target.adapter.has_device("cpu")
    ):
        return None
    if narrowing_of(values.dtype, target) or (
        layout == "csr" and layout_obstacle(found.shape, layout, target)
    ):
        return None
    wanted = index_form(found.shape, values.shape[0], layout, target)
    return _Route(wanted, compacts_in_place(source, target), Request(target), Request(target, copy=True))


def _arranged(given: list[Buffer], sparse: Sparse, wanted: IndexForm) -> list[Buffer]:
    """`given` itself if the target takes it as it is, and else new arrays."""
    first, dtype = given[0], wanted.dtypes[0]
    form = "vectors" if len(first.shape) == 1 else "entries_first" if sparse.transposed else "axes_first"
    if form == wanted.form and first.dtype in wanted.dtypes:
        return given
    if wanted.form == "vectors" and form != "entries_first":
        vectors = given if form == "vectors" else map(first._row, range(len(sparse.shape)))
        return cast("list[Buffer]", [vector._cast(dtype) for vector in vectors])  # no integer is declined
    axes: Any = [part.to_numpy() for part in given] if form == "vectors" else first.to_numpy()
    axes = axes.T if form == "entries_first" else axes
    matrix, written = new_axes(wanted.form, len(axes), len(axes[0]), dtype)
    for out, axis in zip(written, axes, strict=True):
        out[:] = axis
    return [as_own(array) for array in (written if matrix is None else [matrix])]
