import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import interop
from interop import InteropError, stack, unstack
from interop.testing.samples import assert_same, counting
from interop.testing.suite.expectations import among, common_dtypes, dense

VALUES = counting("float32", (3, 4, 5))


@among(dense)
def test_a_mix_of_frameworks(kit, kits):
    sources = [kit, *filter(dense, kits)]
    expected = counting("int16", (len(sources), 2, 3))
    items = [source.make(row) for source, row in zip(sources, expected, strict=True)]
    assert kit.is_tensor(stack(items))
    assert_same(kit.read(stack(items)), expected)
    assert_same(kit.read(stack(reversed(items), to=kit.name)), expected[::-1])


@among(dense)
def test_unstack_is_the_inverse_and_gives_views(kit):
    values = counting("float32", (3, 16))
    x = kit.make(values)
    rows = unstack(x)
    assert all(map(kit.is_tensor, rows))
    assert_same(kit.read(stack(rows)), values)
    if not kit.capabilities.copied_dtypes >= {"float32"}:
        assert [kit.address(row) - kit.address(x) for row in rows] == [0, 64, 128]
    assert [kit.read(item).shape for item in unstack(kit.make(values[0, :2]))] == [(), ()]
    assert unstack(kit.make(values[:0])) == []


def test_one_allocation():
    items = [np.ones((256, 256), ">f4").T] * 8
    tracemalloc.start()
    result = stack(items)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.nbytes <= peak < 1.05 * result.nbytes


def test_containers():
    items = [{"x": (row, None), "y": n, "ids": [n, 7], "name": f"n{n}"} for n, row in enumerate(VALUES)]
    batch = stack(items)
    assert_same(batch["x"][0], VALUES)
    assert (batch["x"][1], batch["y"].tolist(), batch["name"]) == (None, [0, 1, 2], ["n0", "n1", "n2"])
    back = unstack({**batch, "tags": np.array(["a", "b", "c"]), "epoch": 4})[2]
    assert (back["name"], back["tags"], back["epoch"], back["y"], back["ids"].tolist()) == (
        "n2",
        "c",
        4,
        2,
        [2, 7],
    )


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([], "nothing to stack"),
        ({"a": 1}, "sequence"),
        (["a"], "not a tensor"),
        ([VALUES, VALUES, VALUES[0]], r"Item 2 has shape \(4, 5\)"),
        ([VALUES, VALUES.astype("i1")], "Item 1 has dtype int8"),
        ([{"a": VALUES}, {"b": VALUES}], r"Item 1 has the keys \['b'\]"),
        ([{"a": [VALUES]}, {"a": [None]}], r"At x\['a'\]\[0\]: Item 1"),
        ([VALUES, np.ma.array(VALUES)], "masked"),
    ],
)
def test_what_cannot_be_stacked(items, message):
    with pytest.raises(InteropError, match=message):
        stack(items)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.array(1), "0-d"),
        ({"a": VALUES, "b": VALUES[0]}, r"x\['b'\] has length 4"),
        ({"a": "text"}, "no tensor"),
        (np.broadcast_to(1, (10**13,)), "memory"),
    ],
)
def test_what_cannot_be_unstacked(x, message):
    with pytest.raises(InteropError, match=message):
        unstack(x)


@pytest.mark.needs("jax")
def test_narrowing_is_checked():
    assert stack([np.arange(2)] * 2, to="jax").dtype == np.int32
    with pytest.raises(InteropError, match="jax_enable_x64"):
        stack([np.array(1), np.array(2**40)], to="jax")


@among(lambda source, target: source.has_sparse and target.has_sparse)
def test_sparse_rows_unstack_and_stack_again(source, target):
    indices, values = np.array([[0, 0, 2, 2], [3, 1, 0, 0]]), np.array([1, 2, 3, 4], np.float32)
    expected = np.array([[0, 2, 0, 1], [0, 0, 0, 0], [7, 0, 0, 0]], np.float32)
    for _, x in source.sparse_forms(indices, values, (3, 4)):
        rows = unstack(x)
        assert [interop.spec(row) for row in rows] == [
            interop.Spec(source.name, "float32", (4,), layout="coo")
        ] * 3
        assert_same(target.densify(stack(rows, to=target.name)), expected)
        assert_same(
            interop.to(stack([x, interop.to(x, target.name)]), "numpy", layout="dense"),
            np.stack([expected] * 2),
        )
        with pytest.raises(InteropError, match="Item 1 has layout dense"):
            stack([x, expected])


