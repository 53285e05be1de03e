"""The ragged columns of Awkward, polars and pandas, and Pillow's images. This file has a lane of its own."""

import awkward as ak
import numpy as np
import pandas as pd
import PIL.Image
import polars as pl
import pyarrow as pa
import pytest
import torch

import interop
from interop import InteropError, explain, spec, to

ROWS = [[1, 2], [], [3, 4, 5], [6]]
BOXES = [[[1, 2]], [], [[3, 4], [5, 6]]]
CASES = {
    "awkward": (lambda: ak.Array(ROWS), ROWS, True),
    "awkward, sliced": (lambda: ak.Array(ROWS)[2:], ROWS[2:], True),
    "awkward, reordered": (lambda: ak.Array(ROWS)[[2, 0, 2]], [ROWS[2], ROWS[0], ROWS[2]], False),
    "awkward, cropped": (lambda: ak.Array(ROWS)[:, 1:], [row[1:] for row in ROWS], None),
    "awkward, equal rows": (lambda: ak.Array([[1], [2]]), [[1], [2]], True),
    "awkward, empty rows": (lambda: ak.Array([[], []]), [[], []], False),
    "awkward, optional": (lambda: ak.Array([[1, None], None, [2]])[[2]], [[2]], False),
    "awkward, from Arrow": (lambda: ak.from_arrow(pa.array(ROWS)), ROWS, True),
    "awkward, a field": (lambda: ak.Array([[{"x": 1}], []]).x, [[1], []], True),
    "awkward, boxes": (lambda: ak.to_regular(ak.Array(BOXES), 2), BOXES, True),
    "polars": (lambda: pl.Series(ROWS), ROWS, True),
    "polars, sliced": (lambda: pl.Series(ROWS)[1:3], ROWS[1:3], True),
    "polars, chunked": (lambda: pl.concat([pl.Series(ROWS)] * 2, rechunk=False), ROWS * 2, False),
    "polars, boxes": (lambda: pl.Series(BOXES, dtype=pl.List(pl.Array(pl.Int8, 2))), BOXES, True),
    "polars, no rows": (lambda: pl.Series([], dtype=pl.List(pl.Int8)), [], None),
    "polars, empty rows": (lambda: pl.Series([[], []]), [[], []], None),
    "pandas": (lambda: pd.Series(ROWS, dtype=pd.ArrowDtype(pa.list_(pa.int64()))), ROWS, True),
}


def rows(x):
    return [row.tolist() for row in interop.unstack(x)]


@pytest.mark.parametrize("name", list(CASES))
def test_the_rows_are_kept(name):
    make, expected, shares = CASES[name]
    x = make()
    assert spec(x).layout == "ragged"
    assert rows(x) == rows(to(x, "numpy")) == rows(to({"x": x}, "torch")["x"]) == expected
    assert [row for batch in interop.batches(x, 3, to="torch") for row in rows(batch)] == expected
    if shares is not None:
        assert explain(x, "numpy").shares == shares
    if shares:
        assert np.shares_memory(to(x, "numpy", copy=False).values, to(x, "numpy").values)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ak.Array([[1], None]), "null rows"),
        (lambda: ak.Array([[1, None]]), "null rows or values"),
        (lambda: ak.Array(BOXES), "nested deeper.*to_regular"),
        (
            lambda: ak.Array(ak.contents.ListOffsetArray(ak.index.Index64([0, 9]), ak.Array([1]).layout)),
            "offsets",
        ),
        (
            lambda: ak.Array(
                ak.contents.ListOffsetArray(ak.index.Index64([0, 2, 1]), ak.Array([1, 2]).layout)
            ),
            "offsets",
        ),
        (lambda: pl.Series([[1], None]), "null rows"),
        (lambda: pl.Series(BOXES), "nested deeper"),
    ],
)
def test_what_is_refused(make, message):
    with pytest.raises(InteropError, match=message):
        to({"x": make()}, "numpy")


def test_a_regular_array_is_dense_and_words_pass_through():
    assert to(ak.Array(np.eye(2)), "torch").tolist() == [[1, 0], [0, 1]]
    for words in (ak.Array([["a"], []]), ak.Array(["a", "bc"]), pl.Series([["a"], []])):
        assert to({"words": words}, "torch")["words"] is words


def test_batches_of_a_polars_frame():
    first, _ = interop.batches(pl.DataFrame({"ids": ROWS, "y": range(4)}), 2, to="torch", pad=0)
    assert (first["ids"].tolist(), first["y"].tolist()) == ([[1, 2], [0, 0]], [0, 1])


def test_images_follow_the_items_framework():
    items = [{"image": PIL.Image.new("RGB", (side, 2), "white"), "y": torch.tensor(1)} for side in (1, 3)]
    batch = interop.stack(items, pad=0)
    assert batch["image"][:, 0, :, 0].tolist() == [[255, 0, 0], [255, 255, 255]]
    assert torch.is_tensor(batch["image"])
