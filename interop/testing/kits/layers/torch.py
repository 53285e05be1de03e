from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from interop.testing.kits.layers import EPSILON, HEADS, WIDTH, Builders, random_weight

W = WIDTH


class Wired(nn.Module):  # type: ignore[misc]
    """Some layers, and a function that calls them."""

    def __init__(self, wiring: Callable[..., Any], *parts: Any) -> None:
        super().__init__()
        self.wiring, self.parts = wiring, nn.ModuleList(parts)

    def forward(self, x: Any) -> Any:
        return self.wiring(x, *self.parts)


class Conv1D(nn.Module):  # type: ignore[misc]
    """It has the name and the attributes of Transformers' linear layer."""

    def __init__(self, nf: int) -> None:
        super().__init__()
        self.nf, self.weight, self.bias = nf, nn.Parameter(torch.empty(W, nf)), nn.Parameter(torch.empty(nf))

    def forward(self, x: Any) -> Any:
        return x @ self.weight + self.bias


def randomized(model: Any, x: Any) -> Any:
    for name, weight in model.state_dict().items():
        if weight.is_floating_point():
            weight.copy_(torch.from_numpy(random_weight(name, weight.shape)))
    return model


def _sequence(cls: Any, **options: Any) -> Any:
    return Wired(lambda x, layer: layer(x)[0], cls(W, W, batch_first=True, **options))


def _steps(x: Any, cell: Any) -> Any:
    state, outputs = None, []
    for step in x.unbind(1):
        state = cell(step, state)
        outputs.append(state[0] if isinstance(state, tuple) else state)
    return torch.stack(outputs, 1)


def _fused(x: Any, together: Any, out: Any) -> Any:
    q, k, v = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in together(x).chunk(3, -1))
    return out(nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


def builders() -> Builders:
    recurrent = {"rnn": (nn.RNN, nn.RNNCell), "lstm": (nn.LSTM, nn.LSTMCell), "gru": (nn.GRU, nn.GRUCell)}
    found: Builders = {
        "linear": [lambda: nn.Linear(W, W), lambda: Conv1D(W)],
        "grouped": [lambda: nn.Conv2d(W, W, 2, stride=2, groups=2)],
        "depthwise": [lambda: nn.Conv2d(W, 2 * W, W, groups=W)],
        "separable": [lambda: nn.Sequential(nn.Conv2d(W, W, W, groups=W, bias=False), nn.Conv2d(W, W, 1))],
        "embedding": [lambda: nn.Embedding(W, W)],
        "batch norm": [lambda: nn.BatchNorm2d(W, EPSILON)],
        "layer norm": [lambda: nn.LayerNorm(W, EPSILON)],
        "group norm": [lambda: nn.GroupNorm(2, W, EPSILON)],
        "instance norm": [lambda: nn.InstanceNorm2d(W, EPSILON, affine=True)],
        "rms norm": [lambda: nn.RMSNorm(W, EPSILON)],
        "prelu": [lambda: nn.PReLU()],
        "attention": [
            lambda: Wired(
                lambda x, layer: layer(x, x, x)[0], nn.MultiheadAttention(W, HEADS, batch_first=True)
            ),
            lambda: Wired(_fused, nn.Linear(W, 3 * W), nn.Linear(W, W)),
        ],
        "flatten": [
            lambda: nn.Sequential(nn.Conv2d(W, W, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4 * W, 4 * W))
        ],
    }
    for rank in (1, 2, 3):
        found[f"convolution {rank}"] = [partial(getattr(nn, f"Conv{rank}d"), W, W, W)]
        found[f"transposed {rank}"] = [partial(getattr(nn, f"ConvTranspose{rank}d"), W, W, W, stride=2)]
    for name, (cls, cell) in recurrent.items():
        found[name] = [partial(_sequence, cls), partial(lambda cell: Wired(_steps, cell(W, W)), cell)]
        found[f"deep {name}"] = [partial(_sequence, cls, num_layers=2, bidirectional=True)]
    return found


def run(model: Any, x: Any) -> Any:
    return model.eval()(x).detach()
