"""Ragged sources, what is refused, and ragged tensors in a graph."""

import pickle

import numpy as np
import pytest

import interop
from interop import InteropError, Ragged, explain, spec, to
from interop.testing import assert_close

ROWS = [[1, 2], [], [3, 4, 5], [6]]
with_arrow, with_torch = pytest.mark.needs("pyarrow"), pytest.mark.needs("torch")


def rows(x):
    return [to(row, "numpy").tolist() for row in interop.unstack(x)]


def sample(dtype="float32"):
    return Ragged(np.arange(1, 7).astype(dtype), np.array([0, 2, 2, 5, 6]))


def test_it_has_lengths_and_survives_pickling():
    x = pickle.loads(pickle.dumps(sample()))
    assert (len(x), x.lengths.tolist(), rows(x)) == (4, [2, 0, 3, 1], ROWS)
    assert (interop.backend_of(x), str(spec(x))) == ("numpy", "numpy ragged float32[4, -1] on cpu")
    assert rows(to(Ragged([1, 2, 3], [0, 1, 3]), "numpy")) == [[1], [2, 3]]


@pytest.mark.parametrize(
    ("values", "offsets", "message"),
    [
        (np.ones(2), np.array([0.0, 2.0]), "offsets are numpy float64"),
        (np.ones(2), np.array([[0, 2]]), r"offsets are numpy int64\[1, 2\]"),
        (np.ones(2), np.array([False, True]), "offsets are numpy bool"),
        (np.ones(2), np.array([], int), "offsets are empty"),
        (np.ones(2), np.array([0, 2**64 - 1, 2], np.uint64), "go from 0 to 18446744073709551615 at row 0"),
        (np.ones(2), None, "offsets .* must be a dense tensor"),
        (np.ones(()), np.array([0]), "values .* with a first axis"),
        (Ragged(np.ones(2), np.array([0, 2])), np.array([0, 1]), "nested deeper"),
    ],
)
def test_bad_parts_are_refused(values, offsets, message):
    for call in (to, explain, lambda x, _: interop.dumps(x), lambda x, _: interop.unstack(x)):
        with pytest.raises(InteropError, match=message):
            call(Ragged(values, offsets), "numpy")


def test_it_is_dense_without_a_fill_only_if_its_rows_are_equal():
    assert to(Ragged(np.arange(4), np.array([0, 2, 4])), "numpy", layout="dense").tolist() == [[0, 1], [2, 3]]
    with pytest.raises(InteropError, match="rows of 0 to 3 items.*pad="):
        to(sample(), "numpy", layout="dense")
    with pytest.raises(InteropError, match="cannot be coo.*pad="):
        to(sample(), "numpy", layout="coo")
    with pytest.raises(BufferError, match="copy=False"):
        to(sample(), "numpy", pad=0, copy=False)


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        ("uint8", -1),
        ("int8", 128),
        ("int64", 0.5),
        ("int32", float("nan")),
        ("int64", float("inf")),
        ("bool", 2),
        ("float16", 1e9),
        ("float32", 1e-60),
        ("float32", 1j),
        ("float64", 10**400),
        ("int64", 2**63),
    ],
)
def test_a_fill_that_does_not_fit_is_refused_even_if_no_row_needs_it(dtype, fill):
    even = np.ones(2, dtype)
    with pytest.raises(OverflowError, match=f"does not fit {dtype}"):
        to(Ragged(even, np.array([0, 1, 2])), "numpy", pad=fill)
    with pytest.raises(OverflowError, match=f"does not fit {dtype}"):
        interop.stack([even, even], pad=fill)


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        ("float32", float("nan")),
        ("float16", float("-inf")),
        ("float32", -0.0),
        ("float32", 0.1),
        ("int16", -100.0),
        ("int64", 2**63 - 1),
        ("uint64", 2**64 - 1),
        ("bool", True),
        ("complex64", 1 - 2j),
        ("int8", np.int64(-1)),
    ],
)
def test_a_fill_is_written_exactly(dtype, fill):
    assert to(sample(dtype), "numpy", pad=fill)[1].tobytes() == np.full(3, fill, dtype).tobytes()


def test_the_fill_has_the_dtype_of_the_result():
    assert to(sample("uint8"), "numpy", dtype="int16", pad=-100)[3].tolist() == [6, -100, -100]
    with pytest.raises(OverflowError, match="nan"):
        to(Ragged(np.array([np.nan]), np.array([0, 1])), "numpy", dtype="int8", pad=0)
    with pytest.raises(InteropError, match="pad='0' is not a number"):
        to(sample(), "numpy", pad="0")


