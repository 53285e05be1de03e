"""Sparse tensors, against a dense reference built by NumPy."""

import itertools
from typing import Any

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import interop
from interop.testing.kit import Kit
from interop.testing.samples import ORDERED, SHAPE, Array, Shape, assert_same, counting, reference
from interop.testing.suite.expectations import (
    among,
    layouts,
    makes_sparse,
    result_device,
    should_share,
    sparse_capabilities,
    sparse_dtypes,
)


def takes_rank(kit: Kit, rank: int) -> bool:
    return kit.has_sparse and sparse_capabilities(kit).min_rank <= rank <= sparse_capabilities(kit).max_rank


def assert_canonical(target: Kit, result: Any, dense: Array, note: str, cells: Array | None = None) -> None:
    _, indices, values, shape = target.read_sparse(result)
    stored = [tuple(cell) for cell in indices.T.tolist()]
    assert stored == sorted(set(stored)), f"{note}: not in row-major order, or repeated: {stored}"
    if cells is not None:
        assert stored == sorted({tuple(cell) for cell in cells.T.tolist()}), (
            f"{note}: cells were lost or added"
        )
    assert target.flags_canonical(result) is not False, note
    assert_same(reference(indices, values, shape), dense, note)


@among(makes_sparse)
def test_every_dtype_and_layout(source: Kit, target: Kit) -> None:
    for dtype in sparse_dtypes(source, target):
        values = counting(dtype, (5,))
        values[2] = 0  # an explicit zero
        dense = reference(ORDERED, values, SHAPE)
        for name, x in source.sparse_forms(ORDERED, values, SHAPE):
            for layout in (None, *layouts(target)):
                note = f"interop.to(<{source} {name} {dtype}>, {target.name!r}, layout={layout!r})"
                result = interop.to(x, target.name, layout=layout)
                assert target.read_sparse(result)[0] == (
                    layout or (name if name in layouts(target) else "coo")
                ), note
                assert_canonical(target, result, dense, note, ORDERED)
                if dtype in ("float32", "int32"):
                    assert_same(target.densify(result), dense, note)


@among(makes_sparse)
def test_results_multiply_on_their_device(source: Kit, target: Kit, device: str) -> None:
    values, right = counting("float32", (5,)), counting("float32", (6, 2))
    dense = reference(ORDERED, values, SHAPE)
    for name, on_host in source.sparse_forms(ORDERED, values, SHAPE):
        result = interop.to(interop.to(on_host, source.name, device=device), target.name)
        assert target.device(result) == result_device(target, device), name
        assert_same(target.densify(result), dense, name)
        if (product := target.multiply(result, right)) is not None:
            assert_same(product, dense @ right, name)


def index_dtypes(target: Kit, layout: str) -> tuple[str, ...]:
    """The first is what the target is given, unless it keeps another that a source of this layout has."""
    taken = sparse_capabilities(target)
    widths = taken.csr_index_dtypes if layout == "csr" else taken.index_dtypes
    return widths if taken.keeps_index_dtype else widths[:1]


def should_share_values(x: Any, source: Kit, target: Kit, layout: str, copy: bool | None) -> bool:
    """For a canonical matrix, by the rules in docs/sparse.md."""
    given_layout, indices, values, _ = source.read_sparse(x)
    held, given, taken = source.sparse_values(x), sparse_capabilities(source), sparse_capabilities(target)
    if copy is not None:
        return not copy and source.address(held) % max(target.capabilities.alignment, 1) == 0
    if source is target and layout == given_layout:
        return True
    if given.compacts_in_place or taken.compacts_in_place:  # then everything is shared, or nothing
        same_form = layout == "csr" or taken.index_form == given.index_form
        same_indices = layout == given_layout and indices.dtype.name in index_dtypes(target, layout)
        is_read_only = source.capabilities.memory == "immutable" and taken.compacts_in_place
        if is_read_only or (layout == "csr" and not values.all()) or not (same_indices and same_form):
            return False
    return should_share(held, values, source, target, None, "cpu")


