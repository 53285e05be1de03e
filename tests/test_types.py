"""What mypy makes of calls, with the frameworks' real types."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# A line that should be refused says so in a comment, and mypy reports a comment that it did not need.
PROGRAM = """
from typing import Any, TypeVar, assert_type

import array_api_strict, jax, numpy as np, paddle, tensorflow as tf, torch
from array_api_strict._array_object import Array as Strict
from numpy.typing import NDArray

import interop
from interop.testing import assert_close

Array = np.ndarray[Any, np.dtype[Any]]
Either = TypeVar("Either", torch.Tensor, jax.Array)
y = np.ones(2)

assert_type(interop.to(y, "torch"), torch.Tensor)
assert_type(interop.to(y, "jax"), jax.Array)
assert_type(interop.to(y, "paddle"), paddle.Tensor)
assert_type(interop.to(y, "tensorflow"), tf.Tensor)
assert_type(interop.to(torch.ones(2), "numpy"), Array)

def like_numpy(bare: np.ndarray, typed: NDArray[np.int8]) -> None:
    assert_type(interop.to(torch.ones(2), bare), Array)
    assert_type(interop.to(bare, typed), Array)  # the dtype is not the target's
    assert_type(interop.to(y, np.float32(1)), Array)

def like_torch(x: torch.Tensor, weight: torch.nn.Parameter) -> None:
    assert_type(interop.to(y, x, dtype="int8", layout="coo"), torch.Tensor)
    assert_type(interop.to(y, weight), torch.Tensor)

def like_tensorflow(x: tf.Tensor, weight: tf.Variable) -> None:
    assert_type(interop.to(y, x), tf.Tensor)
    assert_type(interop.to(y, weight), tf.Tensor)
    assert_type(interop.to(y, x, layout="coo"), Any)

def like_others(a: jax.Array, b: paddle.Tensor, c: Strict) -> None:
    assert_type(interop.to(y, a), jax.Array)
    assert_type(interop.to(y, b), paddle.Tensor)
    assert_type(interop.to(y, c), Strict)
    assert_type(interop.to(y, a, layout="coo"), Any)

def are_not_any(a: torch.Tensor, b: jax.Array, c: paddle.Tensor, d: tf.Tensor, e: Strict) -> None:
    print(end=a)  # type: ignore[call-overload]
    print(end=b)  # type: ignore[call-overload]
    print(end=c)  # type: ignore[call-overload]
    print(end=d)  # type: ignore[call-overload]
    print(end=e)  # type: ignore[call-overload]

def generic(x: Either) -> Either:
    return interop.to(interop.to(x, "numpy"), x)

assert_type(interop.to({"x": y}, "torch"), Any)
assert_type(interop.to({"x": y}, torch.ones(2)), Any)
assert_type(interop.to(y, array_api_strict), Any)
interop.to(y, "torch", copy="no")  # type: ignore[call-overload]
assert_close(y, y, rtol="loose")  # type: ignore[arg-type]

def scaled(x: Any, *, by: float = 1.0) -> Any:
    return x * by

called, decorated = interop.wrap(scaled, "jax"), interop.wrap("jax")(scaled)
by_name = interop.wrap(backend=jax)(scaled)
assert_type(called(torch.ones(2), by=2.0), Any)
decorated(x=y)
called(y, by="two")  # type: ignore[arg-type]
decorated(y, times=2)  # type: ignore[call-arg]
by_name()  # type: ignore[call-arg]
"""
WITHOUT_OTHERS = """
from typing import assert_type
import jax, interop

def like(x: jax.Array) -> None:
    assert_type(interop.to(1.0, x), jax.Array)
    print(end=x)  # type: ignore[call-overload]
"""
# These define no tensor type, and are most of what mypy would read.
UNRELATED = [
    *(f"torch.{name}" for name in ("_inductor", "_dynamo", "_functorch", "_export", "_higher_order_ops")),
    *(f"torch.{name}" for name in ("ao", "distributed", "distributions", "fx", "onnx", "optim", "utils")),
    *(f"paddle.{name}" for name in ("distributed", "incubate", "jit", "nn", "static", "utils", "vision")),
    *("jaxlib.mlir", "jax._src.pallas", "filelock", "matplotlib", "rich", "httpx", "google", "PIL"),
]


def errors(program, folder, cache, *unseen):
    (folder / "use.py").write_text(program)
    skipped = ",".join(f"{name}.*" for name in (*UNRELATED, *unseen))
    settings = f"[mypy-{skipped}]\nfollow_imports = skip\nfollow_imports_for_stubs = True\n"
    (folder / "mypy.ini").write_text(f"[mypy]\nstrict = True\nfollow_imports = silent\n{settings}")
    options = ["--config-file", folder / "mypy.ini", "--cache-dir", cache]
    command = [sys.executable, "-m", "mypy", *options, folder / "use.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert re.search("^(Success|Found)", done.stdout, re.M), done.stdout + done.stderr
    return re.findall(r"use\.py:.*", done.stdout)


@pytest.mark.needs("torch", "jax", "paddle", "tensorflow", "array_api_strict", "mypy")
def test_results_and_wrapped_functions_are_typed(tmp_path, cache):
    assert errors(PROGRAM, tmp_path, cache.mkdir("types-all")) == []


@pytest.mark.needs("jax", "mypy")
def test_a_framework_with_no_types_does_not_hide_the_others(tmp_path, cache):
    assert errors(WITHOUT_OTHERS, tmp_path, cache.mkdir("types-jax"), "torch", "paddle", "tensorflow") == []
