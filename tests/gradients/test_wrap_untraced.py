"""Zeros are given only where they are known to be right."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import interop
from interop.testing import assert_close
from interop.testing.kits import kit_for
from interop.testing.suite.expectations import differentiates

X = np.array([3, 4], np.float32)
ONE = np.ones((), np.float32)
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:Converting a tensor with requires_grad")
leaving = pytest.mark.among(
    lambda source, target: (
        source is not target and differentiates(source) and target.name in ("torch", "tensorflow", "paddle")
    )
)


def stopped(x):
    return x.detach() if hasattr(x, "detach") else __import__("tensorflow").stop_gradient(x)


def gradient(kit, fn, seed=X):
    return kit._pull_arrays(lambda x: [fn(x)], [X], [seed])[1][0]


@pytest.mark.among.with_args(differentiates)
@pytest.mark.parametrize("fn", [np.linalg.norm, lambda x: float(np.linalg.norm(x))])
def test_a_numpy_scalar_points_to_vjp(kit, fn):
    with pytest.raises(Exception, match="vjp="):
        gradient(kit, interop.wrap(fn, "numpy"), ONE)


@leaving
def test_a_result_that_left_its_framework_points_to_vjp(source, target):
    ways = [
        lambda x: np.sin(stopped(x).numpy()),
        lambda x: target.make(np.sin(stopped(x).numpy())),
        lambda x: interop.to(np.sin(interop.to(x, "numpy")), target.name) * 2,
        lambda x: target.make(X) * float(x[0]),
    ]
    for way in ways:
        beside = interop.wrap(lambda x, way=way: (x * x, way(x)), target.name)
        for fn in (interop.wrap(way, target.name), lambda x, beside=beside: sum(beside(x))):
            with pytest.raises(Exception, match=r"result(\[1\])? of .* vjp="):
                gradient(source, fn)
        assert_array_equal(gradient(source, lambda x, beside=beside: beside(x)[0]), [18, 32])


@leaving
def test_constants_and_stopped_gradients_give_zeros(source, target):
    runs = []

    def logging(x):
        float(x[0])
        return target.make(X)

    for way in (lambda x: stopped(x) * 2, lambda x: target.make(X), lambda x: X, logging):
        wrapped = interop.wrap(lambda x, way=way: (runs.append(1), x * x, way(x))[1:], target.name)
        assert_array_equal(gradient(source, interop.wrap(way, target.name)), [0, 0])
        for _ in range(2):
            runs.clear()
            assert_array_equal(gradient(source, lambda x, wrapped=wrapped: sum(wrapped(x))), [18, 32])
        assert len(runs) == 1


@pytest.mark.needs("jax", "torch")
def test_the_unused_results_of_a_scan():
    import jax
    import torch

    power = interop.wrap(lambda x: jax.lax.scan(lambda h, _: (h * x, h * 2), x, length=2), "jax")
    x = torch.tensor(X, requires_grad=True)
    power(x)[0].sum().backward()
    assert_array_equal(x.grad, 3 * X**2)


@pytest.mark.needs("jax", "torch")
def test_a_stopped_result_does_not_join_one_step_to_the_next():
    import jax
    import torch

    cell = interop.wrap(lambda w, h: ((w * h).sum(), jax.lax.stop_gradient(w * h)), "jax")
    w, h = torch.tensor(X, requires_grad=True), torch.ones(2)
    for _ in range(2):
        loss, h = cell(w, h)
        loss.backward()
    assert_array_equal(w.grad, X + 1)


@pytest.mark.needs("paddle", "torch")
@pytest.mark.filterwarnings("ignore:When training")
@pytest.mark.parametrize(("caller", "callee"), [("torch", "paddle"), ("paddle", "torch")])
def test_new_state_is_outside_the_callers_graph(caller, callee):
    nn, kit = __import__(callee).nn, kit_for(caller)
    apply, *weights = interop.functional((nn.BatchNorm1d if callee == "torch" else nn.BatchNorm1D)(1))
    params, state = interop.to(weights, caller)
    params = {name: kit.tracked(x) for name, x in params.items()}
    for fn in (apply, apply, interop.wrap(apply, callee)):
        y, state = fn(params, state, kit.make(X[:, None]))
        y.sum().backward()
        assert not any(map(kit.is_tracked, state.values()))
    assert_array_equal(kit.read(params["bias"].grad), [6])


@pytest.mark.needs("jax", "torch")
def test_a_number_in_every_mode():
    import jax

    total = interop.wrap(lambda x: x.sum().item(), "torch", out=interop.Spec())
    beside = interop.wrap(lambda x: (x, x.sum().item()), "torch", out=lambda x: (x, interop.Spec()))
    for fn in (
        jax.grad(total),
        jax.jit(jax.grad(total)),
        jax.jacfwd(total),
        jax.grad(jax.jit(lambda x: beside(x)[1])),
    ):
        with pytest.raises(Exception, match="vjp="):
            np.asarray(fn(jax.numpy.asarray(X)))


@pytest.mark.needs("torch", "tensorflow")
def test_a_tensorflow_operation_with_no_gradient():
    import tensorflow as tf
    import torch

    wrapped = interop.wrap(lambda x: tf.numpy_function(np.sin, [x], tf.float32), "tensorflow")
    with pytest.raises(interop.InteropError, match="vjp="):
        wrapped(torch.ones(2, requires_grad=True)).sum().backward()


@pytest.mark.among(lambda kit: kit.name == "mlx")
def test_mlx_gets_values_and_is_refused_gradients(kit):
    import mlx.core as mx

    square, x = interop.wrap(lambda x: x * x, "numpy"), kit.make(X)
    assert_array_equal(kit.read(square(x)), [9, 16])
    for fn in (mx.grad(lambda x: square(x).sum()), lambda x: mx.jvp(square, [x], [x])):
        with pytest.raises(interop.InteropError, match="mlx cannot differentiate"):
            fn(x)
    assert_array_equal(kit.read(mx.grad(lambda x: (square(mx.stop_gradient(x)) * x).sum())(x)), [9, 16])


@pytest.mark.needs("jax", "tensorflow")
def test_a_gradient_that_tensorflow_cannot_differentiate():
    import jax
    import tensorflow as tf

    resize = interop.wrap(lambda x: tf.image.resize(x[None, :, None], (1, 4))[0, :, 0] + x[0], "tensorflow")
    x = jax.numpy.asarray(X)
    assert_close(jax.jacfwd(resize)(x), jax.jacrev(resize)(x))
    with pytest.raises(interop.InteropError, match="leaves out a term"):
        jax.hessian(lambda x: (resize(x) ** 2).sum())(x)


@pytest.mark.needs("jax", "tensorflow")
@pytest.mark.parametrize("compiled", [False, True])
def test_cross_entropy_with_labels_that_move(compiled):
    import jax
    import tensorflow as tf

    def hessian(labels):
        def entropy(x):
            return tf.nn.softmax_cross_entropy_with_logits(labels(x), x)

        fn = tf.function(entropy, autograph=False) if compiled else entropy
        return jax.hessian(interop.wrap(fn, "tensorflow"))(jax.numpy.asarray(X))

    assert_close(hessian(lambda x: X / 7), jax.hessian(jax.nn.logsumexp)(X))
    with pytest.raises(interop.InteropError, match="leaves out a term"):
        hessian(lambda x: tf.nn.softmax(x * x / 9))


@pytest.mark.needs("jax", "paddle")
def test_paddles_division_and_fused_gradients():
    import jax
    import paddle

    x = jax.numpy.asarray(X)
    pairs = [
        (lambda x: paddle.ones([2]) / x, lambda x: 1 / x),
        (paddle.nn.functional.softmax, jax.nn.softmax),
        (lambda x: x.cumsum(0).max() ** 2, lambda x: x.cumsum(0).max() ** 2),
    ]
    for ours, own in pairs:
        for mode in (jax.jacfwd, jax.hessian):
            assert_close(mode(interop.wrap(ours, "paddle"))(x), mode(own)(x), atol=1e-5)
    log_softmax = interop.wrap(paddle.nn.functional.log_softmax, "paddle")
    assert_close(jax.jacfwd(log_softmax)(x), jax.jacfwd(jax.nn.log_softmax)(x))
    with pytest.raises(interop.InteropError, match="log_softmax"):
        jax.hessian(log_softmax)(x)


@pytest.mark.needs("tensorflow", "torch")
def test_vectorized_map():
    import tensorflow as tf

    square, x = interop.wrap(lambda x: x * x, "torch", out=lambda x: x), tf.constant(X)

    def slope(fn, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = fn(x)
        return tape.gradient(y, x)

    assert_array_equal(tf.vectorized_map(lambda x: slope(square, x), x), [6, 8])
    assert_array_equal(slope(lambda x: tf.map_fn(square, x), x), [6, 8])
    for fn in (square, tf.function(square)):
        with pytest.raises(LookupError, match=r"tf\.map_fn"):
            slope(lambda x, fn=fn: tf.vectorized_map(fn, x), x)


@pytest.mark.needs("tensorflow", "torch")
def test_a_sparse_argument_under_a_tape_outside_its_function():
    import tensorflow as tf

    product = interop.wrap(lambda a, x: a @ x, "torch", out=lambda a, x: x)
    values, x = tf.constant(X), tf.constant(X * 2)

    def matrix(values):
        return tf.SparseTensor([[0, 1], [1, 0]], values, [2, 2])

    given = tf.function(product)
    nested = tf.function(lambda a, x: given(a, x), autograph=False)
    built = tf.function(lambda values, x: product(matrix(values * 1), x), autograph=False)
    for fn in (lambda: given(matrix(values), x), lambda: nested(matrix(values), x), lambda: built(values, x)):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = fn()
        assert_array_equal(tape.gradient(y, x), [4, 3])
        with (
            tf.GradientTape() as tape,
            pytest.raises(interop.InteropError, match="sparse and needs a gradient"),
        ):
            (tape.watch(values), fn())


@pytest.mark.needs("jax", "torch")
def test_wide_types_that_are_turned_off_between_the_passes():
    import jax
    import torch

    with jax.enable_x64():
        y = interop.wrap(lambda x: x * x, "jax")(torch.ones(2, dtype=torch.float64, requires_grad=True))
    with pytest.raises(interop.InteropError, match="64-bit types turned off"):
        y.sum().backward()
    with jax.enable_x64():
        y, pull = jax.vjp(interop.wrap(lambda x: x * x, "torch"), X.astype(np.float64))
        assert_allclose(pull(y)[0], 2 * X**3)
    with pytest.raises(interop.InteropError, match="64-bit types turned off"):
        pull(y)
