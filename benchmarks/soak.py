"""Random hops among the frameworks from several threads: `python -m benchmarks.soak`.

It fails on a wrong value, a hang or growing memory.
"""

import argparse
import faulthandler
import gc
import queue
import random
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import interop
from benchmarks.measure import resident_bytes

FRAMEWORKS = [
    name for name in ("numpy", "torch", "tensorflow", "paddle", "jax") if name in interop.available()
]
THREADS, STAGES, CHAIN = 4, 10, 50
STAGE_SECONDS = 600
ALLOWED_GROWTH = 16 << 20  # allocators settle slowly; a leak of 20 bytes a hop passes this in a full run


def _fresh(rng: random.Random) -> np.ndarray[Any, Any]:
    shape = rng.choice([(8, 16), (16, 8), (1, 64)])
    values = np.random.default_rng(rng.getrandbits(32)).integers(-2, 3, shape)
    x = values.astype(rng.choice(["float32", "int32", "complex64"]))
    return rng.choice([x, x.T, x[::-1], x[:, ::2]])


def _hop_about(seed: int, hops: int, handoff: queue.SimpleQueue[Any]) -> None:
    rng = random.Random(seed)
    for _ in range(hops // CHAIN):
        x = _fresh(rng)
        expected, layout = x.copy(), "dense"
        for _ in range(CHAIN):
            target = rng.choice(FRAMEWORKS)
            if rng.random() < 0.1:
                layout = rng.choice(["dense", "dense", "coo", "csr"])
            wanted = "coo" if (layout, target) == ("csr", "tensorflow") else layout
            plain = layout == "dense" == interop.spec(x).layout
            x = interop.to(
                x, target, layout=None if plain else wanted, copy=rng.choice([None, None, None, True])
            )
            if not np.array_equal(interop.to(x, "numpy", layout="dense"), expected):
                raise AssertionError(f"wrong values in {interop.spec(x)}, with seed {seed}")
        handoff.put(x)
        handoff.get()  # usually another thread's, so that results die away from where they were made


def soak(hops: int) -> None:
    handoff: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for _ in range(THREADS):
        handoff.put(None)
    sizes = []
    with ThreadPoolExecutor(THREADS) as pool:
        for stage in range(STAGES):
            faulthandler.dump_traceback_later(STAGE_SECONDS, exit=True)
            seeds = range(stage * THREADS, (stage + 1) * THREADS)
            list(pool.map(lambda seed: _hop_about(seed, hops // STAGES // THREADS, handoff), seeds))
            gc.collect()
            sizes.append(resident_bytes())
            print(f"{hops * (stage + 1) // STAGES:>9,} hops: {sizes[-1] / 2**20:.1f} MiB", flush=True)
    if sizes[-1] - sizes[1] > ALLOWED_GROWTH:
        raise AssertionError("memory grew after the warm-up")


def round_trips(count: int) -> None:
    for framework in FRAMEWORKS[1:]:
        faulthandler.dump_traceback_later(STAGE_SECONDS, exit=True)
        x = interop.to(np.ones(16, np.float32), "numpy", copy=True)
        alive, address, before = weakref.ref(x), x.ctypes.data, resident_bytes()
        for _ in range(count):
            x = interop.to(interop.to(x, framework, copy=False), "numpy")
        growth = resident_bytes() - before
        print(
            f"{count:,} round trips through {framework}: memory grew by {growth / 2**20:.1f} MiB", flush=True
        )
        if x.ctypes.data != address or growth > ALLOWED_GROWTH:
            raise AssertionError("the loop copied, or kept a chain of owners")
        del x
        gc.collect()
        if alive() is not None:
            raise AssertionError("the first tensor was never released")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hops", type=int, default=1_000_000)
    parser.add_argument("--round-trips", type=int, default=300_000)
    arguments = parser.parse_args()
    soak(arguments.hops)
    round_trips(arguments.round_trips)
    print("no hang, no wrong value, no growth")
