"""interop.wrap for every pair: `source` calls a function written in `target`, with operators only."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import interop
from interop.testing.kit import Kit
from interop.testing.samples import Array
from interop.testing.suite.expectations import among, common_dtypes, differentiates

_NO_HIGHER = "does not support second derivatives"
every_pair = among(differentiates)
with_complex = among(lambda *kits: "complex64" in common_dtypes(*kits))
foreign_pairs = among(lambda source, target: source is not target and differentiates(source, target))


def real(*values: float) -> Array:
    return np.array(values, np.float32)


def finite_differences(
    fn: Callable[..., Sequence[Array]], inputs: Sequence[Array], seeds: Sequence[Array]
) -> list[Array]:
    """Central differences in double precision, along the real and the imaginary axis."""
    points = [x.astype(np.result_type(x, np.float64)) for x in inputs]
    step = 1e-6

    def loss(point: Array, index: tuple[int, ...], shift: complex) -> float:
        moved = point.copy()
        moved[index] += shift
        outputs = fn(*[moved if x is point else x for x in points])
        return sum(float(np.vdot(seed, y).real) for seed, y in zip(seeds, outputs, strict=True))

    gradients = [np.zeros_like(point) for point in points]
    for point, gradient in zip(points, gradients, strict=True):
        for index in np.ndindex(point.shape):
            for axis in (1, 1j) if np.iscomplexobj(point) else (1,):
                rise = loss(point, index, axis * step) - loss(point, index, -axis * step)
                gradient[index] += axis * rise / (2 * step)
    return gradients


def test_finite_differences_match_a_gradient_by_hand() -> None:
    (gradient,) = finite_differences(lambda z: [abs(z) ** 2], [np.array([1 + 2j])], [real(3)])
    assert_allclose(gradient, [6 + 12j], rtol=1e-6)


@every_pair
def test_real_gradients_by_hand(source: Kit, target: Kit) -> None:
    def fn(x: Any, w: Any) -> tuple[Any, Any]:
        assert target.is_tensor(x) or interop.backend_of(x) == target.name
        return x * x * w, x + w

    outputs, (dx, dw) = source._pull_arrays(
        interop.wrap(fn, target.name), [real(1, 2), real(3, 5)], [real(1, 10), real(100, 200)]
    )
    assert_array_equal(outputs, [[3, 20], [4, 7]])
    assert_array_equal(dx, real(106, 400), strict=True)
    assert_array_equal(dw, real(101, 240), strict=True)


@every_pair
@with_complex
def test_complex_gradients_by_hand(source: Kit, target: Kit) -> None:
    z, evaluate = np.array([1 + 2j], np.complex64), source._pull_arrays
    _, (gradient,) = evaluate(interop.wrap(lambda z: [abs(z) * abs(z)], target.name), [z], [real(1)])
    assert_allclose(gradient, [2 + 4j], rtol=1e-5)
    # For z², the seed times the conjugate of 2z.
    (square,), (gradient,) = evaluate(interop.wrap(lambda z: [z * z], target.name), [z], [z * 0 + 3j])
    assert_allclose(square, [-3 + 4j], rtol=1e-5)
    assert_allclose(gradient, [12 + 6j], rtol=1e-5)


@every_pair
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_gradients_by_finite_differences(source: Kit, target: Kit, dtype: str) -> None:
    if dtype not in common_dtypes(source, target):
        pytest.skip(f"{source} or {target} has no {dtype}")
    random = np.random.default_rng(5)

    def draw(*shape: int) -> Array:
        parts = random.uniform(0.5, 1.5, (2, *shape))
        drawn: Array = (parts[0] + 1j * parts[1] if "complex" in dtype else parts[0]).astype(dtype)
        return drawn

    def inner(a: Any, b: Any) -> list[Any]:
        return [(a @ b) * (a @ b), abs(a / (a * a + a))]

    def around(fn: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
        """The caller's own ops on both sides of the call."""
        return lambda a, b: [y * y for y in fn(a * a, b - b * b)]

    inputs, seeds = [draw(2, 3), draw(3, 2)], [draw(2, 2), draw(2, 3).real.copy()]
    outputs, gradients = source._pull_arrays(around(interop.wrap(inner, target.name)), inputs, seeds)
    expected = [*around(inner)(*inputs), *finite_differences(around(inner), inputs, seeds)]
    for found, right in zip([*outputs, *gradients], expected, strict=True):
        assert_allclose(found, right, rtol=1e-3, atol=1e-4 * np.abs(right).max())


@foreign_pairs
def test_containers_with_integer_unused_and_plain_leaves(source: Kit, target: Kit) -> None:
    def fn(tree: Any, scale: float, *, options: Any) -> Any:
        x, (count, _) = tree["x"], tree["rest"]
        return {
            "y": x * x * scale,
            "idle": x * x * x,
            "count": count + count,
            "notes": [options["note"], None],
        }

    wrapped, seen = interop.wrap(fn, target.name), {}

    def call(x: Any, unused: Any) -> list[Any]:
        tree = {"x": x, "rest": (source.make(np.array([4], np.int32)), unused)}
        seen.update(wrapped(tree, 3.0, options={"note": "kept"}))
        seen["count"] = source.read(seen["count"])
        return [seen["y"]]

    _, (dx, unused) = source._pull_arrays(call, [real(1, 2), real(7)], [real(1, 1)])
    assert_array_equal(dx, [6, 12])
    assert_array_equal(unused, [0])
    assert_array_equal(seen["count"], np.array([8], np.int32), strict=True)
    assert list(seen) == ["y", "idle", "count", "notes"]
    assert seen["notes"] == ["kept", None]


