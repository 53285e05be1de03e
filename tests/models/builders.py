"""One vocabulary for small models, which each framework answers with its own layers and defaults."""

import functools

import numpy as np
import pytest

import interop

_generator = np.random.default_rng(0)


def normal(*shape):
    return _generator.standard_normal(shape, np.float32)


def _random_weight(name, old):
    shape = old.shape
    values = _generator.uniform(0.5, 1.5, shape) if "var" in name else _generator.normal(0, 0.4, shape)
    return np.asarray(values, np.float32)


class Framework:
    """`model(wiring, x, **parts)` has random weights, and calls `wiring(model, *inputs)`.

    A part that is a NumPy array becomes a bare parameter. Images here always have their channels last.
    """

    channel_axis = -1

    def image(self, values):
        return np.ascontiguousarray(np.moveaxis(values, -1, self.channel_axis))

    def tensor(self, values):
        return interop.to(values, self.backend, copy=True)

    def output(self, model, *inputs):
        return interop.to(self.run(model, *map(self.tensor, inputs)), "numpy", copy=True)

    def state(self, model):
        return {name: interop.to(x, "numpy", copy=True).tobytes() for name, x in self.named(model)}

    def chain(self, x, *steps):
        """The layers among the steps are named `layer0`, `layer1` and so on, by their place."""
        layers = {f"layer{i}": step for i, step in enumerate(steps) if isinstance(step, self.module)}
        functions = [None if isinstance(step, self.module) else step for step in steps]

        def wiring(model, x):
            for i, function in enumerate(functions):
                x = (function or getattr(model, f"layer{i}"))(x)
            return x

        return self.model(wiring, x, **layers)

    def table(self, embedding):
        return embedding.weight

    def flatten(self, x):
        return self.ops.reshape(x, (x.shape[0], -1))


class Torch(Framework):
    backend, channel_axis = "torch", 1

    def __init__(self):
        import torch

        self.ops, self.nn, self.module = torch, torch.nn, torch.nn.Module
        self.relu, self.gelu = torch.relu, torch.nn.functional.gelu
        self.linear, self.embedding = self.nn.Linear, self.nn.Embedding
        self.convolution, self.batch_norm = self.nn.Conv2d, self.nn.BatchNorm2d
        self.dropout = self.nn.Dropout

    def layer_norm(self, width, **epsilon):
        return self.nn.LayerNorm(width, *epsilon.values())

    def model(self, wiring, x=None, **parts):
        model = type("Wired", (self.module,), {"forward": wiring})()
        for name, part in parts.items():
            is_bare = isinstance(part, np.ndarray)
            setattr(model, name, self.nn.Parameter(self.tensor(part)) if is_bare else part)
        return self.update(model, _random_weight)

    def update(self, model, change):
        for name, weight in self.named(model):
            if weight.is_floating_point():
                weight.copy_(self.tensor(change(name, weight.numpy())))
        return model

    def named(self, model):
        return model.state_dict().items()

    def run(self, model, *inputs):
        with self.ops.no_grad():
            return model.eval()(*inputs)


class Paddle(Framework):
    backend, channel_axis = "paddle", 1

    def __init__(self):
        import paddle

        self.ops, self.nn, self.module = paddle, paddle.nn, paddle.nn.Layer
        self.relu, self.gelu = paddle.nn.functional.relu, paddle.nn.functional.gelu
        self.embedding, self.layer_norm = self.nn.Embedding, self.nn.LayerNorm
        self.convolution, self.batch_norm = self.nn.Conv2D, self.nn.BatchNorm2D
        self.dropout = self.nn.Dropout

    def linear(self, inputs, outputs, bias=True):
        return self.nn.Linear(inputs, outputs, bias_attr=None if bias else False)

    def model(self, wiring, x=None, **parts):
        model = type("Wired", (self.module,), {"forward": wiring})()
        for name, part in parts.items():
            setattr(model, name, model.create_parameter(part.shape) if isinstance(part, np.ndarray) else part)
        return self.update(model, _random_weight)

    def update(self, model, change):
        for name, weight in self.named(model):
            weight.set_value(change(name, weight.numpy()))
        return model

    def named(self, model):
        return model.named_parameters()

    def run(self, model, *inputs):
        for layer in model.sublayers(include_self=True):  # `eval` would change the whole process's mode
            layer.training = False
        return model(*inputs).detach()