def test_a_list_of_rows_is_padded():
    assert to(ROWS, "numpy", pad=0).tolist() == [[1, 2, 0], [0, 0, 0], [3, 4, 5], [6, 0, 0]]
    assert to({"a": ROWS}, "numpy", pad=0, numbers=True)["a"].shape == explain(ROWS, "np", pad=0).result.shape
    with pytest.raises(InteropError, match="pad="):
        to(ROWS, "numpy")


def test_in_a_container_it_is_one_leaf():
    tree = to({"r": sample(), "n": np.arange(2)}, "numpy", dtype="float16", pad=0)
    assert (tree["r"].dtype, tree["r"].shape, tree["n"].dtype) == (np.float16, (4, 3), np.int64)
    with pytest.raises(InteropError, match=r"At x\['r'\]: .*offsets"):
        to({"r": Ragged(np.ones(2), np.array([0, 3]))}, "numpy")


def test_a_padded_result_that_is_too_large_is_refused():
    offsets = np.concatenate([[0], np.full(10**6, 10**6)])
    with pytest.raises(MemoryError):
        to(Ragged(np.zeros(10**6), offsets), "numpy", pad=0)


def test_assert_close_names_the_row():
    other = sample()
    assert_close(other, sample())
    other.values[3] = 0
    with pytest.raises(AssertionError, match=r"1 of 6 elements(.|\n)*index \(2, 1\)"):
        assert_close(other, sample())
    with pytest.raises(AssertionError, match="row 0 has 1 items, expected 2"):
        assert_close(Ragged(sample().values, np.array([0, 1, 2, 5, 6])), sample())


@with_arrow
class TestArrow:
    @pytest.mark.parametrize("kind", ["list_", "large_list", "list_view", "large_list_view"])
    def test_each_kind_of_list_sliced_and_chunked(self, kind):
        import pyarrow as pa

        column = pa.array(ROWS, getattr(pa, kind)(pa.int16()))
        for given in (
            column,
            column[1:],
            column[2:3],
            column[:0],
            pa.chunked_array([column[:1], column[:0], column[2:]]),
        ):
            result = to({"ids": given}, "numpy")["ids"]
            assert (rows(result), result.values.dtype) == (given.to_pylist(), np.int16)
            assert rows(given) == rows(interop.loads(interop.dumps(given))) == given.to_pylist()
        assert len(to(pa.chunked_array([], column.type), "numpy")) == 0
        assert rows(to(pa.array([[], []]), "numpy")) == [[], []]

    def test_the_values_are_shared_and_read_only(self):
        import pyarrow as pa

        column = pa.array(ROWS)
        for given in (column[2:], pa.chunked_array([column[2:]])):
            values = to(given, "numpy", copy=False).values
            assert (values.ctypes.data, values.flags.writeable) == (
                column.values.buffers()[1].address + 16,
                False,
            )
        assert not explain(pa.chunked_array([column, column]), "numpy").shares

    def test_fixed_size_lists_are_dense_axes(self):
        import pyarrow as pa

        boxes = pa.array([[[1, 2]], [], [[3, 4], [5, 6]]], pa.list_(pa.list_(pa.float32(), 2)))
        assert (spec(boxes).shape, rows(boxes[1:])) == ((3, -1, 2), boxes.to_pylist()[1:])

    def test_booleans_and_null_values_follow_the_rules_of_a_column(self):
        import pyarrow as pa

        assert rows(to(pa.array([[True], [False, True]]), "numpy")) == [[True], [False, True]]
        assert_close(to(pa.array([[1], [None, 2]]), "numpy", pad=0), [[1, 0], [np.nan, 2]])
        with pytest.raises(InteropError, match="nulls"):
            to(pa.array([[1], [None, 2]]), "numpy", pad=0, dtype="int64")

    def test_what_is_refused(self):
        import pyarrow as pa

        def broken(*offsets):
            column = pa.ListArray.from_arrays(pa.array(whole := np.int32([0, 1, 2])), pa.array([1, 2]))
            whole[:] = offsets
            return column

        for given, message in (
            (pa.array([[1], None]), "1 null rows.*fill_null"),
            (pa.array([[[1]], [[2]]]), "nested deeper"),
            (pa.array([[[1], []]], pa.list_(pa.list_(pa.int8()), 2)), "nested deeper"),
            (broken(0, 5, 2), "offsets go from 5 to 2"),
            (broken(0, 1, 9), "offsets go from 0 to 9"),
            (broken(-1, 1, 2), "offsets go from -1 to 2"),
        ):
            with pytest.raises(InteropError, match=message):
                to({"ids": given}, "numpy")
        with pytest.raises(InteropError, match="column 'ids'.*a dict of them"):
            to(pa.table({"ids": ROWS}), "numpy")

    def test_lists_of_words_pass_through(self):
        import pyarrow as pa

        words = pa.array([["a"], []])
        assert to({"words": words}, "numpy")["words"] is words

    @with_torch
    def test_batches_of_a_table(self):
        import pyarrow as pa

        table = pa.concat_tables([pa.table({"ids": ROWS, "y": [0, 1, 2, 3], "text": list("abcd")})] * 2)
        batches = list(interop.batches(table, 3, to="torch", pad={"ids": -1}, mask=True))
        batch, masks = batches[1]
        assert batch["ids"].tolist() == [[6, -1], [1, 2], [-1, -1]]
        assert (batch["y"].tolist(), batch["text"].to_pylist()) == ([3, 0, 1], ["d", "a", "b"])
        assert (masks["ids"].tolist(), masks["y"], masks["text"]) == (
            (batch["ids"] != -1).tolist(),
            None,
            None,
        )
        assert [row for batch in interop.batches(table, 3) for row in rows(batch["ids"])] == ROWS * 2


