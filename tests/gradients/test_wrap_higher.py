"""Forward mode, higher derivatives and batches under each caller, against its own results."""

import contextlib
import functools
import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import interop
from interop.testing import assert_close
from interop.testing.suite.expectations import differentiates

X, W = np.array([[0.5, 1.0], [1.5, 2.0], [0.2, 0.7]], np.float32), np.array([2.0, 3.0], np.float32)
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")  # which torch's forward mode uses


def called_from(name):
    return pytest.mark.among(
        lambda source, target: source.name == name != target.name and differentiates(target)
    )


def into_torch_from(*names):
    return pytest.mark.among(lambda source, target: source.name in names and target.name == "torch")


def fn(x, w):
    return x * x * x * w + w * w


def like(x, *others):
    return x


def jax_results(fn, x, w):
    import jax

    def total(x):
        return (fn(x, w) ** 2).sum()

    return [
        jax.jvp(fn, (x[0], w), (w, x[1])),
        jax.jacfwd(fn, (0, 1))(x[0], w),
        jax.hessian(total)(x[0]),
        jax.jacfwd(jax.jacfwd(total))(x[0]),
        jax.jacrev(jax.jacfwd(total))(x[0]),
        jax.linearize(total, x[0])[1](w),
        jax.vmap(jax.grad(lambda x, w: fn(x, w).sum(), (0, 1)), (0, None))(x, w),
        jax.hessian(lambda w: jax.vmap(fn, (1, None))(x.T, w).sum())(w),
        jax.vmap(jax.jacrev(fn), (0, None))(x, w),
        jax.vmap(jax.vmap(fn, (0, None)), (None, 0))(x, x),
    ]


@functools.cache
def jaxs_own_results():
    import jax

    return jax.jit(functools.partial(jax_results, fn))(X, W)  # one program compiles sooner than each op


@called_from("jax")
def test_jax(source, target):
    x, w = source.make(X), source.make(W)
    assert_close(jax_results(interop.wrap(fn, target.name, out=like), x, w), jaxs_own_results())


@into_torch_from("jax")
@pytest.mark.parametrize("vmap", ["rows", "batched"])
def test_jax_compiled(source, target, vmap):
    import jax

    def results(fn):
        looped = jax.grad(lambda x: jax.lax.scan(lambda x, _: (fn(x, W) / 9, None), x, length=2)[0].sum())
        return jax.jit(lambda x, w: [jax_results(fn, x, w), jax.jacfwd(jax.checkpoint(looped))(x[0])])(X, W)

    assert_close(results(interop.wrap(fn, "torch", out=like, vmap=vmap)), results(fn), rtol=1e-5, atol=1e-4)


@into_torch_from("jax")
def test_jax_needs_no_out_while_it_has_values(source, target):
    import jax

    wrapped = interop.wrap(lambda x: ((x**3).sum(), x.argmax()), "torch")
    assert_array_equal(jax.hessian(lambda x: wrapped(x)[0])(source.make(W)), [[12, 0], [0, 18]])
    x = source.make(W)
    assert_array_equal(jax.jit(lambda: jax.grad(lambda x: wrapped(x)[0])(x))(), [12, 27])
    z = source.make(W + np.complex64(1j))
    assert_close(
        jax.jvp(interop.wrap(lambda z: z * z.conj() * z, "torch"), (z,), (z * 1j,)),
        jax.jvp(lambda z: z * z.conj() * z, (z,), (z * 1j,)),
    )


@called_from("torch")
@pytest.mark.parametrize("vmap", ["rows", "batched"])
def test_torch(source, target, vmap):
    import torch
    from torch.autograd import forward_ad, functional
    from torch.func import grad, hessian, jacfwd, jacrev, jvp

    x, w = source.make(X), source.make(W)

    def results(fn):
        def total(x):
            return (fn(x, w) ** 2).sum()

        with forward_ad.dual_level():
            dual = tuple(forward_ad.unpack_dual(fn(forward_ad.make_dual(x[0].clone(), w), w)))
        return [
            dual,
            jvp(fn, (x[0], w), (w, x[1])),
            hessian(total)(x[0]),
            jacfwd(jacfwd(total))(x[0]),
            jacrev(jacfwd(total))(x[0]),
            functional.hessian(total, x[0]),
            functional.jvp(total, x[0], w),
            torch.vmap(grad(lambda x, w: fn(x, w).sum(), (0, 1)), (0, None))(x, w),
            jacrev(grad(lambda w: torch.vmap(fn, (1, None))(x.T, w).sum()))(w),
            torch.vmap(jacrev(fn), (0, None))(x, w),
        ]

    assert_close(results(interop.wrap(fn, target.name, vmap=vmap)), results(fn))


