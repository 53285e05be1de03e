"""Default calls as programs make them, each with the native recipes that give an equally safe result.

So a recipe into JAX or TensorFlow keeps no writable memory, one out of them gives no writable view, and one
that changes the strides gives C order, as ours do. A call and its recipes are expressions over `x`.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import paddle
import pyarrow
import scipy.sparse
import tensorflow as tf
import torch
from torch.utils.data import default_collate

import interop

NAMES = {
    **{module.__name__: module for module in (jax, paddle, scipy, torch)},
    "jnp": jnp,
    "np": np,
    "tf": tf,
    "default_collate": default_collate,
    "to": interop.to,
    "stack": interop.stack,
    "unstack": interop.unstack,
    "tf_from_dlpack": tf.experimental.dlpack.from_dlpack,
    "DONE": jax.block_until_ready,
}


class Row(NamedTuple):
    name: str
    make: Callable[[int], Any]  # gives `x`, with this many float32 items or as many bytes of another dtype
    ours: str
    recipes: tuple[str, ...]
    setup: str = ""  # what all of them do first, whose time is taken off
    is_sized: bool = True  # or else it is timed at the smallest size only


def _array(items: int, dtype: str = "float32") -> Any:
    return (np.arange(4 * items // np.dtype(dtype).itemsize) % 100).astype(dtype)


def _matrix(items: int) -> Any:
    side = 1 << items.bit_length() // 2
    return _array(items).reshape(side, -1)


def _in(framework: str, make: Callable[[int], Any] = _array) -> Callable[[int], Any]:
    own = {"torch": torch.tensor, "tf": tf.constant, "paddle": paddle.to_tensor, "jax": jnp.array}[framework]
    return lambda items: own(make(items))


def _rows(make: Callable[[int], Any]) -> Callable[[int], Any]:
    return lambda items: [make(items // 256) for _ in range(256)]


def _table(items: int) -> Any:
    return _array(items).reshape(256, -1)


def _csr(items: int) -> Any:
    return scipy.sparse.random_array((200, 200), density=0.02, format="csr", dtype=np.float32, rng=0)


def _into_jax(array: str) -> tuple[str, ...]:
    calls = (f"jnp.asarray({array}.copy())", f"jax.device_put({array}.copy())", f"jnp.array({array})")
    return tuple(f"{call}.block_until_ready()" for call in calls)


def _row(name: str, make: Callable[[int], Any], ours: str, *recipes: str, **options: Any) -> Row:
    return Row(name, make, ours, recipes, **options)


_TORCH, _READY = _in("torch"), ".block_until_ready()"
_CSR_PARTS = "*map(torch.from_numpy, (x.indptr, x.indices, x.data)), x.shape"

TENSORS = [
    _row("NumPy → torch", _array, "to(x, 'torch')", "torch.from_numpy(x)", "torch.as_tensor(x)"),
    _row("NumPy → TensorFlow", _array, "to(x, 'tensorflow')", "tf.constant(x)", "tf.convert_to_tensor(x)"),
    _row("NumPy → Paddle", _array, "to(x, 'paddle')", "paddle.from_dlpack(x)", "paddle.to_tensor(x)",
         "paddle.Tensor(value=x, place=paddle.CPUPlace(), zero_copy=True)"),
    _row("NumPy → JAX", _array, f"to(x, 'jax'){_READY}", *_into_jax("x")),
    _row("a new torch tensor → NumPy", lambda items: items, "to(torch.empty(x), 'numpy')",
         "torch.empty(x).numpy()", setup="torch.empty(x)"),
    _row("torch → TensorFlow", _TORCH, "to(x, 'tensorflow')",
         "tf.constant(x.numpy())", "tf_from_dlpack(torch.to_dlpack(x.clone()))"),
    _row("torch → Paddle", _TORCH, "to(x, 'paddle')",
         "paddle.from_dlpack(x)", "paddle.from_dlpack(torch.to_dlpack(x))"),
    _row("torch → JAX", _TORCH, f"to(x, 'jax'){_READY}", f"jnp.from_dlpack(x.clone()){_READY}",
         f"jnp.asarray(x.clone().numpy()){_READY}", f"jnp.array(x.numpy()){_READY}"),
    _row("TensorFlow → NumPy", _in("tf"), "to(x, 'numpy')", "x.numpy()", "np.asarray(memoryview(x))"),
    _row("TensorFlow → torch", _in("tf"), "to(x, 'torch')",
         "torch.from_numpy(x.numpy())", "torch.from_dlpack(x).clone()"),
    _row("TensorFlow → JAX", _in("tf"), f"to(x, 'jax'){_READY}",
         f"jnp.from_dlpack(x){_READY}", f"jnp.asarray(np.asarray(memoryview(x))){_READY}"),
    _row("Paddle → NumPy", _in("paddle"), "to(x, 'numpy')", "x.numpy()", "np.from_dlpack(x)"),
    _row("Paddle → torch", _in("paddle"), "to(x, 'torch')",
         "torch.from_dlpack(x)", "torch.from_numpy(x.numpy())"),
    _row("JAX → NumPy", _in("jax"), "to(x, 'numpy')", "np.asarray(x)", "np.from_dlpack(x)"),
    _row("JAX → torch", _in("jax"), "to(x, 'torch')",
         "torch.from_dlpack(x).clone()", "torch.from_numpy(np.array(x))"),
    _row("JAX → TensorFlow", _in("jax"), "to(x, 'tensorflow')",
         "tf_from_dlpack(x.__dlpack__())", "tf.constant(np.asarray(x))"),
    _row("Arrow → NumPy", lambda items: pyarrow.array(_array(items)), "to(x, 'numpy')",
         "np.from_dlpack(x)", "x.to_numpy()"),
]  # fmt: skip

COPIES_AND_CASTS = [
    _row("a copy within torch", _TORCH, "to(x, 'torch', copy=True)", "x.clone()"),
    _row("a copy within NumPy", _array, "to(x, 'numpy', copy=True)", "x.copy()"),
    _row("float32 → float16 within torch", _TORCH, "to(x, 'torch', dtype='float16')", "x.half()"),
    _row("float32 → bfloat16 within torch", _TORCH, "to(x, 'torch', dtype='bfloat16')",
         "x.bfloat16()"),
    _row("float32 → bfloat16 within JAX", _in("jax"), f"to(x, 'jax', dtype='bfloat16'){_READY}",
         f"x.astype(jnp.bfloat16){_READY}", f"jax.lax.convert_element_type(x, jnp.bfloat16){_READY}"),
    _row("float64 → float32 within NumPy", lambda items: _array(items, "float64"),
         "to(x, 'numpy', dtype='float32')", "x.astype(np.float32)"),
    _row("float64 → torch float32", lambda items: _array(items, "float64"), "to(x, 'torch', dtype='float32')",
         "torch.from_numpy(x).float()", "torch.from_numpy(x.astype(np.float32))"),
    _row("uint8 → torch float32", lambda items: _array(items // 4, "uint8"),
         "to(x, 'torch', dtype='float32')",
         "torch.from_numpy(x).float()", "torch.from_numpy(x.astype(np.float32))"),
    _row("float64 → TensorFlow float32", lambda items: _array(items, "float64"),
         "to(x, 'tensorflow', dtype='float32')",
         "tf.constant(x, tf.float32)", "tf.constant(x.astype(np.float32))"),
    _row("float64 → Paddle float32", lambda items: _array(items, "float64"),
         "to(x, 'paddle', dtype='float32')",
         "paddle.to_tensor(x, 'float32')", "paddle.from_dlpack(x.astype(np.float32))"),
    _row("int64 → JAX", lambda items: _array(items, "int64"), f"to(x, 'jax'){_READY}",
         f"jnp.asarray(x){_READY}", f"jax.device_put(x.astype(np.int32)){_READY}"),
    _row("a transpose → TensorFlow", lambda items: _matrix(items).T, "to(x, 'tensorflow')",
         "tf.constant(x)", "tf.transpose(tf.constant(x.T))"),
    _row("a torch transpose → JAX", lambda items: torch.tensor(_matrix(items)).T, f"to(x, 'jax'){_READY}",
         f"jnp.from_dlpack(x.contiguous()){_READY}", f"jnp.array(x.numpy()){_READY}"),
    _row("a torch transpose → Paddle", lambda items: torch.tensor(_matrix(items)).T, "to(x, 'paddle')",
         "paddle.from_dlpack(x.contiguous())", "paddle.from_dlpack(x).contiguous()"),
]  # fmt: skip

CONTAINERS_AND_BATCHES = [
    _row("a dict of three arrays → torch", lambda items: {name: _array(items // 4) for name in "xyz"},
         "to(x, 'torch')", "{k: torch.from_numpy(v) for k, v in x.items()}"),
    _row("a dict of three arrays → JAX", lambda items: {name: _array(items // 4) for name in "xyz"},
         "DONE(to(x, 'jax'))", "DONE({k: jnp.asarray(v.copy()) for k, v in x.items()})",
         "DONE(jax.device_put({k: v.copy() for k, v in x.items()}))"),
    _row("a state dict of 64 → NumPy float16",
         lambda items: OrderedDict((f"layer{n}", _TORCH(items // 64)) for n in range(64)),
         "to(x, 'numpy', dtype='float16')", "{k: v.half().numpy() for k, v in x.items()}",
         "{k: v.numpy().astype(np.float16) for k, v in x.items()}"),
    _row("stack of 64 dicts → torch", lambda items: [{"x": _array(items // 64), "y": n} for n in range(64)],
         "stack(x, to='torch')", "default_collate(x)",
         "{k: torch.from_numpy(np.array([v[k] for v in x])) for k in x[0]}"),
    _row("stack of 256 torch rows", _rows(_TORCH), "stack(x)", "torch.stack(x)"),
    _row("stack of 256 NumPy rows", _rows(_array), "stack(x)", "np.stack(x)", "np.array(x)"),
    _row("unstack of 256 torch rows", _in("torch", _table), "unstack(x)", "x.unbind()", "list(x)"),
    _row("unstack of 256 TensorFlow rows", _in("tf", _table), "unstack(x)", "tf.unstack(x)"),
    _row("a list of three → torch", lambda items: [1.0, 2.0, 3.0], "to(x, 'torch', dtype='float32')",
         "torch.tensor(x)", "torch.from_numpy(np.array(x, np.float32))", is_sized=False),
]  # fmt: skip

SMALL_SPARSE = [
    _row("an 800-entry CSR → torch", _csr, "to(x, 'torch')",
         f"torch.sparse_csr_tensor({_CSR_PARTS}, check_invariants=True)", is_sized=False),
    _row("torch COO → SciPy", lambda items: torch.tensor(_csr(items).toarray()).to_sparse(), "to(x, 'numpy')",
         "scipy.sparse.coo_array((x.values().numpy(), x.indices().numpy()), x.shape)", is_sized=False),
    _row("SciPy COO → TensorFlow", lambda items: _csr(items).tocoo(), "to(x, 'tensorflow')",
         "tf.sparse.reorder(tf.SparseTensor(np.stack(x.coords, 1), x.data, x.shape))",
         "tf.SparseTensor(np.stack(x.coords, 1), x.data, x.shape)", is_sized=False),
]  # fmt: skip

ROWS = [*TENSORS, *COPIES_AND_CASTS, *CONTAINERS_AND_BATCHES, *SMALL_SPARSE]
