"""`pad`, `mask` and `ragged`, and items with lists in them."""

from collections import namedtuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interop import InteropError, UnconvertedWarning, backend_of, batches, stack, to, unstack
from interop.testing import assert_close

ITEMS = [
    {"ids": [5, 6, 7], "labels": [1, 0, 1], "target": {"boxes": np.ones((2, 4), "f4")}, "y": 0, "name": "a"},
    {"ids": [8], "labels": [1], "target": {"boxes": []}, "y": 1, "name": "b"},
]


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(
    st.integers(1, 3).flatmap(
        lambda rank: st.lists(st.tuples(*[st.integers(0, 4)] * rank), min_size=1, max_size=5)
    ),
    st.sampled_from(["int8", "float32", "complex128", ">i4"]),
    st.sampled_from([0, -1, 100]),
    st.booleans(),
)
def test_every_axis_is_padded_as_numpy_pads_it(shapes, dtype, fill, is_reversed):
    items = [
        np.arange(1, np.prod(shape) + 1).astype(dtype).reshape(shape)[:: 1 - 2 * is_reversed]
        for shape in shapes
    ]
    widths = [[(0, most - n) for n, most in zip(x.shape, np.max(shapes, 0), strict=True)] for x in items]
    expected = np.stack(
        [np.pad(x, width, constant_values=fill) for x, width in zip(items, widths, strict=True)]
    )
    for batch, mask in (
        stack(items, pad=fill, mask=True),
        next(batches(iter(items), 5, pad=fill, mask=True)),
    ):
        assert (batch.dtype, mask.dtype) == (expected.dtype.newbyteorder("="), bool)
        assert np.array_equal(batch, expected)
        assert np.array_equal(mask, expected != fill)


def test_each_leaf_gets_its_own_fill_and_mask():
    batch, masks = stack(ITEMS, pad={"*s": 0, "labels": -100}, mask=True)
    assert (batch["ids"].tolist(), batch["labels"].tolist()) == (
        [[5, 6, 7], [8, 0, 0]],
        [[1, 0, 1], [1, -100, -100]],
    )
    assert (batch["target"]["boxes"].dtype, masks["target"]["boxes"].sum((1, 2)).tolist()) == (
        np.float32,
        [8, 0],
    )
    assert (masks["y"], masks["name"], batch["name"]) == (None, None, ["a", "b"])
    assert stack(ITEMS, pad=0, mask=True)[1]["y"].tolist() == [True, True]


def test_a_pattern_may_name_a_container_or_a_field():
    Item = namedtuple("Item", "ids target")
    items = [Item(item["ids"], item["target"]) for item in ITEMS]
    batch = stack(items, pad={"ids": 0}, ragged=["target"])
    assert (type(batch), batch.ids.shape, batch.target["boxes"].lengths.tolist()) == (Item, (2, 3), [2, 0])
    assert stack([(item["ids"], item["y"]) for item in ITEMS], pad={"0": 9})[0][1].tolist() == [8, 9, 9]


def test_a_leafs_kind_does_not_depend_on_the_lengths():
    for items in (ITEMS, ITEMS[:1], ITEMS[1:]):
        batch = stack(items, ragged=True)
        assert [type(leaf).__name__ for leaf in batch.values()] == [
            "Ragged",
            "Ragged",
            "dict",
            "ndarray",
            "list",
        ]
        batch, masks = stack(items, pad=0, ragged="*.boxes", mask=True)
        assert (type(batch["target"]["boxes"]).__name__, masks["target"]["boxes"]) == ("Ragged", None)
        assert masks["ids"].shape == batch["ids"].shape


def test_unstack_gives_ragged_items_back():
    items = unstack(stack(ITEMS, ragged=True))
    assert [(item["ids"].tolist(), item["name"]) for item in items] == [([5, 6, 7], "a"), ([8], "b")]