@with_torch
class TestTorch:
    def nested(self, kind="jagged", **options):
        import torch

        from interop.testing.kits import kit_for

        x = dict(kit_for("torch").ragged_forms(sample().values, sample().offsets))[kind]
        return x.requires_grad_(**options) if options else x, torch

    @pytest.mark.parametrize("kind", ["jagged", "strided"])
    @pytest.mark.parametrize(
        "use",
        [
            lambda x: to(x, "torch", dtype="float64").values(),
            lambda x: to(x, "torch", copy=True).values(),
            lambda x: to(x, "torch", pad=0),
            lambda x: interop.stack(interop.unstack(x), pad=0),
            lambda x: interop.stack(interop.unstack(x), ragged=True).values(),
            lambda x: next(interop.batches(x, 4)).values(),
            lambda x: next(interop.batches(x, 4, pad=0)),
        ],
    )
    def test_within_torch_it_stays_in_the_graph(self, kind, use):
        x, _ = self.nested(kind, requires_grad=True)
        (use(x) ** 2).sum().backward()
        assert [row.tolist() for row in x.grad.unbind()] == [[2 * value for value in row] for row in ROWS]

    def test_holes_stay_in_the_graph(self):
        import torch

        values = torch.arange(5.0, requires_grad=True)
        x = torch.nested.nested_tensor_from_jagged(values, torch.tensor([0, 3, 5]), torch.tensor([1, 2]))
        to(x, "torch", pad=0).sum().backward()
        assert values.grad.tolist() == [1, 0, 0, 1, 1]
        with pytest.raises(InteropError, match="reach outside"):
            to(
                torch.nested.nested_tensor_from_jagged(values, torch.tensor([0, 3, 5]), torch.tensor([1, 3])),
                "numpy",
            )

    @pytest.mark.parametrize("kind", ["jagged", "strided"])
    def test_tracked_values_are_read_only_to_others(self, kind, torch_shares):
        x, torch = self.nested(kind, requires_grad=True)
        assert not to(x, "numpy").values.flags.writeable
        with torch.no_grad():
            assert not to(x, "numpy").values.flags.writeable

    def test_results_work_in_torch(self):
        import torch

        pair = to({"a": sample(), "b": sample()}, "torch")
        assert rows(pair["a"] + pair["b"]) == rows(pair["a"] * 2)
        assert rows(pair["a"] + to(pair["a"], "torch", dtype="float64")) == rows(pair["a"] * 2)
        assert pair["a"].to_padded_tensor(0.0).shape == (4, 3)
        for batch in (
            interop.stack([{"a": row, "b": row} for row in ROWS], to="torch", ragged=True),
            next(interop.batches({"a": sample(), "b": sample()}, 4, to="torch")),
            interop.loads(interop.dumps(pair)),
        ):
            assert rows(batch["a"] - batch["b"]) == [[0] * len(row) for row in ROWS]
        assert torch.nn.Embedding(7, 3)(to(sample("int64"), "torch")).values().shape == (6, 3)

    @pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
    def test_other_ragged_axes_are_refused(self):
        import torch

        turned = to(Ragged(np.ones((3, 2)), np.array([0, 1, 3])), "torch").transpose(1, 2)
        for x in (turned, torch.nested.nested_tensor([torch.ones(1, 2), torch.ones(2, 3)])):
            with pytest.raises(InteropError, match="nested deeper"):
                to(x, "numpy")

    @pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
    def test_a_view_of_a_strided_one(self):
        import torch

        whole = torch.nested.nested_tensor([torch.arange(8.0).view(2, 2, 2), torch.arange(4.0).view(1, 2, 2)])
        for x in (whole.transpose(2, 3), whole.chunk(2, -1)[1], whole.narrow(0, 1, 1), whole.narrow(0, 0, 1)):
            assert rows(to(x, "numpy")) == [row.tolist() for row in x.unbind()]

    @pytest.mark.needs("jax")
    def test_a_wrapped_function_refuses_it(self):
        x, _ = self.nested(requires_grad=True)
        for given in (x, sample()):
            with pytest.raises(InteropError, match="ragged.*values and its offsets"):
                interop.wrap(lambda x: x, "jax")(given)


