from collections.abc import Callable
from functools import partial
from typing import Any

import keras
from keras import layers

from interop.testing.kits.layers import EPSILON, HEADS, WIDTH, Builders, random_weight

W = WIDTH


class Wired(keras.Model):  # type: ignore[misc]
    """Some layers, and a function that calls them."""

    def __init__(self, wiring: Callable[..., Any], *parts: Any) -> None:
        super().__init__()
        self.wiring, self.parts = wiring, list(parts)

    def build(self, input_shape: Any) -> None:
        """Its parts build themselves when they are called."""

    def call(self, x: Any) -> Any:
        return self.wiring(x, *self.parts)


def randomized(model: Any, x: Any) -> Any:
    model(x)
    for weight in model.weights:
        weight.assign(random_weight(weight.name, weight.shape))
    return model


def _in_turn(*parts: Any) -> Any:
    def wiring(x: Any, *parts: Any) -> Any:
        for part in parts:
            x = part(x)
        return x

    return Wired(wiring, *parts)


def _deep(cls: Any) -> Any:
    return _in_turn(*(layers.Bidirectional(cls(W, return_sequences=True)) for _ in range(2)))


def builders() -> Builders:
    recurrent = {
        "rnn": (layers.SimpleRNN, layers.SimpleRNNCell),
        "lstm": (layers.LSTM, layers.LSTMCell),
        "gru": (layers.GRU, layers.GRUCell),
    }
    found: Builders = {
        "linear": [
            lambda: layers.Dense(W),
            lambda: layers.EinsumDense("abc,cd->abd", (None, W), bias_axes="d"),
        ],
        "grouped": [lambda: layers.Conv2D(W, 2, strides=2, groups=2)],
        "depthwise": [lambda: layers.DepthwiseConv2D(W, depth_multiplier=2)],
        "separable": [lambda: layers.SeparableConv2D(W, W)],
        "embedding": [lambda: layers.Embedding(W, W)],
        "batch norm": [lambda: layers.BatchNormalization(epsilon=EPSILON)],
        "layer norm": [lambda: layers.LayerNormalization(epsilon=EPSILON)],
        "group norm": [lambda: layers.GroupNormalization(2, epsilon=EPSILON)],
        "instance norm": [lambda: layers.GroupNormalization(-1, epsilon=EPSILON)],
        "rms norm": [lambda: layers.RMSNormalization(epsilon=EPSILON)],
        "prelu": [lambda: layers.PReLU(shared_axes=[1, 2, 3])],
        "attention": [
            lambda: Wired(lambda x, layer: layer(x, x), layers.MultiHeadAttention(HEADS, W // HEADS))
        ],
        "flatten": [
            lambda: _in_turn(layers.Conv2D(W, 3, activation="relu"), layers.Flatten(), layers.Dense(4 * W))
        ],
    }
    for rank in (1, 2, 3):
        found[f"convolution {rank}"] = [partial(getattr(layers, f"Conv{rank}D"), W, W)]
        found[f"transposed {rank}"] = [partial(getattr(layers, f"Conv{rank}DTranspose"), W, W, strides=2)]
    for name, (cls, cell) in recurrent.items():
        by_cell = partial(lambda cell: layers.RNN([cell(W)], return_sequences=True), cell)
        found[name] = [partial(cls, W, return_sequences=True), by_cell]
        found[f"deep {name}"] = [partial(_deep, cls)]
    return found


def run(model: Any, x: Any) -> Any:
    return model(x)
