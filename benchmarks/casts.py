"""The cast kernels beside torch's `.to`, on one thread and on all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

import interop
from benchmarks.measure import race, show

PAIRS = (
    *(("float32", narrow) for narrow in ("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")),
    *((narrow, "float32") for narrow in ("float16", "bfloat16", "float8_e4m3fn")),
    *(("float64", narrow) for narrow in ("float32", "float16", "bfloat16")),
    ("float32", "float64"),
    ("bfloat16", "float16"),
    ("int64", "int32"),
)


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before, setting = torch.get_num_threads(), os.environ.get("OMP_NUM_THREADS")
    torch.set_num_threads(count)
    os.environ["OMP_NUM_THREADS"] = str(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
        del os.environ["OMP_NUM_THREADS"]
        os.environ.update(
            {"OMP_NUM_THREADS": setting} if setting and before == int(setting) else {}
        )  # not Paddle's


def _speed(x: torch.Tensor, dtype: torch.dtype, threads: int) -> str:
    work = {"ours": lambda: interop.to(x, "torch", dtype=dtype), "torch": lambda: x.to(dtype)}
    with _threads(threads):
        t = race(work, rounds=9, round_seconds=0.05, pause=0.02)
    return f"{t['torch'] / t['ours']:.2f}×"


def run(scale: float = 1.0) -> None:
    side, most = int(2048 * scale**0.5), torch.get_num_threads()
    values, rows = torch.randn(side, side), []
    for source, result in PAIRS:
        x, dtype = values.to(getattr(torch, source)), getattr(torch, result)
        rows.append([f"{source} → {result}", _speed(x, dtype, 1), _speed(x, dtype, most)])
    show(
        f"Casts of {side**2:,} elements: speed against torch's", ["cast", "1 thread", f"{most} threads"], rows
    )