@called_from("torch")
def test_gradgradcheck(source, target):
    import torch

    inputs = [source.make(x.astype(np.float64)).requires_grad_() for x in (X[0], W)]
    with __import__("jax").enable_x64() if target.name == "jax" else contextlib.nullcontext():
        wrapped = interop.wrap(lambda x, w: (fn(x, w), x * w), target.name)
        assert torch.autograd.gradcheck(wrapped, inputs, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(wrapped, inputs, check_fwd_over_rev=True)


@called_from("tensorflow")
@pytest.mark.parametrize("compiled", [False, True])
def test_tensorflow(source, target, compiled):
    import tensorflow as tf

    def results(fn):
        def run(x, w):
            with tf.autodiff.ForwardAccumulator(x, w) as accumulator:
                with tf.GradientTape() as tape:
                    tape.watch(x)
                    y = fn(x, w) + x
                slope = tape.gradient(y, x)
            with tf.GradientTape() as outer:
                outer.watch(x)
                with tf.GradientTape() as inner:
                    inner.watch(x)
                    total = tf.reduce_sum(fn(x, w) ** 2)
                gradient = inner.gradient(total, x)
            return accumulator.jvp(y), accumulator.jvp(slope), outer.jacobian(gradient, x)

        return (tf.function(run, autograph=False) if compiled else run)(source.make(X[0]), source.make(W))

    wrapped = interop.wrap(fn, target.name, out=like)
    assert_close(results(wrapped), results(fn))


@into_torch_from("tensorflow")
def test_forward_mode_and_nested_tapes_around_a_tf_function(source, target):
    import tensorflow as tf

    x, unknown = source.make(W), [tf.TensorSpec([None])] * 2
    compiled = tf.function(interop.wrap(fn, "torch", out=like), unknown, autograph=False)
    with tf.autodiff.ForwardAccumulator(x, x) as accumulator:
        y = compiled(x, x)
    assert_close(accumulator.jvp(y), 4 * W**4 + 2 * W**2)
    with tf.GradientTape() as outer:
        outer.watch(x)
        (slope,) = source._pull(lambda x: [compiled(x, x)], [x], [tf.ones(2)])[1]
    assert_close(outer.gradient(slope, x), 12 * W**2 + 2)


@pytest.mark.among(lambda source, target: source.name in ("jax", "torch") and target.name == "numpy")
def test_a_batched_function_is_called_once(source, target):
    shapes = []

    def cube(x):
        shapes.append(x.shape)
        return x**3

    wrapped = interop.wrap(
        cube, "numpy", out=like, vjp=lambda args, _, c: (3 * args[0] ** 2 * c,), vmap="batched"
    )
    transforms = __import__("jax") if source.name == "jax" else __import__("torch").func
    found = transforms.vmap(transforms.vmap(transforms.grad(wrapped)))(source.make(X))
    assert_allclose(source.read(found), 3 * X**2, rtol=1e-6)
    assert shapes == [X.shape]
    summing = interop.wrap(lambda x: x.sum(keepdims=True), "numpy", out=like, vmap="batched")
    with pytest.raises(interop.InteropError, match=r"out= says|leading axis"):
        transforms.vmap(summing)(source.make(X))


@into_torch_from("jax")
@pytest.mark.parametrize("compiled", [False, True])
def test_randomness_that_cannot_be_replayed_is_right_or_raises(source, target, compiled):
    import jax
    import torch

    own = torch.Generator().manual_seed(0)
    dropout = interop.wrap(lambda x: x * torch.randint(2, (2,), generator=own), "torch", out=like)
    both = (jax.jit if compiled else lambda f: f)(lambda x: jax.jvp(dropout, (x,), (x,)))
    outcomes = set()
    for _ in range(30):
        try:
            outcomes.add(np.array_equal(*both(source.make(W))))
        except Exception as error:
            outcomes.add("refused" if "did not repeat" in str(error) else error)
    assert outcomes == {True, "refused"}


@into_torch_from("jax")
def test_a_torch_function_that_differentiates_only_once_is_refused(source, target):
    import jax
    import torch

    for backward in (
        torch.autograd.function.once_differentiable(lambda ctx, c: c * 2),
        lambda ctx, c: torch.from_numpy(c.detach().numpy() * 2),
    ):
        methods = {"forward": staticmethod(lambda ctx, x: x * 2), "backward": staticmethod(backward)}
        double = type("Double", (torch.autograd.Function,), methods)
        with pytest.raises(interop.InteropError, match="only once"):
            jax.jacfwd(interop.wrap(lambda x, double=double: double.apply(x) + x * x, "torch"))(
                source.make(W)
            )


@pytest.mark.needs("torch")
@pytest.mark.parametrize(
    ("vjp", "message"),
    [
        (lambda args, result, c: c, "gave a numpy.ndarray"),
        (lambda args, result, c: (c, c), "does not have the entries"),
        (lambda args, result, c: (c[:1],), r"shape \(1,\) for args\[0\]"),
    ],
)
def test_a_wrong_vjp_is_explained(vjp, message):
    x = interop.to(W, "torch", copy=True).requires_grad_()
    with pytest.raises(interop.InteropError, match=message):
        interop.wrap(np.sin, "numpy", vjp=vjp)(x).sum().backward()


@pytest.mark.needs("torch")
def test_a_vjp_gives_first_derivatives_of_positional_arguments_only():
    import torch

    x = torch.ones(2, requires_grad=True)
    for backend in ("numpy", "torch"):
        wrapped = interop.wrap(lambda x, by=1: x * by, backend, vjp=lambda args, result, c: (7 * c,))
        (gradient,) = torch.autograd.grad(wrapped(x).sum(), x, create_graph=True)
        assert gradient.tolist() == [7, 7]
        with pytest.raises(interop.InteropError, match="first derivatives at most"):
            gradient.sum().backward()
        with pytest.raises(interop.InteropError, match="by position"):
            wrapped(x, by=x).sum().backward()


@into_torch_from("jax", "tensorflow")
def test_a_constant_sparse_argument_of_a_compiled_function(source, target):
    matrix = source.make_sparse(np.array([[0, 1], [2, 0]], np.float32), "coo")
    product = interop.wrap(lambda a, x: a @ x, "torch", out=lambda a, x: x)
    module = __import__(source.name)
    compile = module.jit if source.name == "jax" else lambda f: module.function(f, autograph=False)
    inside = compile(lambda a, x: source._pull(lambda x: [product(a, x)], [x], [x])[1][0])
    assert_array_equal(inside(matrix, source.make(W)), [6, 2])
    assert_array_equal(
        source._pull_arrays(lambda x: [compile(product)(matrix, x)], [W], [W]), [[[3, 4]], [[6, 2]]]
    )


@interop.wrap("numpy")
def decorated(x):
    return x + 1


def test_a_wrapped_function_pickles_and_binds():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    assert_array_equal(pickle.loads(pickle.dumps(interop.wrap(np.sin, "numpy")))(W), np.sin(W))
    assert list(inspect.signature(decorated).parameters) == inspect.getfullargspec(decorated).args == ["x"]
    owner = type("Owner", (), {"scale": 2, "times": interop.wrap(lambda self, x: self.scale * x, "numpy")})()
    assert_array_equal(owner.times(W), 2 * W)


def test_wrong_options_are_refused():
    with pytest.raises(ValueError, match="batched"):
        interop.wrap(np.sin, "numpy", vmap="batch")
    with pytest.raises(TypeError, match="vjp="):
        interop.wrap(np.sin, "numpy", vjp=1)