class Keras(Framework):
    def __init__(self):
        import keras

        self.keras, self.backend = keras, keras.backend.backend()
        self.ops, self.nn, self.module = keras.ops, keras.layers, keras.Layer
        self.relu, self.gelu = keras.activations.relu, keras.activations.gelu
        self.embedding, self.dropout = self.nn.Embedding, self.nn.Dropout

    def linear(self, inputs, outputs, bias=True):
        return self.nn.Dense(outputs, use_bias=bias)

    def convolution(self, inputs, outputs, size, stride=1, padding="valid"):
        return self.nn.Conv2D(outputs, size, stride, padding)

    def layer_norm(self, width, **epsilon):
        return self.nn.LayerNormalization(**epsilon)

    def table(self, embedding):
        return self.ops.convert_to_tensor(embedding.embeddings)

    def batch_norm(self, channels, epsilon=1e-3):
        return self.nn.BatchNormalization(epsilon=epsilon)

    def model(self, wiring, x, **parts):
        model = type("Wired", (self.keras.Model,), {"call": wiring, "build": lambda self, *shapes: None})()
        for name, part in parts.items():
            setattr(model, name, model.add_weight(shape=part.shape) if isinstance(part, np.ndarray) else part)
        model(*map(self.tensor, x if isinstance(x, tuple) else (x,)))
        return self.update(model, _random_weight)

    def update(self, model, change):
        for weight in model.weights:
            weight.assign(change(weight.name, weight.numpy()))
        return model

    def named(self, model):
        return [(index, self.ops.stop_gradient(weight.value)) for index, weight in enumerate(model.weights)]

    def run(self, model, *inputs):
        return self.ops.stop_gradient(model(*inputs))


class Flax(Framework):
    backend = "jax"

    def __init__(self):
        import jax.numpy as jnp
        from flax import nnx

        self.ops, self.nn, self.module, self.rngs = jnp, nnx, nnx.Module, nnx.Rngs(0)
        self.relu, self.gelu = nnx.relu, nnx.gelu
        self.zeros = nnx.initializers.zeros  # the default ones are slow to compile

    def linear(self, inputs, outputs, bias=True):
        return self.nn.Linear(inputs, outputs, use_bias=bias, kernel_init=self.zeros, rngs=self.rngs)

    def embedding(self, rows, width):
        return self.nn.Embed(rows, width, embedding_init=self.zeros, rngs=self.rngs)

    def convolution(self, inputs, outputs, size, stride=1, padding=0):
        padding = padding.upper() if isinstance(padding, str) else padding
        options = {"padding": padding, "kernel_init": self.zeros, "rngs": self.rngs}
        return self.nn.Conv(inputs, outputs, (size, size), stride, **options)

    def layer_norm(self, width, **epsilon):
        return self.nn.LayerNorm(width, **epsilon, rngs=self.rngs)

    def batch_norm(self, channels, epsilon=1e-5):
        return self.nn.BatchNorm(channels, epsilon=epsilon, rngs=self.rngs)

    def table(self, embedding):
        return embedding.embedding[...]

    def dropout(self, rate):
        return self.nn.Dropout(rate, rngs=self.rngs)

    def model(self, wiring, x=None, **parts):
        model = type("Wired", (self.module,), {"__call__": wiring})()
        for name, part in parts.items():
            setattr(model, name, self.nn.Param(self.tensor(part)) if isinstance(part, np.ndarray) else part)
        return self.update(model, _random_weight)

    def update(self, model, change):
        for path, variable in self._variables(model):
            variable.set_value(self.tensor(change(str(path[-1]), np.asarray(variable.get_value()))))
        return model

    def _variables(self, model):
        kinds = self.nn.Param | self.nn.BatchStat
        return [(path, x) for path, x in self.nn.iter_graph(model) if isinstance(x, kinds)]

    def named(self, model):
        return [(path, x.get_value()) for path, x in self._variables(model)]

    def run(self, model, *inputs):
        model.eval()
        return model(*inputs)


_CLASSES = {"torch": Torch, "paddle": Paddle, "keras": Keras, "flax": Flax}
_NEEDS = {"torch": ["torch"], "paddle": ["paddle"], "keras": ["tensorflow", "keras"], "flax": ["jax", "flax"]}
NAMES = tuple(_CLASSES)
RING = tuple(zip(NAMES, (*NAMES[1:], NAMES[0]), strict=True))  # each is a source once, and a target once
ALL_PAIRS = tuple((one, other) for one in NAMES for other in NAMES if one != other)
quiet = pytest.mark.filterwarnings("ignore::DeprecationWarning:(keras|flax)")


@functools.cache
def framework(name):
    return _CLASSES[name]()


def needs(*names):
    return pytest.mark.needs(*(package for name in names for package in _NEEDS[name]))


def between(*pairs):
    """The test takes `ours` and `theirs`, the frameworks of the source and of the target."""
    cases = [pytest.param(*pair, id="-".join(pair), marks=needs(*pair)) for pair in pairs]
    return pytest.mark.parametrize(("ours", "theirs"), cases, indirect=True)


def assert_same_outputs(ours, source, theirs, target, x, is_image=False):
    """By the frameworks' own runs, on an input that `transfer` has not seen."""
    expected = ours.output(source, ours.image(x) if is_image else x)
    found = theirs.output(target, theirs.image(x) if is_image else x)
    if is_image and expected.ndim == x.ndim:
        expected, found = (
            np.moveaxis(expected, ours.channel_axis, -1),
            np.moveaxis(found, theirs.channel_axis, -1),
        )
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


def refusal(theirs, source, target, inputs, match, **options):
    """Returns the error, having checked that the target is as it was."""
    before = theirs.state(target)
    with pytest.raises(interop.InteropError, match=match) as caught:
        interop.transfer(source, target, inputs, **options)
    assert theirs.state(target) == before
    return caught.value