@every_pair
@pytest.mark.parametrize(
    "shape", [(), (0, 2), (200, 100), (1,) * 7], ids=["scalar", "empty", "large", "deep"]
)
def test_repeated_and_unchanged_tensors(source: Kit, target: Kit, shape: tuple[int, ...]) -> None:
    wrapped, x = interop.wrap(lambda a, b: [a, a, a * b], target.name), np.full(shape, 3, np.float32)
    seeds = [np.full(shape, seed, np.float32) for seed in (1, 10, 100)]
    outputs, (gradient,) = source._pull_arrays(lambda x: [y + y for y in wrapped(x, x)], [x], seeds)
    assert_array_equal(outputs[2], np.full(shape, 18, np.float32), strict=True)
    assert_array_equal(gradient, np.full(shape, 1222, np.float32), strict=True)


def _derivative(kit: Kit, fn: Callable[[Any], Any], seeds: Sequence[Array], x: Array) -> Array:
    """`fn` at `x`, pulled back once with each seed."""

    def pulled(inner: Callable[[Any], Any], seed: Array) -> Callable[[Any], Any]:
        return lambda x: kit._pull(lambda x: [inner(x)], [x], [kit.make(seed)])[1][0]

    return kit.read(functools.reduce(pulled, seeds, fn)(kit.make(x)))


def _assert_right_or_refused(
    kits: Sequence[Kit], find: Callable[[], Array], right: Any, refusal: str
) -> None:
    """A plug-in need not have higher derivatives."""
    if all(kit._has_higher_derivatives for kit in kits) and refusal == _NO_HIGHER:
        assert_allclose(find(), right, rtol=1e-5)
        return
    try:
        found = find()
    except Exception as error:  # some engines turn an error in their backward pass into one of their own
        message = str(error)
    else:
        assert_allclose(found, right, rtol=1e-5)
        return
    assert refusal in message


@every_pair
@pytest.mark.parametrize(("order", "right"), [(2, [28, 100]), (3, [144, 288])])
def test_higher_derivatives_by_hand(source: Kit, target: Kit, order: int, right: list[int]) -> None:
    power = interop.wrap(lambda x: x * x * x * x, target.name)
    seeds = [real(1, 1), real(2, 2), real(3, 3)][:order]
    find = functools.partial(_derivative, source, lambda x: power(x) + x * x, seeds, real(1, 2))
    _assert_right_or_refused([source, target], find, right, _NO_HIGHER)


@foreign_pairs
@with_complex
def test_complex_second_derivatives_by_hand(source: Kit, target: Kit) -> None:
    z, first, second = (np.array([value], np.complex64) for value in (1 + 2j, 2 + 1j, 3j))
    # The first gradient of z³ is first * conj(3z²), which depends on z only through its conjugate.
    find = functools.partial(
        _derivative, source, interop.wrap(lambda z: z * z * z, target.name), [first, second], z
    )
    refusal = _NO_HIGHER if target._has_complex_higher_derivatives else "does not support"
    _assert_right_or_refused([source, target], find, first * np.conj(6 * z * second), refusal)


@foreign_pairs
def test_a_function_that_does_not_repeat_gives_no_wrong_derivative(source: Kit, target: Kit) -> None:
    scales = itertools.count(1.0)
    drifting = interop.wrap(lambda x: x * x * x * next(scales), target.name)
    with pytest.raises(Exception, match=f"did not repeat|{_NO_HIGHER}"):
        _derivative(source, drifting, [real(1), real(1)], real(2))


@among(differentiates)
def test_a_gradient_written_by_hand(kit: Kit) -> None:
    def vjp(args: Any, result: Any, cotangent: Any) -> Any:
        (x, tree), total = args, cotangent["total"]
        return total * tree["w"] + cotangent["grown"] * result["grown"], {"w": total * x, "power": None}

    def fn(x: Array, tree: Any) -> Any:
        return {"total": np.sum(x * tree["w"]), "grown": np.exp(x)}

    wrapped = interop.wrap(fn, "numpy", vjp=vjp)
    (total,), gradients = kit._pull_arrays(
        lambda x, w: [wrapped(x, {"w": w, "power": 2})["total"]],
        [real(1, 2), real(3, 4)],
        [real(10).reshape(())],
    )
    assert_array_equal([total, *np.ravel(gradients)], [11, 30, 40, 10, 20])


@among(lambda source, target: source.capabilities.dense and differentiates(target))
def test_the_function_cannot_change_the_callers_tensors(source: Kit, target: Kit) -> None:
    def scribble(x: Any) -> Any:
        target.overwrite(x)
        return x

    x = source.make(real(1, 2))
    interop.wrap(scribble, target.name)(x)
    assert_array_equal(source.read(x), [1, 2])


@among(lambda source, target: source is not target and source.capabilities.dense and differentiates(target))
def test_results_are_independent_of_what_the_function_keeps(source: Kit, target: Kit) -> None:
    weight = target.make(np.ones(20_000, np.float32))
    wrapped = interop.wrap(lambda x: weight, target.name)
    source.overwrite(wrapped(source.make(real(0))))
    assert target.read(weight).all()
    result = wrapped(source.make(real(0)))
    target.overwrite(weight)
    assert source.is_tensor(result)
    assert source.read(result).all()


@among(differentiates)
def test_numpy_callers_get_plain_values(kit: Kit) -> None:
    result = interop.wrap(lambda x, *, by: {"y": x * by}, kit.name)(real(1, 2), by=real(3, 4))
    assert type(result["y"]) is np.ndarray
    assert_array_equal(result["y"], real(3, 8), strict=True)
