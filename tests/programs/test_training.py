"""Whole programs, each beside the same program in one framework."""

import copy

import numpy as np
import pytest

from interop import to
from interop.testing.samples import assert_same
from interop.testing.suite.expectations import among

pytestmark = pytest.mark.needs("torch")
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(32, 16)).astype("f4"), RANDOM.normal(size=(32, 16)).astype("f4")


def train_keeping_the_best(keep):
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.BatchNorm1d(32), torch.nn.Linear(32, 16))
    optimiser, losses, best = torch.optim.SGD(model.parameters(), 0.1), [], None
    for step in range(20):
        loss = (model(torch.tensor(X)) - torch.tensor(Y)).square().mean()
        if loss.item() < min(losses, default=np.inf):
            best = keep(model.state_dict())
        losses.append(loss.item())
        optimiser.zero_grad()
        (loss if step < 10 else -loss).backward()  # the second half goes wrong
        optimiser.step()
    assert 0 < np.argmin(losses) < 19
    return best


@among(lambda kit: kit.capabilities.memory == "immutable")
def test_the_best_weights_are_kept_in_another_framework(kit):
    found, expected = (
        train_keeping_the_best(lambda state: to(state, kit.name)),
        train_keeping_the_best(copy.deepcopy),
    )
    assert list(found) == list(expected)
    for name, tensor in expected.items():
        assert kit.read(found[name]).tolist() == tensor.tolist(), name


@pytest.mark.needs("tensorflow", "keras")
def test_a_keras_layer_keeps_the_weights_that_it_was_given():
    import keras
    import torch

    linear, layer = torch.nn.Linear(16, 16), keras.layers.Dense(16)
    layer.build((None, 16))
    expected = linear(torch.tensor(X)).detach().numpy()
    layer.set_weights(to([linear.weight.T, linear.bias], "tensorflow"))
    linear(torch.tensor(X)).sum().backward()
    torch.optim.SGD(linear.parameters(), 0.1).step()
    np.testing.assert_allclose(layer(X), expected, atol=1e-5)


@pytest.mark.needs("jax")
@among(lambda kit: kit.name in ("numpy", "torch", "paddle"))
def test_one_buffer_feeds_a_jitted_step_that_runs_behind(kit):
    import jax

    @jax.jit
    def step(total, x):  # slow enough that the loop is ahead when x is read
        slow = jax.lax.fori_loop(
            0, 20, lambda _, m: jax.numpy.tanh(m @ m), jax.numpy.ones((128, 128)) + total
        )
        return total + (x * slow[0, 0]).mean()

    buffer, total = kit.make(np.zeros((64, 64), "f4")), jax.numpy.float32(200 * 201)
    for _ in range(200):
        next(iter(kit.later_writes().values()))(buffer)
        total = step(total, to(buffer, "jax"))
    assert float(total) == 200 * 201 / 2


def mixed_precision(cast):
    import torch

    torch.manual_seed(0)
    weights = {"first": torch.randn(16, 32) / 4, "second": torch.randn(32, 16) / 6}
    optimiser = torch.optim.Adam([weight.requires_grad_() for weight in weights.values()], 0.01)
    for _ in range(20):
        low = cast({**weights, "x": torch.tensor(X)}, torch.bfloat16)
        output = cast({"y": (low["x"] @ low["first"]).relu() @ low["second"]}, torch.float32)["y"]
        optimiser.zero_grad()
        (output - torch.tensor(Y)).square().mean().backward()
        optimiser.step()
    return [weight.detach().numpy() for weight in weights.values()]


def test_mixed_precision_in_torch():
    found = mixed_precision(lambda tree, dtype: to(tree, "torch", dtype=dtype))
    expected = mixed_precision(lambda tree, dtype: {name: x.to(dtype) for name, x in tree.items()})
    for weight, native in zip(found, expected, strict=True):
        assert_same(weight, native)


@pytest.mark.needs("jax")
def test_mixed_precision_in_jax():
    import jax

    def train(cast):
        def loss(weight):
            low = cast({"w": weight, "x": jax.numpy.asarray(X)}, "bfloat16")
            return ((cast(low["x"] @ low["w"], "float32") - Y) ** 2).mean()

        step, weight = jax.jit(lambda weight: weight - jax.grad(loss)(weight)), jax.numpy.eye(16)
        for _ in range(20):
            weight = step(weight)
        return np.asarray(weight)

    found = train(lambda tree, dtype: to(tree, "jax", dtype=dtype))
    assert_same(found, train(lambda tree, dtype: jax.tree.map(lambda x: x.astype(dtype), tree)))
    assert not np.allclose(found, np.eye(16))
