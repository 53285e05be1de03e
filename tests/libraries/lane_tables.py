"""pandas, polars and PyArrow, under one set of rules."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import interop
from interop import InteropError, UnconvertedWarning, to
from interop.testing.samples import assert_same

NULLABLE = {"int64": "Int64", "uint64": "UInt64", "float32": "Float32", "bool": "boolean", "int8": "Int8"}


def chunked(array):
    return pa.chunked_array([array[:1], array[1:]])


COLUMNS = {
    "arrow": lambda array: array,
    "arrow slice": lambda array: pa.concat_arrays([array, array])[len(array) :],
    "chunked arrow": chunked,
    "arrow dictionary": lambda array: array.dictionary_encode(),
    "polars": pl.Series,
    "chunked polars": lambda array: pl.from_arrow(chunked(array), rechunk=False),
    "nullable pandas": lambda array: pd.Series(
        array.to_pylist(), dtype=NULLABLE[np.dtype(array.type.to_pandas_dtype()).name]
    ),
    "pandas over arrow": lambda array: pd.Series(pd.arrays.ArrowExtensionArray(array)),
}
FRAMES = {
    "table": pa.table,
    "record batch": pa.record_batch,
    "polars": lambda columns: pl.from_arrow(pa.table(columns)),
    "pandas": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
}
every_column = pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
every_frame = pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)


@every_column
@pytest.mark.parametrize("dtype", NULLABLE)
def test_a_column_keeps_its_dtype(column, dtype):
    values = np.array([0, 1, 1]).astype(dtype)
    x = column(pa.array(values))
    assert_same(to({"x": x}, "numpy")["x"], values)
    assert to(x, "torch").tolist() == values.tolist()
    assert type(to([1], x)) is np.ndarray


@pytest.mark.parametrize("name", ["arrow", "arrow slice", "polars", "nullable pandas", "pandas over arrow"])
def test_one_piece_of_memory_is_shared(name):
    x = COLUMNS[name](pa.array([1, 2, 3]))
    assert np.shares_memory(to(x, "numpy", copy=False), to(x, "numpy"))


@every_column
def test_a_null_is_nan_if_every_other_value_is_exact(column):
    assert_same(to(column(pa.array([1, None])), "numpy"), np.array([1, np.nan]))
    assert_same(to(column(pa.array([1, None], "f4")), "numpy"), np.float32([1, np.nan]))
    assert_same(to(column(pa.array([True, None])), "numpy", dtype="f2"), np.float16([1, np.nan]))
    for values, dtype, message in (
        ([2**60 + 1, None], None, "holds 1152921504606846977"),
        ([2**63 - 1, None], None, "would be rounded"),
        ([2**24 + 1, None], "float32", "would be rounded"),
        ([2**60 + 1, None], "int64", "has nulls"),
        ([True, None], None, "has nulls"),
    ):
        for call in (to, interop.explain):
            with pytest.raises(InteropError, match=message):
                call(
                    {"x": column(pa.array(values))} if dtype is None else column(pa.array(values)),
                    "numpy",
                    dtype=dtype,
                )


@every_frame
def test_mixed_columns(frame):
    x = frame({"a": [0.5, None], "b": [True, False], "c": [2**53, 2]})
    assert_same(to({"x": x}, "numpy")["x"], np.array([[0.5, 1, 2**53], [np.nan, 0, 2]]))
    ids = frame({"score": [0.5, 1.5], "id": [2**53 + 1, 2]})
    for call in (lambda x: to(x, "numpy"), interop.unstack, lambda x: interop.stack([x])):
        with pytest.raises(InteropError, match="column 'id' holds 9007199254740993"):
            call(ids)
    assert to(ids, "numpy", dtype="int64").tolist() == [[0, 2**53 + 1], [1, 2]]
    assert to(ids, "numpy", dtype="float32").dtype == np.float32
    with pytest.raises(InteropError, match="column 'a' has nulls"):
        to(x, "numpy", dtype="int8")


@every_frame
def test_a_column_that_is_not_numeric(frame):
    x = frame({"a": [1], "name": ["n"]})
    with pytest.raises(InteropError, match="column 'name'.*Leave it out"):
        to(x, "numpy")
    with pytest.warns(UnconvertedWarning, match="Leave out the columns"):
        assert to({"x": x}, "numpy")["x"] is x


@pytest.mark.parametrize("name", ["arrow", "arrow slice", "polars", "pandas over arrow"])
def test_embeddings_are_a_shared_matrix(name):
    kind = pa.list_(pa.float32(), 2)
    x = COLUMNS[name](pa.array([[1, 2], [3, 4], [5, 6]], kind))
    assert_same(to({"x": x}, "numpy", copy=False)["x"], np.float32([[1, 2], [3, 4], [5, 6]]))
    gaps = COLUMNS[name](pa.array([[1, None], None], kind))
    assert_same(to(gaps, "numpy"), np.float32([[1, np.nan], [np.nan, np.nan]]))
    assert to(COLUMNS[name](pa.array([], kind)), "numpy").shape == (0, 2)


@every_frame
def test_embeddings_beside_other_columns(frame):
    x = frame({"id": pa.array([7], "i1"), "vector": pa.array([[1, 2]], pa.list_(pa.float32(), 2))})
    assert_same(to(x, "numpy"), np.float32([[7, 1, 2]]))


def test_arrows_tensor_columns():
    values = np.arange(24.0).reshape(2, 3, 4)
    for given in (values, values.transpose(0, 2, 1)):
        assert_same(to(pa.FixedShapeTensorArray.from_numpy_ndarray(given), "numpy", copy=False), given)


def test_pandas_own_forms():
    values = np.arange(6.0).reshape(3, 2)
    assert np.shares_memory(to(pd.DataFrame(values, copy=False), "numpy"), values)
    mixed = pd.DataFrame({"a": [0.5, 1], "b": [True, False]})
    for x in (mixed, mixed.convert_dtypes()):
        assert to({"x": x}, "torch")["x"].tolist() == [[0.5, 1], [1, 0]]
    assert_same(to(pd.Series([3, None], dtype="category"), "numpy"), np.array([3, np.nan]))
    assert to(pd.Index([1, 2]), "numpy").tolist() == to(pd.array([1, 2]), "numpy").tolist() == [1, 2]
    assert to(pd.DataFrame(index=range(2)), "numpy").shape == (2, 0)


def test_strings_are_cut_by_position():
    names = pd.Series(["a", "b"], index=[1, 0])
    assert interop.unstack({"x": np.ones(2), "name": names})[0]["name"] == "a"
