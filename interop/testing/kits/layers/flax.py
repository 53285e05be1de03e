from functools import cache, partial
from typing import Any

import jax.numpy as jnp
from flax import nnx

from interop.testing.kits.layers import EPSILON, HEADS, WIDTH, Builders, random_weight

W = WIDTH


def randomized(model: Any, x: Any) -> Any:
    for path, variable in nnx.iter_graph(model):
        if isinstance(variable, nnx.Param | nnx.BatchStat):
            variable.set_value(jnp.asarray(random_weight(str(path[-1]), variable.shape)))
    return model


@cache
def _rngs() -> Any:
    return nnx.Rngs(0)


def _make(cls: Any, *args: Any, **options: Any) -> Any:
    """Flax's own initialisers are slow to compile, and their values are replaced anyway."""
    names = ("kernel_init", "recurrent_kernel_init", "embedding_init")
    accepted = cls.__init__.__code__.co_varnames
    zeros = {name: nnx.initializers.zeros for name in names if name in accepted}
    return cls(*args, **options, **zeros, rngs=_rngs())


def _rnn(cls: Any, width: int = W) -> Any:
    cell = _make(cls, width, W)
    if cls is nnx.GRUCell:  # which by default lacks the bias that the others have in their gate n
        cell.dense_h = _make(nnx.Linear, W, 3 * W)
    return nnx.RNN(cell)


def _deep(cls: Any) -> Any:
    return nnx.Sequential(*(nnx.Bidirectional(_rnn(cls, width), _rnn(cls, width)) for width in (W, 2 * W)))


def _convolution(outputs: int, kernel: tuple[int, ...], **options: Any) -> Any:
    return _make(nnx.Conv, W, outputs, kernel, padding="VALID", **options)


def builders() -> Builders:
    found: Builders = {
        "linear": [partial(_make, nnx.Linear, W, W), partial(_make, nnx.LinearGeneral, W, W)],
        "grouped": [partial(_convolution, W, (2, 2), strides=2, feature_group_count=2)],
        "depthwise": [partial(_convolution, 2 * W, (W, W), feature_group_count=W)],
        "separable": [
            lambda: nnx.Sequential(
                _convolution(W, (W, W), feature_group_count=W, use_bias=False), _convolution(W, (1, 1))
            )
        ],
        "embedding": [partial(_make, nnx.Embed, W, W)],
        "batch norm": [partial(_make, nnx.BatchNorm, W, epsilon=EPSILON)],
        "layer norm": [partial(_make, nnx.LayerNorm, W, epsilon=EPSILON)],
        "group norm": [partial(_make, nnx.GroupNorm, W, 2, epsilon=EPSILON)],
        "instance norm": [partial(_make, nnx.InstanceNorm, W, epsilon=EPSILON)],
        "rms norm": [partial(_make, nnx.RMSNorm, W, epsilon=EPSILON)],
        "prelu": [nnx.PReLU],
        "attention": [partial(_make, nnx.MultiHeadAttention, HEADS, W, decode=False)],
        "flatten": [
            lambda: nnx.Sequential(
                _convolution(W, (3, 3)),
                nnx.relu,
                lambda x: x.reshape(len(x), -1),
                _make(nnx.Linear, 4 * W, 4 * W),
            )
        ],
        "lstm": [partial(_rnn, nnx.LSTMCell)],
    }
    for rank in (1, 2, 3):
        found[f"convolution {rank}"] = [partial(_convolution, W, (W,) * rank)]
        transposed = partial(_make, nnx.ConvTranspose, W, W, (W,) * rank, 2, padding="VALID")
        found[f"transposed {rank}"] = [transposed, partial(transposed, transpose_kernel=True)]
    for name, cls in {"rnn": nnx.SimpleCell, "lstm": nnx.OptimizedLSTMCell, "gru": nnx.GRUCell}.items():
        found[name] = [partial(_rnn, cls), *found.get(name, ())]
        found[f"deep {name}"] = [partial(_deep, cls)]
    return found


def run(model: Any, x: Any) -> Any:
    model.eval()
    return model(x)
