"""Training that is saved and resumed into a fresh run ends bit for bit where an unbroken run does."""

import functools

import numpy as np
import pytest

import interop
from interop.testing import assert_close

X = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
Y = X[:, :2] * X[:, 2:]


class TorchRun:
    def __init__(self, seed):
        import torch
        from torch import nn

        torch.manual_seed(seed)
        self.torch, self.losses = torch, []
        self.model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
        self.optimiser = torch.optim.Adam(self.model.parameters(), 0.05)
        self.schedule = torch.optim.lr_scheduler.MultiStepLR(self.optimiser, [2, 5])
        self.parts = self.model, self.optimiser, self.schedule

    def step(self):
        self.optimiser.zero_grad()
        loss = (self.model(self.torch.tensor(X)) - self.torch.tensor(Y)).square().mean()
        loss.backward()
        self.optimiser.step()
        self.schedule.step()
        self.losses.append(loss.item())

    def state(self):
        return [part.state_dict() for part in self.parts], self.torch.get_rng_state(), self.losses

    def resume(self, state):
        parts, generator, self.losses = state
        for part, own in zip(self.parts, parts, strict=True):
            part.load_state_dict(own)
        self.torch.set_rng_state(generator)


@functools.cache
def jax_rule_and_step():
    """One step serves every run, so that it is compiled once."""
    import jax
    import optax

    rule = optax.chain(optax.clip(1.0), optax.adamw(optax.linear_schedule(0.1, 0, 9)))

    @jax.jit
    def advance(weights, moments, key, count):
        key, own = jax.random.split(key)
        kept = jax.random.bernoulli(own, shape=X.shape)
        loss, gradient = jax.value_and_grad(lambda w: ((X * kept @ w["w"] - Y) ** 2).mean())(weights)
        updates, moments = rule.update(gradient, moments, weights)
        return (optax.apply_updates(weights, updates), moments, key, count + 1), loss

    return rule, advance


class JaxRun:
    def __init__(self, seed):
        import jax

        rule, self.advance = jax_rule_and_step()
        weights = {"w": jax.random.normal(jax.random.key(seed), (4, 2))}
        self.jax, self.losses = jax, []
        self.carried = weights, rule.init(weights), jax.random.key(seed), 0

    def step(self):
        self.carried, loss = self.advance(*self.carried)
        self.losses.append(float(loss))

    def state(self):
        return self.carried, self.losses

    def resume(self, state):
        self.carried, self.losses = state


class PaddleRun:
    def __init__(self, seed):
        import paddle
        from paddle import nn

        paddle.seed(seed)
        with paddle.utils.unique_name.guard():  # the optimiser's state goes by these names
            self.model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1D(8), nn.Linear(8, 2))
        self.schedule = paddle.optimizer.lr.StepDecay(0.05, 2)
        self.optimiser = paddle.optimizer.Adam(self.schedule, parameters=self.model.parameters())
        self.paddle, self.losses = paddle, []

    def step(self):
        self.optimiser.clear_grad()
        loss = (self.model(self.paddle.to_tensor(X)) - self.paddle.to_tensor(Y)).square().mean()
        loss.backward()
        with self.paddle.utils.unique_name.guard():
            self.optimiser.step()
        self.schedule.step()
        self.losses.append(loss.item())

    def state(self):
        # A fresh optimiser's state has its schedule alone, so the moments stand apart.
        moments = self.optimiser.state_dict()
        return self.model.state_dict(), moments.pop("LR_Scheduler"), moments, self.losses

    def resume(self, state):
        weights, schedule, moments, self.losses = state
        self.model.set_state_dict(weights)
        self.optimiser.set_state_dict({**moments, "LR_Scheduler": schedule})


class KerasRun:
    def __init__(self, seed):
        import keras
        import tensorflow as tf

        keras.utils.set_random_seed(seed)
        layers = keras.layers
        hidden = layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.5)
        self.model = keras.Sequential([keras.Input((4,)), *hidden, layers.Dense(2)])
        self.optimiser = keras.optimizers.Adam(keras.optimizers.schedules.ExponentialDecay(0.05, 2, 0.5))
        self.optimiser.build(self.model.trainable_variables)
        self.tf, self.losses = tf, []

    def step(self):
        with self.tf.GradientTape() as tape:
            loss = self.tf.reduce_mean((self.model(X, training=True) - Y) ** 2)
        self.optimiser.apply(tape.gradient(loss, self.model.trainable_variables))
        self.losses.append(float(loss))

    def variables(self):
        return [*self.model.variables, *self.optimiser.variables]

    def state(self):
        return [variable.value for variable in self.variables()], self.losses

    def resume(self, state):
        values, self.losses = state
        for variable, value in zip(self.variables(), values, strict=True):
            variable.assign(value)


def trained(run, steps):
    for _ in range(steps):
        run.step()
    return run


@pytest.mark.parametrize(
    "start",
    [
        pytest.param(TorchRun, marks=pytest.mark.needs("torch")),
        pytest.param(JaxRun, marks=pytest.mark.needs("jax", "optax")),
        pytest.param(PaddleRun, marks=pytest.mark.needs("paddle")),
        pytest.param(KerasRun, marks=pytest.mark.needs("tensorflow", "keras")),
    ],
)
@pytest.mark.filterwarnings("ignore:When training, we now always track")  # Paddle's batch norm
def test_a_resumed_run_ends_where_the_unbroken_one_does(start, tmp_path):
    unbroken = trained(start(0), 7)
    expected = unbroken.state()
    interop.save(tmp_path / "run", trained(start(0), 3).state())
    fresh = start(1)
    fresh.resume(interop.load(tmp_path / "run", like=fresh.state()))
    ended = trained(fresh, 4).state()
    assert fresh.losses == unbroken.losses
    assert len(set(fresh.losses)) == 7
    if start is JaxRun:  # its random key is not numeric
        ended, expected = (
            [*state[0][:2], fresh.jax.random.key_data(state[0][2]), state[0][3]]
            for state in (ended, expected)
        )
    assert_close(ended, expected, rtol=0, atol=0)