@pytest.mark.parametrize(
    ("items", "dtype"),
    [
        ([[1], [2.5, 3]], "float64"),
        ([[True], [2, 3]], "int64"),
        ([[], [], []], "int64"),
        ([[1], np.int16([2, 3]), []], "int16"),
        ([[0.1], np.float32([2, 3])], "float32"),
        ([np.array([]), np.int8([2, 3])], "int8"),
    ],
)
def test_lists_and_empty_vectors_take_the_others_dtype(items, dtype):
    batch = stack(items, pad=0)
    assert batch.dtype == dtype
    for row, item in zip(batch, items, strict=True):
        assert np.array_equal(row[: len(item)], np.array(item, dtype))


@pytest.mark.parametrize(
    ("items", "options", "message"),
    [
        ([[], [1, 2]], {}, r"Item 1 has shape \(2,\).*pad="),
        (ITEMS, {"pad": {"ids": 0}}, r"At x\['labels'\].*pad="),
        ([(1, 2), (3,)], {"pad": 0}, "a tuple of length 1.*by position"),
        (ITEMS, {"pad": {"*": 0, "lables": -100}}, "'lables', which matches no leaf"),
        (ITEMS, {"pad": 0, "ragged": ["box"]}, "'box', which matches no leaf"),
        (ITEMS, {"pad": {"ids": 0}, "ragged": ["ids"]}, "both name 'ids'"),
        (ITEMS, {"pad": 0, "ragged": True}, "both ask for every leaf"),
        (ITEMS, {"mask": True}, "Pass pad= too"),
        (ITEMS, {"pad": {0: 0}}, "not a pattern"),
        (ITEMS, {"pad": [0]}, "not a number"),
        (ITEMS, {"pad": 0, "mask": "yes"}, "not understood"),
        ([np.ones((1, 2)), np.ones((2, 3))], {"ragged": True}, "only along the items' first axis"),
        ([np.ones(1), np.ones((2, 3))], {"pad": 0}, "Item 1 has shape"),
        ([np.ones(1, "f4"), np.ones(2)], {"pad": 0}, "Item 1 has dtype float64"),
        ([np.int8([1]), [300, 1]], {"pad": 0}, "do not fit int8"),
        ([np.int8([1]), [0.5, 1]], {"pad": 0}, "do not fit int8"),
        ([np.float16([1]), [1e9, 1]], {"pad": 0}, "do not fit float16"),
        ([[0.5], [2**53 + 1, 1]], {"pad": 0}, "do not fit float64"),
        ([{"a": [1]}, {"a": None}], {"pad": 0}, "Item 1 has here a NoneType"),
        ([{"a": [1]}, {"a": ["x"]}], {"pad": 0}, "Item 1 has here a list"),
        ([stack([[1], []], ragged=True)] * 2, {"pad": 0}, "nested deeper"),
    ],
)
def test_what_is_refused(items, options, message):
    with pytest.raises(InteropError, match=message):
        stack(items, **options)


@pytest.mark.parametrize(
    "words", [[["a", "b"], ["c", "d"]], [["a"], ["b", "c"]], [[], ["a"]], [[["a"], []], [["b"]]]]
)
def test_lists_of_words_stay_one_for_each_item(words):
    items = [{"words": each, "y": 1} for each in words]
    for batch in (stack(items), stack(items, pad=0), next(batches(iter(items), 2))):
        assert batch["words"] == words
        assert [item["words"] for item in unstack(batch)] == words


def test_tuples_of_words_are_joined_by_position():
    assert stack([{"pair": ("a", "b")}, {"pair": ("c", "d")}])["pair"] == (["a", "c"], ["b", "d"])


def test_a_source_may_refill_one_array_and_one_list():
    def refilled():
        array, numbers = np.zeros(3), []
        for length in (3, 1, 2):
            array[:], numbers[:] = length, [length] * length
            yield array[:length], numbers

    assert_close(next(batches(refilled(), 3, pad=0)), ([[3, 3, 3], [1, 0, 0], [2, 2, 0]],) * 2)


