"""The cost of one call, against each framework's own."""

import itertools
import statistics
import subprocess
import sys
from functools import partial
from typing import Any

import autoray
import jax
import numpy as np
import paddle
import tensorflow as tf
import torch

import interop
from benchmarks.measure import Work, peak_extra_bytes, race, show

FROM_DLPACK = {
    "numpy": np.from_dlpack,
    "torch": torch.from_dlpack,
    "tensorflow": tf.experimental.dlpack.from_dlpack,
    "paddle": paddle.from_dlpack,
    "jax": jax.dlpack.from_dlpack,
}
FROM_NUMPY = {
    "numpy": np.asarray,
    "torch": torch.from_numpy,
    "tensorflow": tf.convert_to_tensor,
    "paddle": paddle.to_tensor,
    "jax": jax.numpy.asarray,
}
PAIRS = list(itertools.permutations(FROM_DLPACK, 2))


def native(framework: str, nbytes: int) -> object:
    """A float32 tensor made by the framework's own op; NumPy's is aligned, so that all can share it."""
    size = nbytes // 4
    if framework == "numpy":
        return interop.to(np.ones(size, np.float32), "numpy", copy=True)
    ones = {"torch": torch.ones, "tensorflow": tf.ones, "paddle": paddle.ones, "jax": jax.numpy.ones}[
        framework
    ]
    return ones([size])


def _works(work: Work) -> bool:
    try:
        work()
    except Exception:
        return False
    return True


def _time_pair(source: str, target: str, nbytes: int) -> dict[str, float]:
    x: Any = native(source, nbytes)
    to = interop.to
    from_dlpack, from_numpy = FROM_DLPACK[target], FROM_NUMPY[target]
    to_numpy = np.asarray if source in ("numpy", "jax") else type(x).numpy
    contenders = {
        "shared": lambda: to(x, target, copy=False),
        "default": lambda: to(x, target),
        # TensorFlow's takes a capsule, not an object.
        "from_dlpack": (lambda: from_dlpack(x.__dlpack__()))
        if target == "tensorflow"
        else lambda: from_dlpack(x),
        "NumPy recipe": lambda: from_numpy(to_numpy(x)),
        "autoray.to": lambda: autoray.to(x, backend=target),
    }
    return race(
        {name: work for name, work in contenders.items() if name in ("shared", "default") or _works(work)}
    )


def speedups(nbytes: int) -> dict[tuple[str, str], float]:
    times = {pair: _time_pair(*pair, nbytes) for pair in PAIRS}
    peers = ("from_dlpack", "NumPy recipe", "autoray.to")
    rows = [
        [
            " → ".join(pair),
            *(f"{t[ours] * 1e6:.2f}" for ours in ("shared", "default")),
            *(f"{t[peer] / t['shared']:.1f}×" if peer in t else "raises" for peer in peers),
        ]
        for pair, t in times.items()
    ]
    for ours in ("shared", "default"):
        means = (
            statistics.geometric_mean(t[peer] / t[ours] for t in times.values() if peer in t)
            for peer in peers
        )
        rows.append([f"geometric mean, {ours}", "", "", *(f"{mean:.1f}×" for mean in means)])
    title = (
        f"One call on {nbytes / 1024:g} KiB of float32; each peer's time is a multiple of the shared call's"
    )
    show(title, ["pair", "copy=False, µs", "copy=None, µs", *peers], rows)
    return {pair: t["from_dlpack"] / t["shared"] for pair, t in times.items() if "from_dlpack" in t}


def _less_common_paths() -> None:
    """The first export of a torch storage, and a second live import into Paddle, each cost more."""
    x, rows = native("torch", 4096), []
    for target in ("numpy", "paddle"):
        t = race(
            {
                "make": lambda: torch.empty(1024),
                "ours": lambda: interop.to(torch.empty(1024), target),  # noqa: B023
                "peer": lambda: FROM_DLPACK[target](torch.empty(1024)),  # noqa: B023
            }
        )
        ours, peer = t["ours"] - t["make"], t["peer"] - t["make"]
        rows.append([f"a new torch tensor → {target}", f"{ours * 1e6:.2f}", f"{peer / ours:.1f}×"])
    first, other = interop.to(x, "paddle"), x.clone()
    t = race({"ours": lambda: interop.to(x, "paddle"), "peer": lambda: paddle.from_dlpack(other)})
    rows.append(
        ["torch → paddle, which already holds it", f"{t['ours'] * 1e6:.2f}", f"{t['peer'] / t['ours']:.1f}×"]
    )
    del first
    show("Slower paths", ["case", "µs", "from_dlpack"], rows)


def _size_independence(large: int) -> None:
    ratios, extra = [], 0
    for source in FROM_DLPACK:
        tensors = {"small": native(source, 4096), "large": native(source, large)}
        for target in FROM_DLPACK.keys() - {source}:
            calls = {size: partial(interop.to, x, target, copy=False) for size, x in tensors.items()}
            times = race(calls)
            ratios.append(times["large"] / times["small"])
            extra = max(extra, peak_extra_bytes(calls["large"]))
    row = [f"{statistics.median(ratios):.2f}×", f"{max(ratios):.2f}×", f"{extra / 1024:.0f} KiB"]
    show(
        f"Sharing {large / 2**30:g} GiB against 4 KiB, over 20 pairs",
        ["median time", "worst", "extra memory"],
        [row],
    )


def _containers(count: int) -> None:
    rows = []
    for source, target in (("numpy", "torch"), ("torch", "numpy"), ("torch", "paddle"), ("jax", "torch")):
        tree, to = {f"layer{n}": native(source, 64) for n in range(count)}, interop.to
        t = race({"tree": partial(to, tree, target), "calls": lambda: [to(x, target) for x in tree.values()]})  # noqa: B023
        rows.append([f"{source} → {target}", f"{t['tree'] / t['calls']:.2f}×"])
    show(f"A dict of {count:,} small leaves, against as many single calls", ["pair", "time"], rows)


def _import_time() -> None:
    code = "import numpy, time; t = time.perf_counter(); import interop; print(time.perf_counter() - t)"
    times = [float(subprocess.check_output([sys.executable, "-P", "-c", code])) for _ in range(9)]
    print(f"\n`import interop` after NumPy: {statistics.median(times) * 1e3:.1f} ms")


def run(scale: float = 1.0) -> dict[tuple[str, str], float]:
    results = speedups(int(4096 * scale))
    _less_common_paths()
    _size_independence(2**30)
    _containers(int(1000 * scale))
    _import_time()
    return results
