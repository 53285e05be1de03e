"""A source may use one object for all of its items."""

import numpy as np
import pytest

import interop
from interop import InteropError, batches
from interop.testing.suite.expectations import among, dense


@among(dense)
@pytest.mark.parametrize("workers", [0, 2])
def test_a_generator_that_refills_its_item(kit, workers):
    def items():
        item = {"x": np.zeros(2, np.float32), "ids": [0, 0], "name": "", "words": np.array(["a"])}
        for step in range(5):
            item["x"][:], item["ids"][0], item["name"], item["words"][0] = step, step, str(step), str(step)
            yield item

    first, last = batches(items(), 4, to=kit.name, workers=workers)
    assert kit.read(first["x"])[:, 0].tolist() == kit.read(first["ids"])[:, 0].tolist() == [0, 1, 2, 3]
    assert first["name"] == [words[0] for words in first["words"]] == list("0123")
    assert kit.read(last["x"]).tolist() == [[4, 4]]


@among(lambda kit: dense(kit) and kit.capabilities.memory != "immutable")
@pytest.mark.parametrize("size", [4, 2**62])
def test_a_data_set_that_refills_a_tensor_of_any_framework(kit, size):
    class Countdown:
        x = kit.make(np.float32([4]))

        def __len__(self):
            return 4

        def __getitem__(self, index):
            next(iter(kit.later_writes().values()))(self.x)
            return self.x

    (batch,) = batches(Countdown(), size)
    assert interop.backend_of(batch) == kit.name
    assert kit.read(batch).tolist() == [[3], [2], [1], [0]]


@pytest.mark.needs("scipy", "tensorflow")
def test_a_refilled_variable_and_sparse_matrix():
    import scipy.sparse
    import tensorflow as tf

    def items():
        variable, matrix = tf.Variable(0), scipy.sparse.csr_array(np.eye(1))
        for step in range(1, 4):
            variable.assign(step)
            matrix.data[:] = step
            yield variable, matrix

    ((steps, matrices),) = batches(items(), 3)
    assert steps.numpy().tolist() == matrices.data.tolist() == [1, 2, 3]


def test_unlike_items_from_a_generator_are_named():
    for odd, message in (
        (np.zeros(3), "Item 2 has shape"),
        (np.zeros(2, "i4"), "Item 2 has dtype"),
        ("a", "Item 2"),
    ):
        with pytest.raises(InteropError, match=message):
            next(batches(iter([np.zeros(2), np.zeros(2), odd]), 3))


@pytest.mark.needs("pyarrow")
def test_arrow_strings_are_cut_by_row():
    import pyarrow as pa

    table = pa.table({"x": [1.0, 2.0, 3.0], "name": ["a", "b", "c"]})
    columns = {
        "x": table["x"],
        "name": table["name"],
        "one chunk": table["name"].chunk(0),
        "table": table.select(["name"]),
    }
    first, last = batches(columns, 2)
    assert first["name"].to_pylist() == first["one chunk"].to_pylist() == ["a", "b"]
    assert last["table"].to_pylist() == [{"name": "c"}]
    row = interop.unstack(columns)[1]
    assert (row["name"].as_py(), row["table"].to_pylist()) == ("b", [{"name": "b"}])
