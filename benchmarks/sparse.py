"""Sparse conversions, checks included, against the usual recipes."""

from functools import partial
from typing import Any

import jax
import numpy as np
import paddle
import scipy.sparse
import tensorflow as tf
import torch
from jax.experimental.sparse import BCOO

import interop
from benchmarks.measure import peak_extra_bytes, race, show


def _indices(x: Any) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]:
    coo = x.tocoo()
    return np.vstack([coo.row, coo.col]).astype(np.int64), coo.data


def _torch(x: Any) -> Any:
    return torch.sparse_coo_tensor(
        *map(torch.from_numpy, _indices(x)), x.shape, check_invariants=False
    ).coalesce()


def _tensorflow(x: Any) -> Any:
    indices, values = _indices(x)
    return tf.sparse.reorder(tf.SparseTensor(indices.T, values, x.shape))


def _paddle(x: Any) -> Any:
    return paddle.sparse.sparse_coo_tensor(*_indices(x), x.shape).coalesce()


def _jax(x: Any) -> Any:
    # Unlike the others, this recipe neither sorts nor checks.
    return jax.block_until_ready(BCOO.from_scipy_sparse(x))


def run(scale: float = 1.0) -> None:
    count, side = int(5_000_000 * scale), int(500_000 * scale)
    rng = np.random.default_rng(0)
    indices = rng.integers(0, side, (2, count), np.int32)
    indices[:, : count // 10] = indices[:, -(count // 10) :]
    shuffled = scipy.sparse.coo_array(
        (rng.random(count, np.float32), rng.permutation(indices, axis=1)), (side, side)
    )
    canonical = scipy.sparse.coo_array(
        (shuffled.data, rng.integers(0, side, (2, count), np.int32)), (side, side)
    ).tocsr()
    uncoalesced = torch.sparse_coo_tensor(
        *map(torch.from_numpy, _indices(shuffled)), (side, side), check_invariants=False
    )
    cases = [
        *(
            (f"canonical CSR → {target}", canonical, target, partial(recipe, canonical))
            for target, recipe in {
                "torch": _torch,
                "tensorflow": _tensorflow,
                "paddle": _paddle,
                "jax": _jax,
            }.items()
        ),
        ("shuffled COO, 10% repeats → torch", shuffled, "torch", uncoalesced.coalesce),
    ]
    rows = []
    for name, x, target, recipe in cases:
        ours = partial(interop.to, x, target, layout="coo")
        output = interop.to(ours(), "numpy").nnz * (12 if target == "jax" else 20)
        t = race({"ours": ours, "recipe": recipe}, rounds=7 if scale <= 1 else 2)
        memory = peak_extra_bytes(ours) / output
        rows.append([name, f"{t['ours'] * 1e3:.1f}", f"{t['recipe'] / t['ours']:.1f}×", f"{memory:.2f}×"])
    header = ["conversion to COO", "ms", "the recipe takes", "peak memory / output"]
    show(f"{count:,} float32 entries in {side:,} × {side:,}", header, rows)
