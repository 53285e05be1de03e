"""The writers against their owners', the commands' memory, and many wildcard keys."""

import contextlib
import io
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import interop
from benchmarks.measure import peak_extra_bytes, race, show
from benchmarks.storage import transformer_weights
from interop._base.memory import format_bytes
from interop._cli import main


def _writers(weights: dict[str, Any], folder: Path) -> Iterator[list[str]]:
    import paddle
    import torch

    owners: dict[str, tuple[str, Callable[[Any, str], None]]] = {
        "torch": ("pt", torch.save),
        "numpy": ("npz", lambda tree, path: np.savez(path, **tree)),
        "paddle": ("pdparams", paddle.save),
    }
    for name, (suffix, owner) in owners.items():
        tree, path = interop.to(weights, name), str(folder / f"new.{suffix}")

        def ours(tree: Any = tree, path: str = path) -> None:
            interop.save(path, tree)
            os.unlink(path)

        def theirs(tree: Any = tree, path: str = path, owner: Any = owner) -> None:
            owner(tree, path)
            with open(path, "rb+") as file:
                os.fsync(file.fileno())  # as ours does
            os.unlink(path)

        seconds = race({"ours": ours, "theirs": theirs}, rounds=5)
        size = format_bytes(sum(array.nbytes for array in weights.values()))
        times = [f"{1e3 * time:.0f} ms" for time in seconds.values()]
        peaks = [format_bytes(max(peak_extra_bytes(work), 0)) for work in (ours, theirs)]
        speed_up = f"{seconds['theirs'] / seconds['ours']:.2f}×"
        yield [f"`.{suffix}`", f"{len(weights):,}, {size}", *times, speed_up, *peaks]


def _commands(nbytes: int, folder: Path) -> Iterator[list[str]]:
    import torch

    weights = transformer_weights(nbytes)
    largest = max(array.nbytes for array in weights.values())
    interop.save(folder / "a.safetensors", weights)
    flat = torch.cat([torch.from_numpy(array).ravel() for array in weights.values()])
    parts = flat.split([array.size for array in weights.values()])
    views = {name: part.view(array.shape) for (name, array), part in zip(weights.items(), parts, strict=True)}
    torch.save(views, folder / "views.pt")
    del weights, flat, parts, views
    for command in (
        "convert a.safetensors b.pt",
        "diff a.safetensors b.pt",
        "convert b.pt b.pdparams --dtype bfloat16",
        "diff a.safetensors b.pdparams",
        "convert views.pt b.npz",
        "diff b.npz views.pt",
    ):
        printed, start = io.StringIO(), time.perf_counter()
        with (
            contextlib.chdir(folder),
            contextlib.redirect_stdout(printed),
            contextlib.redirect_stderr(printed),
        ):
            peak = peak_extra_bytes(partial(main, command.split()))
        assert "interop:" not in printed.getvalue(), printed.getvalue()
        yield [
            f"`{command}`",
            f"{time.perf_counter() - start:.1f} s",
            format_bytes(peak),
            f"{peak / largest:.1f}",
        ]


def _keys() -> Iterator[list[str]]:
    for count in (200, 2000):
        data = interop.dumps({f"layers.{i}.w{j}": np.ones(1) for i in range(count) for j in range(10)})
        keys = [f"layers.{i}.*" for i in range(count)]
        works = {"keys": partial(interop.loads, data, keys=keys), "all": partial(interop.loads, data)}
        seconds = race(works, rounds=1)
        yield [f"{count:,}", f"{10 * count:,}", *(f"{1e3 * time:,.0f} ms" for time in seconds.values())]


def run(scale: float = 1.0) -> None:
    small = {f"weight.{number}": np.full(1024, number, np.float32) for number in range(2000)}
    with tempfile.TemporaryDirectory() as name:
        rows = [*_writers(transformer_weights(int(scale * 2**30)), Path(name)), *_writers(small, Path(name))]
        header = [
            "File",
            "Tensors",
            "interop",
            "Owner",
            "Speed-up",
            "interop's peak memory",
            "Owner's peak memory",
        ]
        show("Writing other tools' files", header, rows)
        header = ["Command", "Time", "Peak memory", "In largest tensors"]
        show(
            f"Commands on {format_bytes(int(scale * 2**31))}",
            header,
            _commands(int(scale * 2**31), Path(name)),
        )
    show("Wildcard keys that select everything", ["Patterns", "Tensors", "With keys", "Without"], _keys())
