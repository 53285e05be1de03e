"""The default copy into JAX and TensorFlow, beside the fastest native recipe that is as safe."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
import torch

import interop
from benchmarks.measure import peak_extra_bytes, race, show
from interop._base.memory import format_bytes

_from_capsule = tf.experimental.dlpack.from_dlpack
# Each has finished reading its argument when it returns, and keeps none of its memory.
RECIPES: dict[tuple[str, str], dict[str, Callable[[Any], Any]]] = {
    ("numpy", "jax"): {
        "asarray(x.copy())": lambda x: jnp.asarray(x.copy()).block_until_ready(),
        "device_put(x.copy())": lambda x: jax.device_put(x.copy()).block_until_ready(),
        "array(x), then wait": lambda x: jnp.array(x).block_until_ready(),
    },
    ("torch", "jax"): {
        "from_dlpack(x.clone())": lambda x: jnp.from_dlpack(x.clone()).block_until_ready(),
        "asarray(x.clone().numpy())": lambda x: jnp.asarray(x.clone().numpy()).block_until_ready(),
        "array(x.numpy()), then wait": lambda x: jnp.array(x.numpy()).block_until_ready(),
    },
    ("numpy", "tensorflow"): {"constant(x)": tf.constant},
    ("torch", "tensorflow"): {
        "constant(x.numpy())": lambda x: tf.constant(x.numpy()),
        "from_dlpack(x.clone())": lambda x: _from_capsule(x.clone().__dlpack__()),
    },
}


def _ours(x: Any, target: str) -> Any:
    result = interop.to(x, target)
    return result.block_until_ready() if target == "jax" else result


def run(scale: float = 1.0) -> None:
    rows = []
    for (source, target), recipes in RECIPES.items():
        for nbytes in (4096, 1 << 20, int(scale * (32 << 20))):
            x = torch.ones(nbytes // 4) if source == "torch" else np.ones(nbytes // 4, np.float32)
            ours = partial(_ours, x, target)
            times = race({"ours": ours, **{name: partial(f, x) for name, f in recipes.items()}}, 11, 0.05)
            seconds = times.pop("ours")
            fastest = min(times, key=times.__getitem__)
            memory = f"{peak_extra_bytes(ours) / nbytes:.2f}×" if nbytes > 1 << 20 else ""
            figures = f"{seconds * 1e6:,.1f}", f"`{fastest}`", f"{times[fastest] / seconds:.2f}×", memory
            rows.append([f"{source} → {target}", format_bytes(nbytes), *figures])
    header = ["pair", "size", "interop, µs", "fastest recipe", "speed", "peak memory / output"]
    show("A writable float32 tensor into an immutable framework", header, rows)
