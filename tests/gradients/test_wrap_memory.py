"""What is shared across the boundary, and what in-place changes on either side can reach."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import interop
from interop.testing.suite.expectations import differentiates

LARGE = 50_000
WRITABLE = ("torch", "paddle")
foreign_pairs = pytest.mark.among(
    lambda source, target: source is not target and differentiates(source, target)
)
writable_callers = pytest.mark.among(lambda source, target: source.name in WRITABLE)


def leaf(kit, values):
    x = kit.make(np.asarray(values, np.float32))
    if kit.name == "torch":
        return x.requires_grad_()
    x.stop_gradient = False
    return x


def exp(x):
    return x.exp() if hasattr(x, "exp") else np.e**x


@foreign_pairs
@pytest.mark.among(lambda source, target: target.capabilities.memory == "immutable")
def test_only_an_immutable_argument_is_shared_with_an_immutable_framework(source, target):
    x = source.make(np.ones(LARGE, np.int32))  # floats may arrive as tracers, which show no address
    is_shared = interop.wrap(target.address, target.name)(x) == source.address(x)
    assert is_shared == (source.capabilities.memory == "immutable")


@pytest.mark.needs("torch", "jax")
def test_fresh_results_are_shared():
    import jax
    import jax.numpy as jnp
    import torch

    addresses = []

    def noted(y):
        addresses.append(y.data_ptr() if torch.is_tensor(y) else y.unsafe_buffer_pointer())
        return y

    double = jax.custom_vjp(lambda x: x * 2)
    double.defvjp(lambda x: (noted(x * 2), None), lambda _, seed: (noted(seed * 2),))
    x = torch.ones(LARGE, requires_grad=True)
    y = interop.wrap(double, "jax")(x)
    assert [y.data_ptr(), torch.autograd.grad(y.sum(), x)[0].data_ptr()] == addresses
    result = interop.wrap(lambda x: noted(x * 2), "torch")(jnp.ones(LARGE))
    has_storage_counts = os.environ.get("INTEROP_PUBLIC_ROUTES") != "1"
    assert (result.unsafe_buffer_pointer() == addresses[-1]) == has_storage_counts


@pytest.mark.among(lambda source, target: target.name in WRITABLE and differentiates(source))
@pytest.mark.parametrize("size", [2, LARGE])
def test_the_function_may_work_in_place(source, target, size):
    wrapped, ones = interop.wrap(lambda x: [x.add_(x + x)], target.name), np.ones(size, np.float32)
    x = source.make(ones)
    _, (gradient,) = source._pull(wrapped, [x], [source.make(ones)])
    assert_array_equal(source.read(gradient), 3 * ones)
    assert_array_equal(interop.to(x, "numpy"), ones)


@pytest.mark.needs("torch", "jax")
def test_donation_does_not_reach_the_caller():
    import jax
    import torch

    x = torch.ones(LARGE)
    y = interop.wrap(jax.jit(lambda x: x + 1, donate_argnums=0), "jax")(x)
    assert (x.unique().tolist(), y.unique().tolist()) == ([1], [2])


@pytest.mark.needs("torch", "tensorflow")
def test_variables_do_not_reach_the_caller():
    import tensorflow as tf
    import torch

    x, variable = torch.ones(LARGE), tf.Variable([1.0])
    y = interop.wrap(lambda x: tf.Variable(x).assign_add(x), "tensorflow")(x)
    assert (x.unique().tolist(), y.unique().tolist()) == ([1], [2])
    assert not interop.wrap(lambda x: hasattr(x, "assign"), "tensorflow")(variable)


@foreign_pairs
@writable_callers
def test_an_argument_changed_before_the_backward_pass(source, target):
    argument = leaf(source, [1, 2]) * 1
    y = interop.wrap(lambda x: x * x, target.name)(argument)
    argument.add_(argument)
    with pytest.raises(Exception, match="argument of a wrapped function was modified"):
        y.sum().backward()


@foreign_pairs
@writable_callers
@pytest.mark.parametrize("size", [2, LARGE])
def test_a_result_changed_before_the_backward_pass(source, target, size):
    x = leaf(source, np.ones(size))
    saved, same = interop.wrap(lambda x: (exp(x), x), target.name)(x)
    saved.add_(same.add_(same.detach() + 1))
    saved.sum().backward()
    assert_allclose(source.read(x.grad), np.e + 1, rtol=1e-5)
    assert_array_equal(source.read(x.detach()), 1)


@foreign_pairs
@writable_callers
def test_gradients_accumulate_apart(source, target):
    a, b, seed = (leaf(source, np.ones(LARGE)) for _ in range(3))
    add = interop.wrap(lambda a, b: a + b, target.name)
    add(a, b).backward(seed.detach())
    add(a, b.detach()).backward(seed.detach())
    assert [np.unique(source.read(x)).tolist() for x in (a.grad, b.grad, seed.detach())] == [[2], [1], [1]]


@foreign_pairs
@writable_callers
def test_backward_twice(source, target):
    x = leaf(source, [1, 2])
    square, triple = interop.wrap(lambda x: (x * x, x * 3), target.name)(x)
    square.sum().backward(retain_graph=True)
    triple.sum().backward()
    assert_array_equal(source.read(x.grad), [5, 7])
    with pytest.raises(Exception, match="second time|twice|TensorWrappers"):
        square.sum().backward()


@foreign_pairs
@writable_callers
def test_hooks_on_either_side_are_heard(source, target):
    x = leaf(source, [[1, 2], [3, 4]])
    argument = x.T
    argument.register_hook(lambda gradient: gradient * 10)
    y = interop.wrap(lambda x: x * x, target.name)(argument)
    y.register_hook(lambda gradient: gradient * 2)
    (y.T * x.detach()).sum().backward()
    assert_array_equal(source.read(x.grad), [[40, 160], [360, 640]])


@pytest.mark.needs("torch")
@pytest.mark.among(lambda kit: kit.name != "torch" and differentiates(kit))
def test_a_view_of_a_weight_is_copied(kit):
    import torch

    weight, array = torch.ones(LARGE), np.ones(LARGE, np.float32)
    results = interop.wrap(lambda x: (weight[:], torch.from_numpy(array)), "torch")(kit.make(array[:1]))
    weight.zero_()
    array[:] = 0
    assert all(kit.read(y).all() for y in results)


@pytest.mark.needs("torch", "tensorflow")
def test_a_function_that_keeps_an_argument_can_copy_it():
    import tensorflow as tf
    import torch

    x, variable = torch.ones(LARGE), tf.Variable(tf.zeros(LARGE))
    interop.wrap(lambda x: variable.assign(interop.to(x, "tf", copy=True)), "tensorflow")(x)
    x.zero_()
    assert variable.numpy().all()
