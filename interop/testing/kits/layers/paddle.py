from collections.abc import Callable
from functools import partial
from typing import Any

import paddle
from paddle import nn

from interop.testing.kits.layers import EPSILON, HEADS, WIDTH, Builders, random_weight

W = WIDTH


class Wired(nn.Layer):  # type: ignore[misc]
    """Some layers, and a function that calls them."""

    def __init__(self, wiring: Callable[..., Any], *parts: Any) -> None:
        super().__init__()
        self.wiring, self.parts = wiring, nn.LayerList(parts)

    def forward(self, x: Any) -> Any:
        return self.wiring(x, *self.parts)


class RootMeanSquare(nn.Layer):  # type: ignore[misc]
    """Paddle has no such layer."""

    def __init__(self) -> None:
        super().__init__()
        self.gain = self.create_parameter([W])

    def forward(self, x: Any) -> Any:
        return x * paddle.rsqrt((x * x).mean(-1, keepdim=True) + EPSILON) * self.gain


def randomized(model: Any, x: Any) -> Any:
    for name, weight in model.named_parameters():
        weight.set_value(random_weight(name, weight.shape))
    return model


def _sequence(make: Any, **options: Any) -> Any:
    return Wired(lambda x, layer: layer(x)[0], make(W, W, **options))


def builders() -> Builders:
    recurrent = {
        "rnn": (nn.SimpleRNN, nn.SimpleRNNCell),
        "lstm": (nn.LSTM, nn.LSTMCell),
        "gru": (nn.GRU, nn.GRUCell),
    }
    fused = partial(paddle.compat.nn.MultiheadAttention, W, HEADS, batch_first=True)
    found: Builders = {
        "linear": [lambda: nn.Linear(W, W), lambda: paddle.compat.nn.Linear(W, W)],
        "grouped": [lambda: nn.Conv2D(W, W, 2, stride=2, groups=2)],
        "depthwise": [lambda: nn.Conv2D(W, 2 * W, W, groups=W)],
        "separable": [
            lambda: nn.Sequential(nn.Conv2D(W, W, W, groups=W, bias_attr=False), nn.Conv2D(W, W, 1))
        ],
        "embedding": [lambda: nn.Embedding(W, W)],
        "batch norm": [lambda: nn.BatchNorm2D(W, epsilon=EPSILON)],
        "layer norm": [lambda: nn.LayerNorm(W, EPSILON)],
        "group norm": [lambda: nn.GroupNorm(2, W, EPSILON)],
        "instance norm": [lambda: nn.InstanceNorm2D(W, EPSILON)],
        "rms norm": [RootMeanSquare],
        "prelu": [lambda: nn.PReLU()],
        "attention": [
            lambda: nn.MultiHeadAttention(W, HEADS),
            lambda: Wired(lambda x, layer: layer(x, x, x)[0], fused()),
        ],
        "flatten": [
            lambda: nn.Sequential(nn.Conv2D(W, W, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4 * W, 4 * W))
        ],
    }
    for rank in (1, 2, 3):
        found[f"convolution {rank}"] = [partial(getattr(nn, f"Conv{rank}D"), W, W, W)]
        found[f"transposed {rank}"] = [partial(getattr(nn, f"Conv{rank}DTranspose"), W, W, W, stride=2)]
    for name, (cls, cell) in recurrent.items():
        by_steps = partial(lambda cell, *sizes: nn.RNN(cell(*sizes)), cell)
        found[name] = [partial(_sequence, cls), partial(_sequence, by_steps)]
        found[f"deep {name}"] = [partial(_sequence, cls, num_layers=2, direction="bidirect")]
    return found


def run(model: Any, x: Any) -> Any:
    for layer in model.sublayers(include_self=True):  # `eval` would change the whole process's mode
        layer.training = False
    return model(x).detach()
