"""Real models, built from their configurations, and a training step for each in its own framework."""

from functools import partial

import numpy as np

import interop

RATE, MOMENTUM = 0.05, 0.9
_RANDOM = np.random.default_rng(0)
TOKENS = _RANDOM.integers(1, 50, (3, 7))
IMAGES, SEQUENCES, ROWS = (
    _RANDOM.normal(size=shape).astype(np.float32) for shape in ((4, 2, 8, 8), (3, 5, 4), (8, 4))
)


class Model:
    """A module, a batch for it, and the way to the tensor in its result."""

    def __init__(self, module, batch, pick=lambda result: result, **options):
        self.module, self.batch, self.pick, self.options = module, batch, pick, options

    def seed(self, number):
        """Keras and Flax keep their random state among their variables."""


class TorchModel(Model):
    backend = "torch"

    def seed(self, number):
        __import__("torch").manual_seed(number)

    def stepper(self, params):
        import torch

        self.module.load_state_dict(interop.to(params, "torch"), strict=False)
        optimiser = torch.optim.SGD(self.module.parameters(), RATE, MOMENTUM)

        def step():
            optimiser.zero_grad()
            ((self.pick(self.module(torch.tensor(self.batch))) - 1) ** 2).mean().backward()
            optimiser.step()

        return step


class PaddleModel(Model):
    backend = "paddle"

    def seed(self, number):
        __import__("paddle").seed(number)

    def stepper(self, params):
        import paddle

        for name, x in params.items():
            self.module.state_dict()[name].set_value(x)
        optimiser = paddle.optimizer.Momentum(RATE, MOMENTUM, self.module.parameters())

        def step():
            optimiser.clear_grad()
            ((self.module(paddle.to_tensor(self.batch)) - 1) ** 2).mean().backward()
            optimiser.step()

        return step


class KerasModel(Model):
    @property
    def backend(self):
        return __import__("keras").backend.backend()

    def stepper(self, params):
        import keras

        for variable in self.module.trainable_variables:
            variable.assign(params[variable.path])
        self.module.compile(keras.optimizers.SGD(RATE, MOMENTUM), "mse", jit_compile=False)
        return partial(self.module.train_on_batch, self.batch, np.ones((len(self.batch), 2), np.float32))


class FlaxModel(Model):
    backend = "jax"

    def stepper(self, params):
        import optax
        from flax import nnx

        for path, variable in nnx.to_flat_state(nnx.state(self.module, nnx.Param)):
            variable[...] = params[".".join(map(str, path))]
        optimiser = nnx.Optimizer(self.module, optax.sgd(RATE, MOMENTUM), wrt=nnx.Param)
        gradients = nnx.grad(lambda module: ((module(self.batch) - 1) ** 2).mean())
        return lambda: optimiser.update(self.module, gradients(self.module))


def transformer(name, checkpoints):
    """With dropout, tied embeddings, and for GPT-2 a cache in its result."""
    import transformers

    __import__("torch").manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    if name == "gpt2":
        module = transformers.GPT2LMHeadModel(
            transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
        )
    else:
        module = transformers.BertForMaskedLM(transformers.BertConfig(**sizes, intermediate_size=32))
    if checkpoints != "off":
        module.activation_checkpointing_enable({"use_reentrant": checkpoints == "reentrant"})
    return TorchModel(module.train(), TOKENS, lambda result: result.logits)


def convolutional():
    from torch import manual_seed, nn

    manual_seed(0)
    first = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    second = nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Dropout2d(0.2)
    return TorchModel(nn.Sequential(*first, *second, *second, nn.Flatten(), nn.Linear(36, 2)), IMAGES)


def lstm():
    from torch import manual_seed, nn

    manual_seed(0)
    module = nn.LSTM(4, 6, 2, batch_first=True, dropout=0.2, bidirectional=True)
    return TorchModel(module, SEQUENCES, lambda result: result[0])


def keras_regularised():
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    parts = [
        keras.Input((4,)),
        layers.Dense(6, "tanh", kernel_regularizer="l2", activity_regularizer="l1", name="first"),
        layers.BatchNormalization(momentum=0.8, name="norm"),
        layers.Dropout(0.3, seed=1, name="dropout"),
        layers.Dense(2, bias_regularizer="l1", name="last"),
    ]
    module = keras.Sequential(parts, name="model")
    parts[3].seed_generator.state._path = "seed"  # Keras numbers each one that the process makes
    return KerasModel(module, ROWS, training=True, return_losses=True)


def flax_dropout_and_batch_norm():
    from flax import nnx

    rngs = nnx.Rngs(0)
    first = nnx.Linear(4, 6, rngs=rngs), nnx.tanh, nnx.BatchNorm(6, momentum=0.8, rngs=rngs)
    return FlaxModel(nnx.Sequential(*first, nnx.Dropout(0.3, rngs=rngs), nnx.Linear(6, 2, rngs=rngs)), ROWS)


def paddle_recompute():
    import paddle
    from paddle import nn
    from paddle.distributed.fleet.utils import recompute

    class Network(nn.Layer):
        def __init__(self):
            super().__init__()
            self.first = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.BatchNorm1D(6))
            self.block = nn.Sequential(nn.Linear(6, 6), nn.GELU(), nn.Dropout(0.3), nn.LayerNorm(6))
            self.last = nn.Linear(6, 2)

        def forward(self, x):
            return self.last(recompute(self.block, recompute(self.block, self.first(x))))

    paddle.seed(0)
    return PaddleModel(Network(), ROWS)


MODELS = {
    **{
        f"{name}_checkpoints_{checkpoints}": partial(transformer, name, checkpoints)
        for name in ("gpt2", "bert")
        for checkpoints in ("off", "on", "reentrant")
    },
    **{
        build.__name__: build
        for build in (convolutional, lstm, keras_regularised, flax_dropout_and_batch_norm, paddle_recompute)
    },
}
