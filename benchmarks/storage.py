"""Saving and loading against the safetensors package, with the files in the page cache."""

import itertools
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import interop
from benchmarks.measure import Work, peak_extra_bytes, race, show
from interop._base.memory import format_bytes

WIDTH = 1024
LAYER = [(3 * WIDTH, WIDTH), (WIDTH, WIDTH), (4 * WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH,), (WIDTH,)]
Case = tuple[str, Work, Work]  # a name, ours, theirs


def transformer_weights(nbytes: int) -> dict[str, Any]:
    """Tensors of a transformer's sizes, until they add up to `nbytes`."""
    rng, weights = np.random.default_rng(0), {}
    for number, shape in enumerate(itertools.cycle(LAYER)):
        if nbytes <= 0:
            break
        weights[f"weight.{number}"] = array = rng.random(shape, np.float32)
        nbytes -= array.nbytes
    return weights


def _to_new_file(path: Path, save: Callable[[Path], None]) -> Work:
    return lambda: (save(path), path.unlink())


def _saves(weights: dict[str, Any], folder: Path) -> Iterator[Case]:
    import safetensors.numpy
    import safetensors.torch

    for name, peer in (("numpy", safetensors.numpy), ("torch", safetensors.torch)):
        tree = interop.to(weights, name)

        def ours(path: Path = folder / "ours", tree: Any = tree) -> None:
            interop.save(path, tree)

        def theirs(path: Path = folder / "theirs", tree: Any = tree, peer: Any = peer) -> None:
            peer.save_file(tree, path)
            with path.open("rb+") as file:
                os.fsync(file.fileno())  # as ours does

        yield (
            f"save {name}, then delete",
            _to_new_file(folder / "new", ours),
            _to_new_file(folder / "new", theirs),
        )
        ours(), theirs()
        yield f"save {name} over a file", ours, theirs


def _loads(path: Path) -> Iterator[Case]:
    import jax
    import safetensors.flax
    import safetensors.numpy
    import safetensors.tensorflow
    import safetensors.torch

    def ours(to: str, mmap: bool = False) -> Work:
        return lambda: interop.load(path, to=to, mmap=mmap)

    def summed(load: Work) -> Work:
        return lambda: [tensor.sum() for tensor in load().values()]

    def their_torch() -> Any:
        return safetensors.torch.load_file(path)  # maps the file, and reads nothing yet

    yield "load numpy", ours("numpy"), lambda: safetensors.numpy.load_file(path)
    yield (
        "load torch into memory",
        ours("torch"),
        lambda: [tensor.clone() for tensor in their_torch().values()],
    )
    yield "load torch mapped", ours("torch", True), their_torch
    yield "load torch mapped, then sum", summed(ours("torch", True)), summed(their_torch)
    yield "load torch, then sum (only theirs maps)", summed(ours("torch")), summed(their_torch)
    yield (
        "load jax mapped",
        lambda: jax.block_until_ready(ours("jax", True)()),
        lambda: jax.block_until_ready(safetensors.flax.load_file(path)),
    )
    yield "load tensorflow mapped", ours("tensorflow", True), lambda: safetensors.tensorflow.load_file(path)


def _row(name: str, ours: Work, theirs: Work) -> list[str]:
    peaks = [format_bytes(max(peak_extra_bytes(work), 0)) for work in (ours, ours, theirs)][
        1:
    ]  # the first warms up
    seconds = race({"ours": ours, "theirs": theirs}, rounds=5)
    times = [f"{1e3 * seconds[who]:.1f} ms" for who in ("ours", "theirs")]
    return [name, *times, f"{seconds['theirs'] / seconds['ours']:.2f}×", *peaks]


def _selections(weights: dict[str, Any], folder: Path) -> Iterator[list[str]]:
    """One of the largest tensors, against the whole file."""
    import torch

    torch.save(interop.to(weights, "torch"), folder / "torch")
    key = max(weights, key=lambda name: weights[name].nbytes)
    for name, path in (("safetensors", folder / "ours"), ("torch", folder / "torch")):
        works = {"one": partial(interop.load, path, keys=[key]), "all": partial(interop.load, path)}
        seconds = race(works, rounds=5)
        peaks = {which: peak_extra_bytes(work) for which, work in works.items()}
        yield [
            name,
            *(f"{1e3 * seconds[which]:.1f} ms" for which in works),
            f"1/{seconds['all'] / seconds['one']:.0f}",
            *(format_bytes(peaks[which]) for which in works),
        ]


def run(scale: float = 1.0) -> None:
    weights = transformer_weights(int(scale * 2**30))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cases = itertools.chain(_saves(weights, folder), _loads(folder / "ours"))
        rows = [_row(*case) for case in cases]
        selections = list(_selections(weights, folder))
    size = format_bytes(sum(array.nbytes for array in weights.values()))
    header = [
        "Work",
        "interop",
        "safetensors",
        "Speed-up",
        "interop's peak memory",
        "safetensors' peak memory",
    ]
    show(f"Files: {len(weights)} float32 tensors, {size}", header, rows)
    header = [
        "Format",
        "With keys",
        "Whole",
        "Share of the time",
        "Peak memory with keys",
        "Peak memory whole",
    ]
    show("One tensor out of that file", header, selections)
