"""Keras's regularisers and recomputation, and Flax's variables."""

import numpy as np
import pytest

import interop
from interop.testing import assert_close

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
needs_keras = pytest.mark.needs("tensorflow", "keras", "torch")
needs_flax = pytest.mark.needs("jax", "flax", "torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:(keras|flax)")


def keras_model(is_functional):
    import keras

    layers = [
        keras.layers.Dense(3, "tanh", kernel_regularizer="l2", activity_regularizer="l1"),
        keras.layers.Dense(2, "tanh", bias_regularizer="l1"),
    ]
    inputs = keras.Input((3,))
    return (
        keras.Model(inputs, layers[1](layers[0](inputs)))
        if is_functional
        else keras.Sequential([inputs, *layers])
    )


@needs_keras
@pytest.mark.parametrize("remat", [None, "full", "activations"])
@pytest.mark.parametrize("is_functional", [True, False])
def test_keras_losses_and_recomputation(remat, is_functional):
    import keras
    import tensorflow as tf
    import torch

    with keras.RematScope(remat):
        model = keras_model(is_functional)
    before = model.get_weights()
    apply, params, state = interop.functional(model)
    params = {name: (x + 0.5).requires_grad_() for name, x in interop.to(params, "torch").items()}
    result, _, losses = apply(params, state, torch.tensor(X), return_losses=True)
    (result.sum() + sum(losses)).backward()
    assert_close(model.get_weights(), before, rtol=0, atol=0)

    plain = keras_model(is_functional)
    plain.set_weights([x + 0.5 for x in before])
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(plain(X)) + sum(plain.losses)
    assert len(losses) == 3
    assert_close(
        [x.grad for x in params.values()], tape.gradient(total, plain.trainable_variables), atol=1e-5
    )


@needs_keras
def test_what_keras_cannot_do_is_refused():
    import keras
    import torch

    class Odd(keras.layers.Dense):
        def call(self, x, how):
            if how == "assign":
                self.bias.assign(self.bias + 1)
            return (keras.remat(super().call) if how == "remat" else super().call)(x)

    layer = Odd(2)
    layer.build((None, 3))
    apply, params, state = interop.functional(layer)
    for how, message in (("assign", "changed its trainable weight"), ("remat", "RematScope")):
        with pytest.raises(interop.InteropError, match=message):
            apply(interop.to(params, "torch"), state, torch.tensor(X), how=how)
    assert not layer.bias.numpy().any()


@needs_keras
def test_keras_draws_new_numbers_from_its_global_seed():
    import keras
    import torch

    layer = keras.layers.Lambda(lambda x: x + keras.random.normal((3,)))
    layer.build((None, 3))
    apply, params, state = interop.functional(layer)
    assert not torch.equal(*(apply(params, state, torch.tensor(X))[0] for _ in range(2)))


@needs_flax
@pytest.mark.parametrize("caller", ["jax", "torch", "torch, recording"])
def test_flax_variables_among_the_arguments_are_written_back(caller):
    import jax
    from flax import nnx

    def fn(x, norm, *, rngs):
        return norm(x) * jax.random.normal(rngs(), x.shape)

    def run(fn, x):
        norm, rngs = nnx.BatchNorm(3, rngs=nnx.Rngs(0)), nnx.Rngs(1)
        return [fn(x, norm, rngs=rngs) for _ in range(2)], norm.mean[...] + 0, rngs.default.count[...] + 0

    x = interop.to(X, caller.split(",")[0], copy=True)
    found = run(interop.wrap(fn, "jax"), x.requires_grad_() if "recording" in caller else x)
    assert_close(found, run(fn, X), atol=1e-5)


@needs_flax
@pytest.mark.filterwarnings("ignore:Using 'Module.sow")
def test_a_flax_module_that_changes_more_than_its_state_is_refused():
    from flax import nnx

    class Odd(nnx.Module):
        def __init__(self):
            self.w, self.step = nnx.Param(interop.to(X, "jax")), 0

        def __call__(self, x, how):
            self.sow(nnx.Intermediate, "seen", x)
            self.step += how == "step"
            if how == "w":
                self.w[...] = self.w[...] * 2
            return x * self.w

    apply, params, state = interop.functional(Odd())
    x = interop.to(X, "torch")
    assert_close(apply(params, state, x, None)[0], X * X)
    for how in ("step", "w"):
        with pytest.raises(interop.InteropError, match=f"changed {how} during"):
            apply(params, state, x, how)
