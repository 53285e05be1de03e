"""How wrap reads its own arguments and those of a call."""

import collections
import dataclasses
import inspect

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from interop.testing.suite.expectations import differentiates
from interop.testing.suite.isolation import run_isolated

ONE_TWO = np.array([1, 2], np.float32)
foreign_pairs = pytest.mark.among(
    lambda source, target: source is not target and differentiates(source, target)
)


@pytest.mark.parametrize(
    "decorator", [lambda: interop.wrap("np"), lambda: interop.wrap(backend="numpy"), lambda: interop.wrap(np)]
)
def test_decorator(decorator):
    @decorator()
    def scale(x, by=2):
        """Scales."""
        x *= by
        return x

    assert (scale.__name__, scale.__doc__, str(inspect.signature(scale))) == ("scale", "Scales.", "(x, by=2)")
    assert_array_equal(scale(ONE_TWO, by=3), [3, 6])
    assert_array_equal(ONE_TWO, [1, 2])


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: interop.wrap(abs), TypeError, "needs the backend"),
        (lambda: interop.wrap(), TypeError, "needs the backend"),
        (lambda: interop.wrap("numpy", abs), TypeError, "first given a str"),
        (lambda: interop.wrap("numpy")(3), TypeError, "given a int"),
        (lambda: interop.wrap(abs, "nupmy"), ValueError, "Did you mean 'numpy'"),
    ],
)
def test_bad_arguments(call, kind, message):
    with pytest.raises(kind, match=message) as raised:
        call()
    assert isinstance(raised.value, interop.InteropError)


def test_wrapping_imports_no_framework():
    code = """
        import sys, numpy, interop.backend
        assert "interop._gradients" not in sys.modules
        interop.wrap(abs, "numpy")(numpy.ones(2))
        print({"torch", "jax", "tensorflow", "paddle"} & set(sys.modules))
    """
    assert run_isolated(code).strip() == "set()"


@foreign_pairs
def test_methods_and_container_types(source, target):
    Pair = collections.namedtuple("Pair", "value label")

    @dataclasses.dataclass
    class State:
        position: object

    class Model:
        gain = 3

        @interop.wrap(target.name)
        def step(self, state):
            return Pair(State(state.position * self.gain), "done")

    def call(x):
        result = Model().step(State(x))
        assert (type(result), type(result.value), result.label) == (Pair, State, "done")
        return [result.value.position]

    assert_array_equal(source._pull_arrays(call, [ONE_TWO], [ONE_TWO])[1], [[3, 6]])


@foreign_pairs
def test_constants_of_numpy_and_of_the_functions_framework(source, target):
    array, own = ONE_TWO.copy(), target.make(ONE_TWO * 10)
    wrapped = interop.wrap(lambda a, x, b: [a * x * b, np.arange(2, dtype=np.int32)], target.name)

    def call(x):
        y, numbers = wrapped(array, x, own)
        array[:] = 0
        assert interop.backend_of(numbers) == source.name
        return [y]

    assert_array_equal(source._pull_arrays(call, [ONE_TWO], [np.ones(2, np.float32)])[1], [[10, 40]])


@foreign_pairs
def test_calls_nest(source, target):
    inner = interop.wrap(lambda x: x * x, source.name)
    outer = interop.wrap(lambda x: [inner(x + x) * x], target.name)
    if source.name != "paddle":
        assert_array_equal(source._pull_arrays(outer, [ONE_TWO], [ONE_TWO])[1], [[12, 96]])
        return
    with pytest.raises(OSError, match=r"while another paddle\.grad is running"):
        source._pull_arrays(outer, [ONE_TWO], [ONE_TWO])
    x = source.make(ONE_TWO)
    x.stop_gradient = False
    outer(x)[0].backward(source.make(ONE_TWO))
    assert_array_equal(source.read(x.grad), [12, 96])


@foreign_pairs
def test_the_functions_own_error_passes_through(source, target):
    def fail(x):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        source._pull_arrays(interop.wrap(fail, target.name), [ONE_TWO], [ONE_TWO])


@pytest.mark.among.with_args(differentiates)
def test_a_numpy_function_gives_values_and_refuses_gradients(kit):
    wrapped = interop.wrap(lambda x: [np.cumsum(x)], "numpy")
    assert_array_equal(kit.read(wrapped(kit.make(ONE_TWO))[0]), [1, 3])
    with pytest.raises(Exception, match="numpy, which does not differentiate"):
        kit._pull_arrays(wrapped, [ONE_TWO], [ONE_TWO])


