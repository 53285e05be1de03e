"""assert_close passes what is close, and says where the rest is not."""

import dataclasses

import numpy as np
import pytest

import interop
from interop.testing import assert_close
from interop.testing.comparison import TOLERANCES
from interop.testing.samples import DTYPES, varied
from interop.testing.suite.expectations import among, dense

VALUES = varied("float32", (4, 6)) - 1


def refusal(actual, expected, **tolerances):
    with pytest.raises(AssertionError) as caught:
        assert_close(actual, expected, **tolerances)
    return str(caught.value)


def forms(kit, values):
    made = [kit.make(values)] if kit.capabilities.dense else []
    return made + ([kit.make_sparse(values, "coo")] if kit.has_sparse else [])


def test_any_two_frameworks_and_layouts(source, target):
    changed = VALUES.copy()
    changed[VALUES == 0] += 1 / 64  # entries that a sparse form lacks
    changed[2, 5] += 1000
    for expected in forms(target, VALUES):
        for same, other in zip(forms(source, VALUES), forms(source, changed), strict=True):
            assert_close(same, expected)
            message = refusal(other, expected)
            assert f"{(changed != VALUES).sum()} of 24 elements" in message
            assert f"index (2, 5): got {float(changed[2, 5])}, expected {float(VALUES[2, 5])}" in message


@among(dense)
def test_every_dtype(kit):
    values = varied("float32", (8,))
    for dtype in filter(kit.holds, DTYPES):
        assert_close(kit.make(values.astype(dtype)), values.astype(dtype))
        assert "index (" in refusal(kit.make((values - 1).astype(dtype)), (4 * values).astype(dtype))


@pytest.mark.parametrize("dtype", sorted(TOLERANCES.keys() & set(DTYPES)))
def test_the_coarser_dtype_sets_the_tolerance(dtype):
    exact = np.linspace(1, 7, 1000)
    assert_close(exact.astype(dtype), exact)
    assert_close(exact, exact.astype(dtype))
    assert f"rtol={TOLERANCES[dtype][0]:g}" in refusal(exact.astype(dtype), exact * 4)


def test_tolerances_can_be_given():
    refusal(np.float64(1.0001), 1.0)
    assert_close(np.float16(1.001), 1.0)
    assert_close(1.0001, 1.0, rtol=1e-3)
    assert_close(1e-3, 0.0, atol=1e-2)
    assert_close(np.uint8([3]), np.uint8([4]), atol=1)
    refusal(np.float32(0.1), 0.1, rtol=0, atol=0)
    for bad in (-1, float("nan"), "1e-3"):
        with pytest.raises(ValueError, match="is not a tolerance"):
            assert_close(1, 1, atol=bad)


def test_integers_are_exact_to_the_last_digit():
    assert "off by 1 " in refusal(np.int64([2**62 + 1]), np.int64([2**62]))
    assert "off by 1 " in refusal(np.uint64([2**63]), np.int64([2**63 - 1]))
    refusal(np.int64([-(2**63)]), np.uint64([2**63]), atol=1)
    assert_close(10**30, 10**30)


def test_nan_and_infinity_match_only_themselves():
    odd = np.array([np.nan, np.inf, -np.inf, 0.0])
    assert_close(odd, odd.astype(np.float32))
    for shift in (1, 2, 3):
        assert "4 of 4" in refusal(np.roll(odd, shift), odd, rtol=1e6, atol=1e6)
    assert "index (1,)" in refusal(np.array([9.0, np.nan]), np.array([1.0, 1.0]))


def test_shapes_are_not_broadcast():
    assert "got the shape (1,), expected ()" in refusal(np.ones(1), 1.0)
    refusal(np.ones((0, 3)), np.ones((0, 2)))
    assert_close(np.ones(0), [])


def test_the_worst_leaf_is_named_by_its_path():
    @dataclasses.dataclass
    class Layer:
        weights: object

    expected = {"bias": np.zeros(2), "layers": [Layer(np.zeros(3)), Layer(np.zeros(3))], "name": "net"}
    actual = {"bias": np.ones(2), "layers": [Layer(np.zeros(3)), Layer(np.arange(3.0))], "name": "net"}
    assert_close(expected, interop.to(expected, "numpy", dtype="float32"))
    message = refusal(actual, expected)
    assert message.startswith("Not close at ['layers'][1].weights: 2 of 3")
    assert "index (2,)" in message
    assert message.endswith("at ['bias']")


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        ({"a": 1}, {"a": 1, "b": 2}, "['b']: it is missing"),
        ([1, 2], (1,), "[1]: it is not expected"),
        ({"a": {}}, {"a": []}, "['a']: got a dict, expected a list"),
        ({"a": [np.ones(1)]}, {"a": np.ones((1, 1))}, "['a']: got a list, expected a"),
        ({"a": None}, {"a": np.ones(1)}, "['a']: got a NoneType"),
        ({"a": "x"}, {"a": "y"}, "['a']: got 'x', expected 'y'"),
        (np.array(["x"]), np.array(["y"]), "expected array(['y']"),
        ([[1, 2], [3]], [[1, 2], [4]], "[1][0]"),
    ],
)
def test_structure_and_other_leaves(actual, expected, message):
    assert_close(actual, actual)
    assert message in refusal(actual, expected)


def test_a_cycle_is_an_error():
    loop = {}
    loop["self"] = loop
    with pytest.raises(interop.InteropError, match="itself"):
        assert_close(loop, loop)


@pytest.mark.needs("scipy")
def test_sparse_tensors_are_summed_and_never_made_dense():
    from scipy.sparse import coo_array

    def huge(values, rows):
        return coo_array((values, (rows, [7] * len(rows))), shape=(10**12, 10**12))

    assert_close(huge([1.0, 2.0, 0.0], [10**11, 10**11, 0]), huge([3.0], [10**11]))
    assert_close(huge([True, True], [5, 5]), huge([True], [5]))
    assert_close(huge([], []), huge([], []))
    assert "index (5, 7): got 0.0, expected 3.0" in refusal(huge([1.0], [0]), huge([3.0], [5]))


@pytest.mark.needs("sparse")
def test_a_fill_value_counts():
    import sparse

    ones = sparse.COO.from_numpy(np.ones(3), fill_value=1.0)
    assert_close(ones, np.ones(3))
    refusal(ones, sparse.COO.from_numpy(np.zeros(3)))
