"""torch's own modes and transforms around a call, and Paddle's."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from interop.testing.suite.expectations import differentiates

others = pytest.mark.among(lambda kit: kit.name != "torch" and differentiates(kit))


@pytest.mark.needs("torch")
@others
def test_func_transforms(kit):
    import torch
    from torch.func import grad, jacrev, vmap

    xs, w = torch.arange(6.0).reshape(2, 3), torch.tensor([1.0, 2.0], requires_grad=True)

    def results(fn):
        def total(x, w):
            return fn(x, w).sum()

        batched = vmap(total, (1, None))
        return (
            grad(total, (0, 1))(xs[:, 1], w),
            vmap(grad(total), (1, None))(xs, w),
            grad(lambda x: batched(x, w).sum())(xs),
            torch.autograd.grad(batched(xs, w).sum(), w),
            jacrev(fn)(xs[:, 2], w),
        )

    torch.testing.assert_close(
        results(interop.wrap(lambda x, w: x * x * w, kit.name)), results(lambda x, w: x * x * w)
    )


@pytest.mark.needs("torch", "jax")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_modes_that_are_refused():
    import torch

    cube, x = interop.wrap(lambda x: x**3, "jax"), torch.ones(2)
    if hasattr(torch.jit, "trace"):  # later releases have dropped it
        with pytest.raises(interop.InteropError, match=r"torch\.jit\.trace"):
            torch.jit.trace(lambda x: cube(x), x)


@pytest.mark.among(lambda source, target: source is not target and differentiates(source, target))
def test_a_second_derivative_through_the_cotangent_alone(source, target):
    square, ones = interop.wrap(lambda x: x * x, target.name), np.ones(2, np.float32)

    def slope(x, w):
        return source._pull(lambda x: [square(x) * w + x * w], [x], [source.make(ones)])[1]

    constant = source.make(ones)
    if source.name in ("torch", "paddle"):
        constant = (constant.requires_grad_() if source.name == "torch" else _tracked(constant)) * 1
    assert_array_equal(source._pull_arrays(lambda w: slope(constant, w), [ones], [ones])[1], [[3, 3]])


def _tracked(x):
    x.stop_gradient = False
    return x


@pytest.mark.needs("torch")
@others
def test_a_torch_function_differentiates_in_any_ambient_mode(kit):
    import torch

    wrapped, x = interop.wrap(lambda x: [x * x], "torch"), np.array([1, 2], np.float32)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_array_equal(kit._pull_arrays(wrapped, [x], [x])[1], [[2, 8]])


@pytest.mark.needs("torch", "jax")
def test_callers_modes():
    import torch
    from torch.utils.checkpoint import checkpoint

    product, x = interop.wrap(lambda x, w: x * x * w, "jax"), torch.tensor([1.0, 2.0], requires_grad=True)
    with torch.inference_mode():
        frozen = product(x, x)
    with torch.no_grad():
        assert not product(x, x).requires_grad
    for reentrant in (True, False):
        x.grad = None
        checkpoint(lambda x: product(x, frozen), x, use_reentrant=reentrant).sum().backward()
        assert x.grad.tolist() == [2, 32]


@pytest.mark.needs("torch")
@others
def test_closed_over_weights_are_left_alone(kit):
    import torch

    layer, x = torch.nn.Linear(2, 2), np.ones(2, np.float32)
    _, (gradient,) = kit._pull_arrays(interop.wrap(lambda x: [layer(x)], "torch"), [x], [x])
    assert_array_equal(gradient, layer.weight.detach().sum(0))
    assert layer.weight.grad is None


@pytest.mark.needs("paddle", "jax")
def test_paddle_static_graphs_are_refused():
    import paddle

    square = interop.wrap(lambda x: x * x, "jax")

    def model(x):
        return square(x)

    with pytest.raises(Exception, match="Paddle's static graphs"):
        paddle.jit.to_static(model, full_graph=True)(paddle.ones([2]))
    assert paddle.in_dynamic_mode()


@pytest.mark.needs("paddle")
def test_a_sparse_tensor_from_paddle_to_paddle():
    import paddle

    densify, x = interop.wrap(lambda x: x.to_dense(), "paddle"), paddle.eye(2)
    assert densify(x.to_sparse_coo(2)).tolist() == [[1, 0], [0, 1]]
    densify(_tracked(x).to_sparse_coo(2)).sum().backward()
    assert x.grad.tolist() == [[1, 0], [0, 1]]


@pytest.mark.needs("torch", "jax")
def test_an_argument_without_a_gradient_in_inference_mode():
    import jax
    import torch

    product, x = interop.wrap(lambda x, w: (x * w).sum(), "torch"), jax.numpy.array([1.0, 2.0])
    with torch.inference_mode():
        assert jax.grad(product)(x, x + 2).tolist() == [3, 4]
        assert jax.grad(product)(x, np.float32([5, 6])).tolist() == [5, 6]