@among(lambda source, target: makes_sparse(source, target) and target.has_device("cpu"))
@pytest.mark.parametrize("case", ["ordered", "with a zero", "repeated", "out of range"])
def test_every_copy_rule_layout_and_index_width(source: Kit, target: Kit, case: str) -> None:
    """The values, the form and the sharing are worked out here, and `explain` has to foresee them."""
    outside = ORDERED * [[1], [-1 if source.pads_with_large_indices else 2]]
    cells = {"repeated": ORDERED[:, [0, 1, 1, 3, 4]], "out of range": outside}.get(case, ORDERED)
    values = np.array([1, 2, 0 if case == "with a zero" else 3, 4, 5], np.float32)
    options = itertools.product(("int32", "int64"), (None, *layouts(target)), (None, False, True))
    for width, asked, copy in options:
        for name, x in source.sparse_forms(cells.astype(width), values, SHAPE):
            note = f"{source} {name} with {width} indices to {target}, layout={asked!r}, copy={copy}"
            layout = asked or (name if name in layouts(target) else "coo")
            shares = case != "repeated" and should_share_values(x, source, target, layout, copy)
            if case == "out of range" or (copy is False and not shares):
                for call in (interop.explain, interop.to):
                    with pytest.raises(interop.InteropError, match=case if cells is outside else "copy"):
                        call(x, target.name, layout=asked, copy=copy)
                continue
            plan = interop.explain(x, target.name, layout=asked, copy=copy)
            result = interop.to(x, target.name, layout=asked, copy=copy)
            assert_canonical(target, result, reference(cells, values, SHAPE), note, cells)
            found, indices, _, _ = target.read_sparse(result)
            assert found == layout, note
            given, widths = source.read_sparse(x)[1].dtype.name, index_dtypes(target, layout)
            kept = given if result is x or (layout == name and given in widths) else widths[0]
            allowed = (kept, widths[0]) if case == "repeated" else (kept,)  # sorting writes them anew
            assert indices.dtype in allowed, f"{note}: the indices are {indices.dtype}"
            addresses = target.address(target.sparse_values(result)), source.address(source.sparse_values(x))
            assert (addresses[0] == addresses[1]) == shares, f"{note}: sharing should be {shares}"
            assert (plan.shares, plan.result) == (shares, interop.spec(result)), f"{note}: {plan}"


@among(makes_sparse)
def test_no_sorted_flag_is_trusted(source: Kit, target: Kit) -> None:
    values = counting("float32", (5,))
    for indices in (
        np.array([[0, 0, 0, 3, 3], [5, 1, 5, 2, 2]]),
        np.array([[3, 0, 2, 0, 3], [4, 5, 0, 1, 2]]),
    ):
        for name, x in source.sparse_forms(indices, values, SHAPE):
            assert_canonical(
                target, interop.to(x, target.name), reference(indices, values, SHAPE), name, indices
            )
            with pytest.raises(BufferError, match="unsorted or repeated"):
                interop.to(x, target.name, copy=False)
            _, after, kept, _ = source.read_sparse(x)
            assert (after.tolist(), kept.tolist()) == (indices.tolist(), values.tolist()), (
                "the source changed"
            )


@among(makes_sparse)
def test_duplicates_are_summed_before_the_cast(source: Kit, target: Kit) -> None:
    indices, values = np.array([[1, 1], [2, 2]]), np.array([0.5, 0.75], np.float32)
    for dtype in {"int32", "bool", "float32"} & set(sparse_dtypes(target)):
        for name, x in source.sparse_forms(indices, values, SHAPE):
            expected = reference(indices, values, SHAPE).astype(dtype)
            assert_canonical(target, interop.to(x, target.name, dtype=dtype), expected, name)


@among(makes_sparse)
def test_every_format_of_the_source(kit: Kit, kits: list[Kit]) -> None:
    for shape in ((6,), (4, 6), (2, 4, 6), (2, 2, 4, 2)):
        pattern = np.random.default_rng(0).random(shape if len(shape) < 3 else shape[-2:]) < 0.4
        dense = counting("float32", shape) * pattern
        for name, x in kit.other_sparse_forms(dense):
            assert interop.spec(x).shape == shape, name
            for target in kits:
                note = f"{name} of shape {shape} to {target}"
                if target is not kit and takes_rank(target, len(shape)):
                    assert_canonical(target, interop.to(x, target.name), dense, note)
                if target.capabilities.dense:
                    assert_same(target.read(interop.to(x, target.name, layout="dense")), dense, note)


