"""Callers that trace: jax.jit, jax.vmap and tf.function."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import interop
from interop import Spec
from interop.testing.suite.expectations import differentiates

ONE_TWO = np.array([1, 2], np.float32)
PAIR = Spec(dtype="float32", shape=(2,))
tracing_pairs = pytest.mark.among(
    lambda source, target: (
        source.name in ("jax", "tensorflow") and source is not target and differentiates(target)
    )
)
into_torch = pytest.mark.among(
    lambda source, target: source.name in ("jax", "tensorflow") and target.name == "torch"
)
from_jax = pytest.mark.among(lambda source, target: source.name == "jax")
from_tensorflow = pytest.mark.among(lambda source, target: source.name == "tensorflow")


def like(x, *others):
    return x


def compiled(kit, fn):
    module = __import__(kit.name)
    return module.jit(fn) if kit.name == "jax" else module.function(fn, autograph=False)


def compiled_pull(kit, fn, inputs, seeds):
    """Both passes in one compiled program."""
    step = compiled(kit, lambda inputs, seeds: kit._pull(fn, inputs, seeds))
    found = step([kit.make(x) for x in inputs], [kit.make(seed) for seed in seeds])
    return [[kit.read(x) for x in part] for part in found]


def pull_of_compiled(kit, fn, inputs, seeds):
    return kit._pull_arrays(compiled(kit, fn), inputs, seeds)


both_orders = pytest.mark.parametrize("pull", [compiled_pull, pull_of_compiled])


@tracing_pairs
@both_orders
def test_gradients_with_one_run_of_the_function(source, target, pull):
    runs = []

    def fn(x, *, z, count, power):
        runs.append(power)
        return {"count": count + count, "z": z * z, "y": x * x, "idle": x, "note": "kept"}

    def out(x, *, z, count, power):
        assert (x.backend, x.dtype, x.shape, power) == (source.name, "float32", (2,), 2)
        return {"y": x, "note": "kept", "z": z, "idle": PAIR, "count": count}

    count = source.make(np.ones(3, np.int32))

    def call(x, z):
        results = interop.wrap(fn, target.name, out=out)(x, z=z, count=count, power=2)
        assert (results["note"], tuple(results["count"].shape)) == ("kept", (3,))
        return [results["y"], results["z"]]

    z = np.array(1 + 2j, np.complex64)
    (y, square), (dx, dz) = pull(source, call, [ONE_TWO, z], [ONE_TWO, np.array(3j, np.complex64)])
    assert_array_equal([y, dx], [[1, 4], [2, 8]])
    assert_allclose([square, dz], [-3 + 4j, 12 + 6j])
    assert runs == [2]


@into_torch
@both_orders
def test_dropout_and_batch_norm(source, target, pull):
    import torch

    norm, ones = torch.nn.BatchNorm1d(1), np.ones((64, 1), np.float32)
    wrapped = interop.wrap(lambda x: [torch.dropout(x, 0.5, True) + 0 * norm(x)], "torch", out=lambda x: [x])
    (y,), (gradient,) = pull(source, wrapped, [ones], [ones])
    assert_array_equal(gradient, y)
    assert norm.num_batches_tracked == 1


@into_torch
@pytest.mark.parametrize("repeats", [True, False])
def test_a_pass_that_was_dropped_is_run_again_and_checked(source, target, repeats):
    import torch

    masks = iter(np.eye(40, dtype=np.float32))
    # The output repeats either way. Only the gradient shows that the mask moved.
    wrapped = interop.wrap(
        lambda x: (x * torch.from_numpy(np.eye(40, dtype=np.float32)[0] if repeats else next(masks))).sum(),
        "torch",
        out=Spec(),
    )
    step, x = compiled(source, wrapped), source.make(np.ones(40, np.float32))

    def call(x):
        return [step(x) for _ in range(12)][:1]

    def gradient():
        return source.read(source._pull(call, [x], [source.make(np.ones((), np.float32))])[1][0])

    if repeats:
        assert_array_equal(gradient(), np.eye(40)[0])
    else:
        with pytest.raises(Exception, match="did not repeat"):
            gradient()


@into_torch
@pytest.mark.parametrize(
    ("out", "message"),
    [
        (None, "is being traced .* out="),
        ("float32", "has no Spec in it"),
        (ONE_TWO, "out= holds a numpy.ndarray"),
        (dataclasses.replace(PAIR, shape=(-2,)), "whole numbers"),
        (dataclasses.replace(PAIR, dtype="real"), "not one of the dtypes"),
    ],
)
def test_bad_out_is_refused_while_tracing(source, target, out, message):
    with pytest.raises(interop.InteropError, match=message):
        compiled(source, interop.wrap(like, "torch", out=out))(source.make(ONE_TWO))


@into_torch
@pytest.mark.parametrize(
    ("fn", "out", "message"),
    [
        (like, Spec(shape=(3,)), r"float32\[2\] as result, but out= says float32\[3\]"),
        (like, Spec(dtype="int32", shape=(2,)), r"says int32\[2\]"),
        (like, [PAIR, PAIR], r"returned result, but out= says result\[0\], result\[1\]"),
        (lambda x: (x, 4), (PAIR, 3), r"4 as result\[1\], but out= says 3"),
    ],
)
def test_results_that_differ_from_out(source, target, fn, out, message):
    with pytest.raises(Exception, match=message):
        np.asarray(compiled(source, interop.wrap(fn, "torch", out=out))(source.make(ONE_TWO)))


@into_torch
def test_numbers_and_wide_integers_as_results(source, target):
    out = (Spec(), Spec(dtype="int64"))
    wrapped = interop.wrap(lambda x: (x.sum().item(), x.argmax()), "torch", out=out)
    assert [source.read(y) for y in compiled(source, wrapped)(source.make(ONE_TWO))] == [3, 1]


@into_torch
def test_to_points_to_wrap(source, target):
    with pytest.raises(interop.InteropError, match=r"interop\.wrap"):
        compiled(source, lambda x: interop.to(x, "torch"))(source.make(ONE_TWO))


@into_torch
def test_second_derivatives(source, target):
    cube = interop.wrap(lambda x: x**3, "torch", out=like)
    seed = source.make(ONE_TWO)

    def slope(x):
        return source._pull(lambda x: [cube(x) + x * x], [x], [seed])[1]

    for pull in (compiled_pull, pull_of_compiled):
        assert_array_equal(pull(source, slope, [ONE_TWO], [ONE_TWO]), [[[5, 32]], [[8, 56]]])


@tracing_pairs
@from_jax
def test_vmap(source, target):
    import jax

    wrapped = interop.wrap(lambda x, w: x * x * w, target.name, out=like)
    xs, w = source.make(np.arange(24, dtype=np.float32).reshape(2, 12)), source.make(ONE_TWO)

    def results(fn):
        def total(x, w):
            return jax.vmap(fn, (1, None))(x, w).sum()

        each = jax.vmap(jax.grad(lambda x, w: fn(x, w).sum(), (0, 1)), (1, None))
        nested = jax.vmap(jax.vmap(fn, (1, None)), (None, 1))
        return (
            jax.grad(total, (0, 1))(xs, w),
            each(xs, w),
            jax.jit(each)(xs, w),
            nested(xs, xs),
            each(xs[:, :0], w),
        )

    jax.tree.map(assert_array_equal, results(wrapped), results(lambda x, w: x * x * w))


@into_torch
@from_jax
def test_jax_control_flow_and_jacobians(source, target):
    import jax

    def results(fn):
        def rollout(x):
            return jax.lax.scan(lambda x, _: (fn(x), None), x, length=12)[0].sum()

        def branch(x):
            return jax.lax.cond(x[0] > 0, fn, lambda x: x, x).sum()

        x = source.make(ONE_TWO / 4)
        gradients = [jax.grad(f)(x) for f in (rollout, branch, lambda x: jax.checkpoint(fn)(x).sum())]
        return (
            *gradients,
            jax.jacrev(fn)(x),
            jax.jit(jax.jacrev(fn))(x),
            jax.jit(lambda seed: jax.vjp(fn, x)[1](seed))(x),
        )

    found = results(interop.wrap(lambda x: x - x * x, "torch", out=like))
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-5), found, results(lambda x: x - x * x))


@into_torch
@from_jax
def test_jax_modes_that_are_refused(source, target):
    import jax

    x = source.make(ONE_TWO)
    with pytest.raises(interop.InteropError, match="out="):
        jax.vmap(interop.wrap(like, "torch"))(x)
    with pytest.raises(interop.InteropError, match="only known extents"):
        jax.jit(interop.wrap(like, "torch", out=Spec(shape=(-1,))))(x)


@into_torch
@from_jax
def test_jax_gradient_of_a_python_number(source, target):
    import jax

    cube = interop.wrap(lambda x: x**3, "torch", out=like)
    assert jax.grad(cube)(2.0) == jax.jit(jax.grad(cube))(2.0) == jax.jit(lambda: jax.grad(cube)(2.0))() == 12
    assert jax.grad(jax.grad(cube))(2.0) == jax.jvp(cube, (2.0,), (1.0,))[1] == 12


@tracing_pairs
@from_tensorflow
def test_autograph_variables_and_unknown_extents(source, target):
    import tensorflow as tf

    weight, wrapped = tf.Variable(ONE_TWO), interop.wrap(lambda x, w: x * w * w, target.name, out=like)

    @tf.function(input_signature=[tf.TensorSpec([None, 2])])
    def gradient(x):
        with tf.GradientTape() as tape:
            y = wrapped(x, weight)
            assert y.shape.as_list() == [None, 2]
            y = tf.gather(y, [0, 0])
        return tape.gradient(y, weight)

    assert_array_equal(gradient(tf.ones((3, 2))), [4, 8])
    assert_array_equal(tf.function(wrapped)(weight, weight), [1, 8])


@into_torch
@from_tensorflow
def test_tensorflow_persistent_tapes_and_jacobians(source, target):
    import tensorflow as tf

    wrapped, x = interop.wrap(lambda x: x * x, "torch", out=like), tf.Variable(ONE_TWO)
    for fn in (wrapped, tf.function(wrapped)):
        with tf.GradientTape(persistent=True) as tape:
            y = fn(x)
        assert_array_equal([tape.gradient(y, x), tape.gradient(y, x)], [[2, 4], [2, 4]])
        assert_array_equal(tape.jacobian(y, x), [[2, 0], [0, 4]])


@into_torch
@from_tensorflow
def test_tensorflow_modes_that_are_refused(source, target):
    import tensorflow as tf

    wrapped, x = interop.wrap(lambda x: x * x, "torch", out=like), tf.constant(ONE_TWO)
    with pytest.raises(interop.InteropError, match="XLA .* jit_compile=False"):
        tf.function(wrapped, jit_compile=True)(x)


@into_torch
@from_jax
def test_dropout_under_jax_checkpoint_and_vmap(source, target):
    import jax
    import torch

    dropout = interop.wrap(lambda x: torch.dropout(x, 0.5, True), "torch", out=like)
    ones = source.make(np.ones((20, 16), np.float32))
    for fn in (jax.checkpoint(dropout), jax.jit(jax.vmap(jax.checkpoint(dropout)))):
        y, pull = jax.vjp(fn, ones)
        assert_array_equal(pull(ones)[0], y)