PLAIN = st.sampled_from(["a", "b", None])
ITEMS = st.recursive(
    st.sampled_from([PLAIN, st.none(), st.integers(0, 9).map(np.array)]),
    lambda parts: st.lists(parts, min_size=1, max_size=3).flatmap(
        lambda chosen: st.sampled_from([list, tuple, lambda items: dict(enumerate(items))]).map(
            lambda kind: st.tuples(*chosen).map(kind)
        )
    ),
    max_leaves=6,
)


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(ITEMS.flatmap(lambda item: st.lists(item, min_size=1, max_size=3)))
def test_unstack_undoes_stack_whatever_the_lengths(extras):
    items = [{"x": np.array(index), "extra": extra} for index, extra in enumerate(extras)]
    assert repr(unstack(stack(items))) == repr(items)


def test_a_list_of_tensors_is_a_container_and_not_a_column():
    first, _ = unstack({"x": np.arange(2), "ids": [np.array([10, 11]), np.array([20, 21])]})
    assert first["ids"] == [10, 20]


def test_integers_are_never_rounded():
    assert_same(stack([{"id": 2**63 + 1}, {"id": 1}])["id"], np.array([2**63 + 1, 1], np.uint64))
    assert interop.to([[np.uint64(2**63 + 1)], [np.int64(1)]], "numpy").tolist() == [[2**63 + 1], [1]]
    for numbers in ([2**63 + 1, -1], [2**53 + 1, 0.5]):
        for call in (stack, unstack, lambda x: stack([x, x]), lambda x: interop.explain(x, "numpy")):
            with pytest.raises(InteropError, match=f"{numbers[0]} would become an inexact float"):
                call(numbers)
        assert interop.to(numbers, "numpy", dtype="float32").tolist() == np.float32(numbers).tolist()
    assert interop.to([2**60, 0.5, np.inf], "numpy").tolist() == [2**60, 0.5, np.inf]


@among(lambda kit: kit.name in ("torch", "paddle"))
@pytest.mark.parametrize("split", [unstack, lambda x: list(interop.batches(x, 1))])
def test_autograd_notices_a_write_to_a_row(kit, split):
    x = kit.make(VALUES)
    x.requires_grad = True
    saved = x * 2
    loss = (saved * saved).sum()
    row = split(saved.detach())[0]
    row.add_(row)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


@among(dense)
def test_stack_reads_each_item_as_it_is_laid_out(kit):
    values = counting("int32", (4, 4))
    items = [values, values.T, values[::-1], values.astype(">i4"), np.broadcast_to(values[0], (4, 4))]
    assert_same(kit.read(stack(items, to=kit.name)), np.stack(items).astype("int32"))
    for odd, message in ((values[:3], "Item 5 has shape"), (values.astype("uint32"), "Item 5 has dtype")):
        with pytest.raises(InteropError, match=message):
            stack([*items, odd], to=kit.name)


@among(dense)
def test_unstack_of_every_dtype_and_awkward_shape(kit):
    for dtype, shape in itertools.product(common_dtypes(kit), [(3,), (3, 5), (1, 16), (0, 2), (2, 0)]):
        values = counting(dtype, shape)
        rows = unstack(kit.make(values))
        assert len(rows) == len(values)
        for row, expected in zip(rows, values, strict=True):
            assert kit.is_tensor(row)
            assert_same(kit.read(row), np.asarray(expected))


@among(dense)
@pytest.mark.parametrize(("count", "width"), [(1100, 3), (1100, 600), (5, 40_000)])
def test_many_rows_with_a_scattered_one_among_them(kit, count, width):
    expected = np.arange(count * width, dtype=np.int32).reshape(count, width)
    rows = [kit.make(row) for row in expected]
    assert_same(kit.read(stack(rows)), expected)
    rows[count // 2] = expected[count // 2].repeat(2)[::2]
    assert_same(kit.read(stack(rows)), expected)


def test_flat_dicts_for_a_target_give_what_others_do():
    items = [{"x": VALUES[n], "y": n} if n else {"y": 0.5, "x": VALUES[0]} for n in range(3)]
    batch = stack(items, to="numpy")
    assert list(batch) == ["y", "x"]
    assert_same(batch["x"], VALUES)
    assert batch["y"].tolist() == [0.5, 1, 2]
    for odd, message in [({"x": VALUES[0], "z": 1}, "keys"), ({"x": VALUES, "y": 1}, r"x\['x'\].*shape")]:
        with pytest.raises(InteropError, match=message):
            stack([*items, odd], to="numpy")
