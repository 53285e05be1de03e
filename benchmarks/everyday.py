"""Calls as programs make them, each beside the shortest native recipe that gives the same result."""

import statistics
from collections import OrderedDict
from typing import Any, NamedTuple

import array_api_strict
import jax
import jax.numpy as jnp
import numpy as np
import paddle
import pyarrow
import scipy.sparse
import tensorflow as tf
import torch
from torch.utils.data import default_collate

from benchmarks.casts import ROUND_SECONDS
from benchmarks.measure import Work, race, show
from interop import stack, to, unstack

ITEMS = 1024  # 4 KiB of float32


class Row(NamedTuple):
    name: str
    recipe: str
    ours: Work
    native: Work
    setup: Work | None = None  # what both do first, whose time is taken off
    round_seconds: float = 0.005


def _single_tensors() -> list[Row]:
    a, t = np.ones(ITEMS, np.float32), torch.ones(ITEMS)
    f, p, j = tf.ones(ITEMS), paddle.ones([ITEMS]), jnp.ones(ITEMS)
    new, bf16 = torch.empty, torch.bfloat16
    from_dlpack = torch.from_dlpack
    return [
        Row("NumPy → torch", "from_numpy", lambda: to(a, "torch"), lambda: torch.from_numpy(a)),
        Row("NumPy → TensorFlow", "constant", lambda: to(a, "tensorflow"), lambda: tf.constant(a)),
        Row("NumPy → Paddle", "from_dlpack", lambda: to(a, "paddle"), lambda: paddle.from_dlpack(a)),
        Row("NumPy → JAX", "asarray(.copy())", lambda: to(a, "jax"), lambda: jnp.asarray(a.copy())),
        Row("a new torch tensor → NumPy", ".numpy()",
            lambda: to(new(ITEMS), "numpy"), lambda: new(ITEMS).numpy(), lambda: new(ITEMS)),
        Row("one that requires a gradient", ".detach().numpy()",
            lambda: to(new(ITEMS, requires_grad=True), "numpy"),
            lambda: new(ITEMS, requires_grad=True).detach().numpy(), lambda: new(ITEMS, requires_grad=True)),
        Row("a new bfloat16 torch tensor → JAX", "from_dlpack(.clone())",
            lambda: to(new(ITEMS, dtype=bf16), "jax"),
            lambda: jnp.from_dlpack(new(ITEMS, dtype=bf16).clone()), lambda: new(ITEMS, dtype=bf16)),
        Row("TensorFlow → NumPy", ".numpy()", lambda: to(f, "numpy"), lambda: f.numpy()),
        Row("Paddle → NumPy", ".numpy()", lambda: to(p, "numpy"), lambda: p.numpy()),
        Row("JAX → NumPy", "asarray", lambda: to(j, "numpy"), lambda: np.asarray(j)),
        Row("TensorFlow → torch", "from_numpy(.numpy())",
            lambda: to(f, "torch"), lambda: torch.from_numpy(f.numpy())),
        Row("Paddle → torch", "from_dlpack", lambda: to(p, "torch"), lambda: from_dlpack(p)),
        Row("JAX → torch", "from_dlpack", lambda: to(j, "torch"), lambda: from_dlpack(j)),
        Row("torch → torch, unchanged", "as_tensor", lambda: to(t, "torch"), lambda: torch.as_tensor(t)),
    ]  # fmt: skip