@pytest.mark.needs("jax")
def test_it_passes_through_jit_and_grad():
    import jax

    x = to(sample(), "jax")
    doubled = jax.jit(lambda r: to(Ragged(r.values * 2, r.offsets), "jax", dtype="float16"))(x)
    assert (rows(doubled), doubled.values.dtype) == ([[2 * v for v in row] for row in ROWS], "float16")
    assert jax.jit(lambda r: r.lengths)(x).tolist() == [2, 0, 3, 1]
    gradient = jax.grad(lambda values: (to(Ragged(values, x.offsets), "jax", pad=1) ** 2).sum())(x.values)
    assert_close(gradient, x.values * 2)
    with pytest.raises(InteropError, match="offsets are traced"):
        jax.jit(lambda r: to(r, "jax", pad=0))(x)
    with pytest.raises(InteropError, match="traced"):
        jax.jit(lambda r: to(r, "numpy"))(x)
    assert to(np.ones(2, "float32"), x).__class__ is x.values.__class__


@pytest.mark.needs("paddle")
def test_within_paddle_it_stays_in_the_graph():
    x = to(sample(), "paddle", copy=True)
    x.values.stop_gradient = False
    whole, joined = to(x, "paddle", pad=9), interop.stack(interop.unstack(x), ragged=True)
    assert (whole[1].tolist(), rows(joined)) == ([9, 9, 9], ROWS)
    (whole.sum() + joined.values.sum()).backward()
    assert x.values.grad.tolist() == [2] * 6


@pytest.mark.needs("tensorflow")
def test_within_tensorflow_it_stays_in_the_graph():
    import tensorflow as tf

    x = to(sample(), "tensorflow")
    with tf.GradientTape() as tape:
        tape.watch(x.values)
        total = tf.reduce_sum(to(to(x, "tf", dtype="float64"), "tf", pad=1) ** 2)
    assert_close(tape.gradient(total, x.values), x.values * 2)
    signature = [tf.RaggedTensorSpec([None, None], tf.float32)]
    traced = tf.function(lambda r: to(r, "tf", dtype="int32", pad=-1), input_signature=signature)
    assert traced(x)[0].numpy().tolist() == [1, 2, -1]
    with pytest.raises(InteropError, match="nested deeper"):
        to(tf.ragged.constant([[[1]], [[2, 3]]]), "numpy")


class TestFiles:
    def test_like_keys_and_mmap(self, tmp_path):
        interop.save(path := tmp_path / "a", {"r": sample(), "n": np.ones(2)})
        assert rows(interop.load(path, keys=["r"], mmap=True)["r"]) == ROWS
        template = {"r": interop.Spec("numpy", "float64", (4, -1), layout="ragged"), "n": np.ones(2)}
        assert interop.load(path, like=template)["r"].values.dtype == np.float64
        assert rows(interop.load(path, like=template | {"r": sample()})["r"]) == ROWS
        with pytest.raises(InteropError, match="Misshapen"):
            interop.load(path, like=template | {"r": np.ones((4, 3))})

    def test_a_tie_is_kept(self):
        loaded = interop.loads(interop.dumps([x := sample(), x]))
        assert loaded[0] is loaded[1]

    def test_bad_offsets_in_a_file_are_refused(self):
        data = interop.dumps(sample()).replace(
            sample().offsets.tobytes(), np.array([0, 2, 9, 5, 6]).tobytes()
        )
        with pytest.raises(InteropError, match="offsets go from 9 to 5"):
            interop.loads(data)

    @pytest.mark.parametrize(
        "format", ["libtorch", "ot", pytest.param("protobuf", marks=pytest.mark.needs("google"))]
    )
    def test_other_formats_refuse_it(self, format):
        with pytest.raises(InteropError, match="ragged"):
            interop.dumps(sample(), format=format)