@st.composite
def entries(draw: st.DrawFn, ranks: list[int]) -> tuple[Array, Array, Shape]:
    shape = tuple(draw(st.integers(1, 5)) for _ in range(draw(st.sampled_from(ranks))))
    cells = draw(st.lists(st.tuples(*(st.integers(0, extent - 1) for extent in shape)), max_size=12))
    values = [draw(st.integers(-3, 3)) for _ in cells]
    indices = np.array(sorted(cells) if draw(st.booleans()) else cells, np.int64).reshape(-1, len(shape)).T
    return indices, np.array(values, np.float32), shape


@among(makes_sparse)
def test_any_entries(source: Kit, target: Kit) -> None:
    @settings(max_examples=15, derandomize=True, database=None, deadline=None)
    @given(entries([rank for rank in (1, 2, 2, 3) if takes_rank(source, rank) and takes_rank(target, rank)]))
    def holds(drawn: tuple[Array, Array, Shape]) -> None:
        for name, x in source.sparse_forms(*drawn):
            assert_canonical(target, interop.to(x, target.name), reference(*drawn), name, drawn[0])

    holds()


@among(lambda source, target: source.capabilities.dense and target.has_sparse)
def test_dense_becomes_sparse_on_request(source: Kit, target: Kit, device: str) -> None:
    for dense in (reference(ORDERED, counting("float32", (5,)), SHAPE), np.zeros(SHAPE, np.float32)):
        for layout in layouts(target):
            result = interop.to(source.make(dense, device), target.name, layout=layout)
            assert_canonical(target, result, dense, layout, np.array(np.nonzero(dense)))
            assert_same(target.densify(result), dense, layout)


@among(makes_sparse)
def test_cost_does_not_grow_with_the_shape(source: Kit, target: Kit) -> None:
    side, values = 10**9, counting("float32", (3,))
    indices = np.array([[side - 1, 0, 99_999], [side - 1, 7, 99_999]])
    _, x = next(source.sparse_forms(indices, values, (side, side)))
    _, stored, kept, shape = target.read_sparse(interop.to(x, target.name))
    assert stored.tolist() == indices[:, [1, 2, 0]].tolist()
    assert (kept.tolist(), shape) == ([2, 3, 1], (side, side))
    with pytest.raises(MemoryError, match="3.5 EiB"):
        interop.to(x, "numpy", layout="dense")


@among(makes_sparse)
def test_bad_indices_never_reach_the_target(source: Kit, target: Kit) -> None:
    for column in (-1, 6, 2**31 - 1):
        for name, x in source.sparse_forms(np.array([[0, 1], [0, column]]), counting("float32", (2,)), SHAPE):
            if column > 0 and name == "coo" and source.pads_with_large_indices:
                assert target.read_sparse(interop.to(x, target.name))[1].tolist() == [[0], [0]]
            else:
                with pytest.raises(interop.InteropError, match=f"index {column} on axis 1, out of range"):
                    interop.to(x, target.name)


@among(lambda source, target: makes_sparse(source))
def test_each_dtype_is_held_or_refused(source: Kit, target: Kit) -> None:
    held = target.capabilities.sparse.dtypes if target.capabilities.sparse else frozenset()
    for dtype in sparse_dtypes(source):
        _, x = next(source.sparse_forms(ORDERED, counting(dtype, (5,)), SHAPE))
        if dtype not in held or not target.has_sparse:
            with pytest.raises(
                interop.InteropError, match="pip install" if dtype in held else "dtype=|layout="
            ):
                interop.to(x, target.name)
        elif target.holds(dtype):
            assert target.read_sparse(interop.to(x, target.name))[2].dtype == dtype
    if "csr" not in layouts(target):
        with pytest.raises(interop.InteropError, match="layout="):
            interop.to(x, target.name, dtype="float32", layout="csr")
