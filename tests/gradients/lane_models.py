"""Real models, trained from every other framework with its own optimiser, beside training in their own."""

import os

import numpy as np
import pytest
from models import MODELS, MOMENTUM, RATE

import interop
import interop.testing

STEPS = 4
KERAS = os.environ.get("KERAS_BACKEND", "tensorflow")
OWNERS = {"keras": KERAS, "flax": "jax", "paddle": "paddle"}
# Paddle's batch norm gives the second, and torch's compiler the third at any graph break.
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore:When training, we now", "ignore:The .grad attribute"
)


def in_torch(loss, params, state, batch, is_compiled):
    import torch

    optimiser = torch.optim.SGD([x.requires_grad_() for x in params.values()], RATE, MOMENTUM)
    torch.compiler.reset()
    loss = torch.compile(loss, backend="aot_eager") if is_compiled else loss
    while True:
        optimiser.zero_grad()
        value, state = loss(params, state, batch, torch.mean)
        value.backward()
        optimiser.step()
        yield params, state


def in_jax(loss, params, state, batch, is_compiled):
    import jax
    import optax

    optimiser = optax.sgd(RATE, MOMENTUM)

    def step(params, state, moments, batch):
        gradients, state = jax.grad(loss, has_aux=True)(params, state, batch, jax.numpy.mean)
        updates, moments = optimiser.update(gradients, moments)
        return optax.apply_updates(params, updates), state, moments

    step, moments = jax.jit(step) if is_compiled else step, optimiser.init(params)
    while True:
        params, state, moments = step(params, state, moments, batch)
        yield params, state


def in_tensorflow(loss, params, state, batch, is_compiled):
    import tensorflow as tf

    params = {name: tf.Variable(x) for name, x in params.items()}
    moments = {name: tf.Variable(tf.zeros_like(x)) for name, x in params.items()}

    def step(state, batch):
        with tf.GradientTape() as tape:
            value, state = loss(params, state, batch, tf.reduce_mean)
        for name, gradient in tape.gradient(value, params).items():
            handles = {"var": params[name].handle, "accum": moments[name].handle}
            tf.raw_ops.ResourceApplyMomentum(**handles, lr=RATE, grad=gradient, momentum=MOMENTUM)
        return state

    step = tf.function(step) if is_compiled else step
    while True:
        state = step(state, batch)
        yield params, state


def in_paddle(loss, params, state, batch, is_compiled):
    import paddle

    params = {name: paddle.base.framework.EagerParamBase.from_tensor(x) for name, x in params.items()}
    optimiser = paddle.optimizer.Momentum(RATE, MOMENTUM, list(params.values()))
    loss = paddle.jit.to_static(loss, full_graph=False, backend=None) if is_compiled else loss
    while True:
        optimiser.clear_grad()
        value, state = loss(params, state, batch, paddle.mean)
        value.backward()
        optimiser.step()
        yield params, state


TRAINERS = {"torch": in_torch, "jax": in_jax, "tensorflow": in_tensorflow, "paddle": in_paddle}


def snapshot(tree):
    return interop.to(tree, "numpy", copy=True)


def assert_same_moves(found, expected, start, step):
    """The first move is the gradient times the rate, and each later one adds a gradient to it."""
    assert found.keys() == expected.keys()
    for name, x in expected.items():
        move = x.astype(np.float64) - start[name]
        tolerance = 1e-3 * np.abs(move).max() + 1e-6
        np.testing.assert_allclose(found[name], x, 0, tolerance, err_msg=f"{name} at step {step}")


@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("name", "caller"),
    [(name, c) for name in MODELS for c in TRAINERS if c != OWNERS.get(name.split("_")[0], "torch")],
)
def test_training_matches_the_models_own_framework(name, caller, is_compiled):
    model, reference = MODELS[name](), MODELS[name]()
    apply, *initial = interop.functional(model.module)
    (params, state), random = snapshot(initial), np.random.default_rng(1)
    # The module keeps its initial weights, so a block that reads those gives wrong gradients.
    params = {key: x + random.normal(0, 0.2, x.shape).astype(x.dtype) for key, x in params.items()}

    def loss(params, state, batch, mean):
        result, state, *losses = apply(params, state, batch, **model.options)
        return sum(losses[0] if losses else (), mean((model.pick(result) - 1) ** 2)), state

    own_step = reference.stepper(params)
    steps = TRAINERS[caller](loss, *interop.to((params, state, model.batch), caller, copy=True), is_compiled)
    for step in range(STEPS):
        reference.seed(step)
        own_step()
        model.seed(step)
        found, expected = snapshot(next(steps)), snapshot(interop.functional(reference.module)[1:])
        assert_same_moves(found[0], expected[0], params, step)
        interop.testing.assert_close(found[1], expected[1], rtol=1e-4, atol=1e-5)
    assert np.mean([np.abs(x - params[key]).max() > 1e-4 for key, x in expected[0].items()]) > 0.8
    interop.testing.assert_close(interop.functional(model.module)[1:], tuple(initial), rtol=0, atol=0)
