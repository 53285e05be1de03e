"""Freed blocks are used again, within a bound, and never while anything shows them."""

import gc
import os
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from interop import to
from interop.backend import allocate
from interop.testing.suite.expectations import among, dense
from interop.testing.suite.producer import settle

MIB = 1 << 20


def test_a_freed_block_serves_the_next_copy_of_about_its_size():
    gc.collect()
    allocate((40 * MIB,), "uint8").to_numpy()[:] = 7  # fresh memory of this size holds zeros
    assert (allocate((39 * MIB,), "uint8").to_numpy() == 7).all()


def test_zeroed_memory_never_shows_earlier_values():
    for size in (100, MIB):
        allocate((size,), "uint8").to_numpy()[:] = 7
        assert not allocate((size,), "uint8", zeroed=True).to_numpy().any()


@among(dense)
def test_results_that_are_kept_stay_as_they_were(kit):
    kept = {}
    for step in range(40):
        result = to(np.full(MIB // 4, step, np.float32), kit.name, copy=True)
        if step % 3 == 0:
            kept[step] = to(result, "numpy")[5:]  # only a view holds it
        del result
        settle(thorough=False)
    assert all((values == step).all() for step, values in kept.items())


def test_tracemalloc_sees_each_use():
    x = np.ones(MIB, np.uint8)
    to(x, "numpy", copy=True)
    tracemalloc.start()
    try:
        copy = to(x, "numpy", copy=True)
        assert tracemalloc.get_traced_memory()[0] >= copy.nbytes
        del copy
        assert tracemalloc.get_traced_memory()[0] < MIB // 8
    finally:
        tracemalloc.stop()


def resident():
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) << 10


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="the sanitizer keeps freed memory")
def test_spares_are_bounded_and_a_full_collection_frees_them():
    x = np.ones(40 * MIB, np.uint8)  # which malloc gives back to the system at once
    gc.collect()
    before = resident()
    copies = [to(x, "numpy", copy=True) for _ in range(5)]
    assert resident() - before > 190 * MIB
    copies.clear()
    assert resident() - before < 64 * MIB
    gc.collect()
    assert resident() - before < 8 * MIB