def test_a_record_of_lists_is_cut_and_padded():
    record = {"ids": [[1, 2], [3], [4]], "y": [0, 1, 2], "text": ["a", "b", "c"]}
    found = list(batches(record, 2, pad=0, workers=2))
    assert_close(
        found,
        [
            {"ids": np.array([[1, 2], [3, 0]]), "y": [0, 1], "text": ["a", "b"]},
            {"ids": [[4]], "y": [2], "text": ["c"]},
        ],
    )


def test_dense_columns_get_masks_or_become_ragged():
    record = {"x": np.ones((3, 2)), "z": np.ones((3, 2))}
    _, (batch, masks) = batches(record, 2, pad={"x": 0}, ragged="z", mask=True)
    assert (masks["x"].tolist(), masks["z"], batch["z"].lengths.tolist()) == ([[True, True]], None, [2])


@pytest.mark.needs("torch")
def test_map_gets_the_masks():
    (lengths,) = batches([[1, 2], [3]], 2, to="torch", pad=0, mask=True, map=lambda both: both[1].sum(1))
    assert (backend_of(lengths), lengths.tolist()) == ("torch", [2, 1])


@pytest.mark.needs("jax")
def test_into_jax_the_values_and_the_fill_must_fit_32_bits():
    assert stack([[1], [2, 3]], to="jax", pad=-1).dtype == "int32"
    for items, fill in (([[2**40], [2, 3]], 0), ([[1], [2, 3]], 2**40), ([[[2**40]], [[2, 3]]], 0)):
        with pytest.raises(OverflowError):
            stack(items, to="jax", pad=fill)


@pytest.mark.needs("torch", "jax", "tensorflow", "paddle")
def test_items_from_any_mix_of_frameworks():
    names = ["torch", "jax", "tensorflow", "paddle", "numpy"]
    items = [to([length] * length, name, dtype="int32") for length, name in enumerate(names, 1)]
    batch = stack([*items, [6] * 6], pad=0)
    assert (backend_of(batch), batch.tolist()) == ("torch", (np.tri(6) * np.arange(1, 7)[:, None]).tolist())


@pytest.mark.needs("torch")
def test_training_on_padded_batches_matches_pad_sequence():
    import torch

    sequences = [
        torch.randn(length, 3, generator=torch.Generator().manual_seed(length)) for length in (4, 1, 3)
    ]

    def train(collate):
        weight = torch.ones(3, 2, requires_grad=True)
        for _ in range(5):
            loss = collate([x @ weight for x in sequences]).logsumexp(1).sum()
            weight.data -= 0.1 * torch.autograd.grad(loss, weight)[0]
        return weight

    native = train(lambda rows: torch.nn.utils.rnn.pad_sequence(rows, True, -np.inf))
    assert_close(train(lambda rows: stack(rows, pad=-np.inf)), native)


class Picture:
    """It offers its pixels as Pillow's images do."""

    def __init__(self, side):
        self.pixels = np.ones((side, 2), np.uint8)
        self.__array_interface__ = self.pixels.__array_interface__


@pytest.mark.needs("torch")
@pytest.mark.parametrize("sides", [(2, 2), (2, 3)])
def test_an_image_follows_the_items_framework(sides):
    items = [{"image": Picture(side), "y": to(1, "torch")} for side in sides]
    options = {"pad": 0} if len(set(sides)) > 1 else {}
    for batch in (stack(items, **options), next(batches(iter(items), 2, **options))):
        assert set(map(backend_of, batch.values())) == {"torch"}


@pytest.mark.needs("torch", "pyarrow")
def test_a_frame_that_is_left_behind_is_announced():
    import pyarrow as pa

    source = pa.table({"x": [1, 2], "name": ["a", "b"]}), np.arange(2)
    with pytest.warns(UnconvertedWarning, match=r"x\[0\].*not numeric"):
        next(batches(source, 2, to="torch"))
    assert next(batches(source, 1))[0].num_rows == 1
