"""interop.transfer against a port by hand, with the forward passes that its check makes."""

import numpy as np

import interop
from benchmarks.measure import peak_extra_bytes, race, show
from interop._base.memory import format_bytes

WIDTH, HIDDEN, ROWS = 1024, 4096, 32
TARGETS = ("torch", "paddle", "keras", "flax")


def _model(name: str, blocks: int, width: int, hidden: int):
    """Blocks of a linear layer, a ReLU, another linear layer and a layer norm."""
    if name == "keras":
        import keras

        def block():
            layers = keras.layers
            return layers.Dense(hidden, "relu"), layers.Dense(width), layers.LayerNormalization(epsilon=1e-5)

        # Nested, since Keras recurses once for each member of a Sequential.
        return keras.Sequential([keras.Input((width,)), *(keras.Sequential(block()) for _ in range(blocks))])
    if name == "flax":
        from flax import nnx

        rngs = nnx.Rngs(0)

        def block():
            up, down = nnx.Linear(width, hidden, rngs=rngs), nnx.Linear(hidden, width, rngs=rngs)
            return up, nnx.relu, down, nnx.LayerNorm(width, epsilon=1e-5, rngs=rngs)

        return nnx.Sequential(*(x for _ in range(blocks) for x in block()))
    nn = __import__(name).nn

    def block():
        return nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width), nn.LayerNorm(width)

    return nn.Sequential(*(x for _ in range(blocks) for x in block()))


def _weights(name: str, model) -> list:
    """In the same order for each framework."""
    if name == "flax":
        found = (vars(layer).get(role) for layer in model.layers for role in ("kernel", "scale", "bias"))
        return [weight for weight in found if weight is not None]
    return model.weights if name == "keras" else list(model.parameters())


def _by_hand(source_name: str, sources: list, name: str, targets: list) -> None:
    import jax
    import torch

    for given, weight in zip(sources, targets, strict=True):
        values = given.detach().numpy() if source_name == "torch" else np.asarray(given.get_value())
        if name == "torch":
            with torch.no_grad():
                weight.copy_(torch.from_numpy(values if source_name == "torch" else values.T))
        elif name == "flax":
            weight.set_value(jax.numpy.array(values.T).block_until_ready())
        else:
            (weight.assign if name == "keras" else weight.set_value)(values.T)


def _forward(name: str, model, x: np.ndarray) -> np.ndarray:
    import paddle
    import torch

    backend = {"keras": "tensorflow", "flax": "jax"}.get(name, name)
    with torch.no_grad(), paddle.no_grad():
        return np.asarray(model(interop.to(x, backend)))


def _large(source_name: str, name: str, blocks: int) -> list[str]:
    source, target = (_model(each, blocks, WIDTH, HIDDEN) for each in (source_name, name))
    x = np.random.default_rng(0).standard_normal((ROWS, WIDTH), np.float32)
    sources, targets = _weights(source_name, source), _weights(name, target)

    def by_hand() -> None:
        _by_hand(source_name, sources, name, targets)
        for inputs in (x, -x):
            assert np.allclose(
                _forward(source_name, source, inputs), _forward(name, target, inputs), atol=1e-3
            )

    def transfer() -> object:
        return interop.transfer(source, target, x)

    seconds = race({"by hand": by_hand, "transfer": transfer}, rounds=5)
    size = 4 * sum(int(np.prod(weight.shape)) for weight in sources)
    return [
        f"{source_name} to {name}",
        *(f"{time:.2f} s" for time in seconds.values()),
        f"{seconds['transfer'] / seconds['by hand']:.2f}",
        format_bytes(size),
        f"{peak_extra_bytes(transfer) / size:.2f}",
    ]


def _deep(name: str, depths: list[int]) -> list[str]:
    x = np.random.default_rng(0).standard_normal((4, 8), np.float32)
    cells = []
    for layers in depths:
        source, target = (_model(each, layers // 3, 8, 8) for each in ("torch", name))
        seconds = race({"": lambda: interop.transfer(source, target, x)}, rounds=2)  # noqa: B023
        cells.append(f"{seconds[''] / layers * 1e3:.2f}")
    return [f"torch to {name}", *cells]


def run(scale: float) -> None:
    blocks = max(1, round(12 * scale))
    pairs = [*(("torch", name) for name in TARGETS), ("flax", "torch")]
    show(
        "transfer, and a port by hand that runs both models on two inputs",
        ["Models", "By hand", "transfer", "Ratio", "Weights", "Extra memory, in copies of the weights"],
        [_large(*pair, blocks) for pair in pairs],
    )
    depths = [max(3, round(layers * min(scale, 1))) for layers in (250, 500, 1000, 2000)]
    show(
        "Milliseconds for each layer of a deep model",
        ["Models", *(f"{layers} layers" for layers in depths)],
        [_deep(name, depths) for name in TARGETS],
    )
