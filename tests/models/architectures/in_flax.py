import jax
import jax.numpy as jnp
from flax import nnx

rngs = nnx.Rngs(0)


class Normalised(nnx.Module):
    def __init__(self, inputs, outputs, size, stride=1):
        self.norm = nnx.BatchNorm(outputs, rngs=rngs)
        self.kernel = nnx.Conv(
            inputs, outputs, (size, size), stride, padding=size // 2, use_bias=False, rngs=rngs
        )

    def __call__(self, x):
        return self.norm(self.kernel(x))


class Residual(nnx.Module):
    def __init__(self, inputs, outputs):
        stride = outputs // inputs
        self.project = Normalised(inputs, outputs, 1, stride) if stride > 1 else None
        self.body = nnx.Sequential(
            Normalised(inputs, outputs, 3, stride), nnx.relu, Normalised(outputs, outputs, 3)
        )

    def __call__(self, x):
        return nnx.relu((self.project(x) if self.project else x) + self.body(x))


def resnet():
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    return nnx.Sequential(
        Normalised(3, 64, 7, 2),
        lambda x: nnx.max_pool(nnx.relu(x), (3, 3), (2, 2), [(1, 1), (1, 1)]),
        *map(Residual, widths, widths[1:]),
        lambda x: x.mean((1, 2)),
        nnx.Linear(512, 1000, rngs=rngs),
    )


class Block(nnx.Module):
    def __init__(self, width, heads):
        self.heads = heads
        self.up, self.down = nnx.Linear(width, 4 * width, rngs=rngs), nnx.Linear(4 * width, width, rngs=rngs)
        self.qkv = nnx.LinearGeneral(width, (3, heads, width // heads), rngs=rngs)
        self.merge = nnx.LinearGeneral((heads, width // heads), width, axis=(-2, -1), rngs=rngs)
        self.before, self.between = (nnx.LayerNorm(width, epsilon=1e-5, rngs=rngs) for _ in range(2))

    def __call__(self, x):
        x += self.merge(
            jax.nn.dot_product_attention(*jnp.moveaxis(self.qkv(self.before(x)), 2, 0), is_causal=True)
        )
        return x + self.down(nnx.gelu(self.up(self.between(x))))


class language_model(nnx.Module):
    def __init__(self, words, width, heads, depth, length):
        self.embed, self.offsets = nnx.Embed(words, width, rngs=rngs), nnx.Param(jnp.zeros((length, width)))
        self.stack = nnx.Sequential(*(Block(width, heads) for _ in range(depth)))
        self.norm = nnx.LayerNorm(width, epsilon=1e-5, rngs=rngs)

    def __call__(self, ids):
        return self.embed.attend(self.norm(self.stack(self.embed(ids) + self.offsets[: ids.shape[1]])))


def tagger(words, width):
    def both_ways(inputs):
        cells = nnx.OptimizedLSTMCell(inputs, width, rngs=rngs), nnx.LSTMCell(inputs, width, rngs=rngs)
        return nnx.Bidirectional(*map(nnx.RNN, cells))

    gru = nnx.GRUCell(2 * width, width, rngs=rngs)
    gru.dense_h = nnx.Linear(width, 3 * width, rngs=rngs)
    steps = both_ways(width), both_ways(2 * width), nnx.RNN(gru)
    return nnx.Sequential(nnx.Embed(words, width, rngs=rngs), *steps, nnx.Linear(width, width, rngs=rngs))