def _arguments() -> list[Row]:
    a, doubles, labels = np.ones(ITEMS, np.float32), np.ones(ITEMS // 2), np.arange(ITEMS // 2)
    pixels, t, j = np.ones(4 * ITEMS, np.uint8), torch.ones(ITEMS), jnp.ones(ITEMS)
    f32, f16, cpu, xp = torch.float32, torch.float16, jax.devices("cpu")[0], array_api_strict
    return [
        Row("float64 → torch float32", "as_tensor(dtype=)",
            lambda: to(doubles, "torch", dtype=f32), lambda: torch.as_tensor(doubles, dtype=f32)),
        Row("uint8 → torch float32", "as_tensor(dtype=)",
            lambda: to(pixels, "torch", dtype=f32), lambda: torch.as_tensor(pixels, dtype=f32)),
        Row("a cast within torch", ".to", lambda: to(t, "torch", dtype=f16), lambda: t.to(f16)),
        Row("a cast within NumPy", ".astype",
            lambda: to(doubles, "numpy", dtype="float32"), lambda: doubles.astype("float32")),
        Row("float64 → TensorFlow float32", "constant(dtype=)",
            lambda: to(doubles, "tensorflow", dtype=tf.float32), lambda: tf.constant(doubles, tf.float32)),
        Row("float64 → Paddle float32", "to_tensor(dtype=)",
            lambda: to(doubles, "paddle", dtype="float32"), lambda: paddle.to_tensor(doubles, "float32")),
        Row("int64 → JAX", "asarray", lambda: to(labels, "jax"), lambda: jnp.asarray(labels)),
        Row("NumPy → torch, device=", "as_tensor(device=)",
            lambda: to(a, "torch", device=t.device), lambda: torch.as_tensor(a, device=t.device)),
        Row("NumPy → JAX, device=", "device_put(.copy())",
            lambda: to(a, "jax", device=cpu), lambda: jax.device_put(a.copy(), cpu)),
        Row("a module as the target", "asarray", lambda: to(a, torch), lambda: torch.asarray(a)),
        Row("a torch tensor as the target", "as_tensor(device=)",
            lambda: to(a, t), lambda: torch.as_tensor(a, device=t.device)),
        Row("a JAX array as the target", "asarray(.copy())", lambda: to(a, j), lambda: jnp.asarray(a.copy())),
        Row("a namespace as the target", "asarray", lambda: to(a, xp), lambda: xp.asarray(a)),
        Row("a copy within torch", ".clone()", lambda: to(t, "torch", copy=True), lambda: t.clone()),
    ]  # fmt: skip


def _other_inputs() -> list[Row]:
    three, arrow = [1.0, 2.0, 3.0], pyarrow.array(np.ones(ITEMS, np.float32))
    batch = {name: np.ones(ITEMS, np.float32) for name in "xyz"}
    weights = OrderedDict((f"layer{n}", torch.ones(ITEMS)) for n in range(100))
    return [
        Row("a number → NumPy", "asarray", lambda: to(1.5, "numpy"), lambda: np.asarray(1.5)),
        Row("a list of three → torch", "tensor", lambda: to(three, "torch"), lambda: torch.tensor(three)),
        Row("an Arrow array → NumPy", "from_dlpack",
            lambda: to(arrow, "numpy"), lambda: np.from_dlpack(arrow)),
        Row("a dict of three arrays → torch", "from_numpy for each", lambda: to(batch, "torch"),
            lambda: {key: torch.from_numpy(x) for key, x in batch.items()}),
        Row("a state dict of 100 → NumPy float16", ".half().numpy() for each",
            lambda: to(weights, "numpy", dtype="float16"),
            lambda: {key: x.half().numpy() for key, x in weights.items()}),
    ]  # fmt: skip


def _sparse() -> list[Row]:
    csr = scipy.sparse.random_array((200, 200), density=0.02, format="csr", dtype=np.float32, rng=0)
    coo, wrap = csr.tocoo(), torch.from_numpy
    t = torch.from_numpy(csr.toarray()).to_sparse()

    def into_torch() -> Any:
        parts = wrap(csr.indptr), wrap(csr.indices), wrap(csr.data)
        return torch.sparse_csr_tensor(*parts, csr.shape, check_invariants=True)

    return [
        Row("an 800-entry CSR → torch", "its constructor, checking", lambda: to(csr, "torch"), into_torch),
        Row("torch COO → SciPy", "its constructor", lambda: to(t, "numpy"),
            lambda: scipy.sparse.coo_array((t.values().numpy(), t.indices().numpy()), t.shape)),
        Row("SciPy COO → TensorFlow", "its constructor", lambda: to(coo, "tensorflow"),
            lambda: tf.SparseTensor(np.stack(coo.coords, 1), coo.data, coo.shape)),
    ]  # fmt: skip


def _batching() -> list[Row]:
    samples = [{"x": np.ones(ITEMS, np.float32), "y": label} for label in range(64)]
    rows, arrays = [torch.ones(ITEMS) for _ in range(256)], [np.ones(ITEMS, np.float32) for _ in range(256)]
    t, a = torch.stack(rows), np.stack(arrays)
    f = tf.constant(a)
    return [
        Row("stack of 64 dicts → torch", "default_collate",
            lambda: stack(samples, to="torch"), lambda: default_collate(samples)),
        Row("stack of 256 torch rows", "torch.stack", lambda: stack(rows), lambda: torch.stack(rows)),
        Row("stack of 256 NumPy rows", "np.stack", lambda: stack(arrays), lambda: np.stack(arrays)),
        Row("unstack of 256 torch rows", "unbind", lambda: unstack(t), lambda: t.unbind()),
        Row("unstack of 256 TensorFlow rows", "tf.unstack", lambda: unstack(f), lambda: tf.unstack(f)),
    ]  # fmt: skip


def _large_casts(scale: float) -> list[Row]:
    t = torch.randn(int(4 * 2**20 * scale))

    def row(name: str) -> Row:
        dtype = getattr(torch, name)
        title = f"{t.nbytes / 2**20:g} MiB float32 → {name}"
        return Row(
            title, ".to", lambda: to(t, "torch", dtype=dtype), lambda: t.to(dtype), None, ROUND_SECONDS
        )

    return [row(name) for name in ("float16", "bfloat16", "float8_e4m3fn")]


def rows(scale: float = 1.0) -> list[Row]:
    return [
        *_single_tensors(),
        *_arguments(),
        *_other_inputs(),
        *_sparse(),
        *_batching(),
        *_large_casts(scale),
    ]


def measure(row: Row) -> tuple[float, float, bool]:
    """Our time, the recipe's, and whether ours is within 1.25 times that plus two torch.from_numpy calls."""
    array = np.ones(ITEMS, np.float32)
    t = race(
        {
            "ours": row.ours,
            "native": row.native,
            "setup": row.setup or (lambda: None),
            "unit": lambda: torch.from_numpy(array),
        },
        round_seconds=row.round_seconds,
    )
    ours, native = (t[side] - (t["setup"] if row.setup else 0) for side in ("ours", "native"))
    return ours, native, ours <= 1.25 * native + 2 * t["unit"]


def run(scale: float = 1.0) -> dict[str, float]:
    table, speeds = [], {}
    for row in rows(scale):
        ours, native, is_close = measure(row)
        speeds[row.name] = native / ours
        speed = f"{native / ours:.2f}×{'' if is_close else ' †'}"
        table.append([row.name, f"`{row.recipe}`", f"{ours * 1e6:,.1f}", f"{native * 1e6:,.1f}", speed])
    for name, average in (("geometric mean", statistics.geometric_mean), ("median", statistics.median)):
        table.append([name, "", "", "", f"{average(speeds.values()):.2f}×"])
    title = (
        "Everyday calls. † marks one that takes over 1.25 times its recipe plus two torch.from_numpy calls"
    )
    show(title, ["call", "native recipe", "interop, µs", "recipe, µs", "speed"], table)
    return speeds