@pytest.mark.among.with_args(differentiates)
def test_calls_without_tensors(kit):
    assert type(interop.wrap(lambda x: x * x, kit.name)(np.float32(3))) is np.ndarray
    assert kit.is_tensor(interop.wrap(lambda n: kit.make(np.ones(n, np.float32)), kit.name)(3))


@pytest.mark.needs("torch", "jax", "paddle")
def test_mixed_frameworks_are_refused():
    import paddle
    import torch

    with pytest.raises(interop.InteropError, match=r"args\[0\] is a torch .* kwargs\['b'\]\[0\] is a paddle"):
        interop.wrap(lambda a, b: a, "jax")(torch.ones(1), b=[paddle.ones([1])])
    with pytest.raises(interop.InteropError, match=r"args\[1\] is a torch tensor that requires a gradient"):
        interop.wrap(lambda a, b: a, "torch")(paddle.ones([1]), torch.ones(1, requires_grad=True))


@pytest.mark.needs("torch", "jax")
def test_random_keys_and_boxed_variables():
    import jax
    import torch

    class Box:
        value = torch.ones(2, requires_grad=True)

        def __array__(self, dtype=None, copy=None):
            return self.value.detach().numpy()

    key = jax.random.key(0)
    interop.wrap(lambda x, key: x * jax.random.normal(key, (2,)), "jax")(Box(), key).sum().backward()
    assert_array_equal(Box.value.grad, jax.random.normal(key, (2,)))


@pytest.mark.needs("torch", "tensorflow")
def test_sparse_tensors_are_constants():
    import tensorflow as tf
    import torch

    product = interop.wrap(tf.sparse.sparse_dense_matmul, "tensorflow")
    matrix, x = torch.tensor([[0.0, 2], [3, 0]]).to_sparse(), torch.ones(2, 1, requires_grad=True)
    product(matrix, x).sum().backward()
    assert x.grad.tolist() == [[3], [2]]
    with pytest.raises(interop.InteropError, match=r"args\[0\] is sparse and needs a gradient"):
        product(matrix.requires_grad_(), x)
    sparsify = interop.wrap(tf.sparse.from_dense, "tensorflow")
    assert sparsify(x.detach()).is_sparse
    with pytest.raises(interop.InteropError, match="result is sparse and has a gradient"):
        sparsify(x)


@pytest.mark.among(lambda source, target: target.name in ("torch", "tensorflow", "paddle"))
@foreign_pairs
def test_the_sparse_gradient_of_a_lookup(source, target):
    def look_up(table, rows):
        module = __import__(target.name)
        if target.name == "tensorflow":
            return module.gather(table, rows)
        return module.nn.functional.embedding(rows, table, sparse=True)

    rows, wrapped = source.make(np.array([2, 0, 2], np.int32)), interop.wrap(look_up, target.name)
    ones = np.ones((3, 1), np.float32)
    assert_array_equal(
        source._pull_arrays(lambda t: [wrapped(t, rows)], [ones], [ones])[1], [[[1], [0], [2]]]
    )


@pytest.mark.needs("torch", "jax")
def test_narrowing_is_undone_for_the_gradient():
    import jax
    import jax.numpy as jnp
    import torch

    x = torch.tensor([1, 2], dtype=torch.float64, requires_grad=True)
    with pytest.warns(interop.PrecisionWarning):
        y = interop.wrap(lambda x: x * x, "jax")(x)
    y.sum().backward()
    assert (x.grad.dtype, x.grad.tolist()) == (torch.float64, [2, 4])
    wide = interop.wrap(lambda x: (x.double() ** 2).sum(), "torch")
    with pytest.warns(interop.PrecisionWarning):
        assert jax.grad(wide)(jnp.array([1.0, 2.0])).tolist() == [2, 4]


@foreign_pairs
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision(source, target, dtype):
    import ml_dtypes

    x = ONE_TWO.astype(getattr(ml_dtypes, dtype, dtype))
    wrapped = interop.wrap(lambda x: [interop.spec(x).dtype == dtype and x], target.name)
    assert_array_equal(source._pull_arrays(wrapped, [x], [x])[1][0], x, strict=True)


@foreign_pairs
def test_an_unused_output_does_not_spoil_the_gradient(source, target):
    wrapped = interop.wrap(lambda x: (x + x, x**0.5), target.name)
    zero = np.zeros(2, np.float32)
    assert_array_equal(source._pull_arrays(lambda x: wrapped(x)[:1], [zero], [ONE_TWO])[1], [[2, 4]])
