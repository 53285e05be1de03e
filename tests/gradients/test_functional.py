"""interop.functional, for each kind of module and each caller."""

import pickle

import numpy as np
import pytest

import interop
from interop.testing import assert_close
from interop.testing.kits import kit_for
from interop.testing.suite.expectations import differentiates

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def in_torch():
    from torch import manual_seed, nn

    manual_seed(0)

    layers = [nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Tanh(), nn.Linear(3, 3)]
    layers[3].weight = layers[0].weight
    module = nn.Sequential(*layers)
    return module, {}, lambda: [*module.parameters(), *module.buffers()]


def in_paddle():
    from paddle import nn, seed

    seed(0)

    layers = [nn.Linear(3, 3), nn.BatchNorm1D(3), nn.Tanh(), nn.Linear(3, 3)]
    layers[3].weight = layers[0].weight
    module = nn.Sequential(*layers)
    return module, {}, module.parameters


def in_keras():
    import keras

    initializer = keras.initializers.GlorotUniform(seed=0)
    dense, inputs = keras.layers.Dense(3, kernel_initializer=initializer), keras.Input((3,))
    module = keras.Model(inputs, dense(keras.ops.tanh(keras.layers.BatchNormalization()(dense(inputs)))))
    return module, {"training": True}, module.get_weights


def in_flax():
    import jax
    from flax import nnx

    dense = nnx.Linear(3, 3, rngs=nnx.Rngs(0))
    module = nnx.Sequential(dense, nnx.BatchNorm(3, rngs=nnx.Rngs(0)), nnx.tanh, dense)
    return module, {}, lambda: jax.tree.leaves(nnx.state(module))


KINDS = [
    pytest.param(in_torch, marks=pytest.mark.needs("torch")),
    pytest.param(in_paddle, marks=pytest.mark.needs("paddle")),
    pytest.param(in_keras, marks=pytest.mark.needs("tensorflow", "keras")),
    pytest.param(in_flax, marks=pytest.mark.needs("jax", "flax")),
]
pytestmark = pytest.mark.filterwarnings("ignore:When training", "ignore::DeprecationWarning:(keras|flax)")


def snapshot(tensors):
    return interop.to(list(tensors), "numpy", copy=True)


def contents(tensors):
    return sorted(np.round(x, 4).ravel().tolist() for x in snapshot(tensors))


@pytest.mark.among(lambda kit: differentiates(kit))
@pytest.mark.parametrize("make", KINDS)
def test_any_framework_differentiates_a_module(kit, make):
    module, options, tensors = make()
    before = snapshot(tensors())
    apply, params, state = interop.functional(module)
    home, states = interop.backend_of(next(iter(params.values()))), []

    def outputs(kit, *weights):
        result, new_state = apply(
            dict(zip(params, weights, strict=True)), interop.to(state, kit.name), kit.make(X), **options
        )
        states.append(new_state)
        return [result]

    weights = snapshot(params.values())
    found = kit._pull_arrays(lambda *weights: outputs(kit, *weights), weights, [X])
    assert sum(weight.shape == (3, 3) for weight in weights) == 1  # the tied one
    assert_close(snapshot(tensors()), before, rtol=0, atol=0)

    # Along one direction, against the function's own values.
    step = [np.full_like(weight, 0.001) * np.sign(g) for weight, g in zip(weights, found[1], strict=True)]
    ends = [
        outputs(
            kit_for(home), *(kit_for(home).make(w + sign * d) for w, d in zip(weights, step, strict=True))
        )[0]
        for sign in (1, -1)
    ]
    rise = np.vdot(X, np.subtract(*snapshot(ends))) / 2
    assert sum(np.vdot(d, g) for d, g in zip(step, found[1], strict=True)) == pytest.approx(rise, rel=0.02)

    # The module itself now does what the pure function did.
    assert_close(found[0][0], interop.to(module(interop.to(X, home), **options), "numpy"))
    if kit.name != "jax":  # whose states were traced
        assert_close(states[0], interop.functional(module)[2], rtol=1e-5, atol=1e-6)
    assert contents(tensors()) != contents(before)


@pytest.mark.among(lambda kit: kit.name in ("jax", "tensorflow"))
@pytest.mark.parametrize("make", KINDS)
def test_it_compiles_with_no_out(kit, make):
    module, options, _ = make()
    apply, *tensors = interop.functional(module)
    params, state = interop.to(tensors, kit.name)
    framework = __import__(kit.name)

    def step(x):
        return apply(params, state, x, **options)

    compiled = (
        framework.jit(step)
        if kit.name == "jax"
        else framework.function(step, [framework.TensorSpec([None, 3])], autograph=False)
    )
    assert_close(compiled(kit.make(X)), step(kit.make(X)))


@pytest.mark.needs("jax", "flax", "torch")
def test_random_state_advances():
    from flax import nnx

    apply, params, state = interop.functional(nnx.Dropout(0.5, rngs=nnx.Rngs(0)))
    x, state = interop.to((np.ones(64, np.float32), state), "torch")
    first, later = apply(params, state, x)
    assert apply(params, state, x)[0].tolist() == first.tolist() != apply(params, later, x)[0].tolist()


@pytest.mark.needs("paddle", "torch")
def test_a_recurrent_paddle_layer_uses_the_given_weights():
    import paddle

    apply, params, state = interop.functional(paddle.nn.LSTM(3, 2))
    params = {name: weight.requires_grad_() for name, weight in interop.to(params, "torch").items()}
    apply(params, state, interop.to(X[None], "torch"))[0][0].sum().backward()
    assert all(weight.grad.any() for weight in params.values())


@pytest.mark.needs("torch")
def test_mistakes_are_explained_and_it_pickles():
    import torch

    layer = torch.nn.Linear(3, 1)
    apply, params, state = interop.functional(layer)
    assert_close(pickle.loads(pickle.dumps(apply))(params, state, torch.tensor(X))[0], layer(torch.tensor(X)))
    with pytest.raises(ValueError, match=r"params lacks \['bias'\]"):
        apply({"weight": params["weight"]}, state, X)
    with pytest.raises(TypeError, match="takes a module"):
        interop.functional(np.sin)
    with pytest.warns(interop.UnconvertedWarning, match=r"interop\.functional"):
        interop.wrap(layer, "torch")
    assert interop.wrap(layer.requires_grad_(False), "torch")(X).shape == (4, 1)
