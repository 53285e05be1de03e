"""Cases that abort or deadlock under the frameworks' own calls. Run in a process of their own."""

import itertools
import os
import sys
import tempfile
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import interop
from interop.testing.kit import Kit
from interop.testing.kits import kit_for
from interop.testing.samples import assert_same, counting
from interop.testing.suite.producer import CountingProducer, settle

VALUES = counting("float32", (8, 8))
_kept: list[Any] = []


def round_trips(source: Kit, target: Kit) -> None:
    producer = CountingProducer(VALUES)
    x = interop.to(producer, source.name)
    for _ in range(50):
        x = interop.to(interop.to(x, target.name), source.name)
    assert_same(source.read(x), VALUES)
    del x
    settle(lambda: producer.deleted > 0)
    assert producer.deleted == 1


def threads(source: Kit, target: Kit) -> None:
    common = source.make(VALUES)

    def work(seed: int) -> None:
        for _ in range(40):
            own = interop.to(interop.to(VALUES + seed, source.name), target.name)
            assert_same(target.read(own), VALUES + seed)
            assert_same(target.read(interop.to(common, target.name)), VALUES)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def dropped_on_another_thread(source: Kit, target: Kit) -> None:
    producer = CountingProducer(VALUES)
    results = [interop.to(interop.to(producer, source.name), target.name)]
    thread = threading.Thread(target=results.clear)
    thread.start()
    thread.join()
    settle(lambda: producer.deleted > 0)
    assert producer.deleted == 1


def writing_to_a_read_only_map(kit: Kit) -> None:
    with tempfile.TemporaryFile() as file:
        file.write(VALUES.tobytes())
        mapped = np.memmap(file, VALUES.dtype, "r", shape=VALUES.shape)
        kit.overwrite(interop.to(mapped, kit.name))
        assert_same(np.array(mapped), VALUES)


def dropped_after_fork() -> None:
    with warnings.catch_warnings(action="ignore"):  # that forking with threads is risky
        child = os.fork()
    if child == 0:
        _kept.clear()
        large = np.ones((2048, 2048), np.float32)
        os._exit(int(interop.to(large.T, "numpy", copy=True).sum(dtype=float) != large.size))
    assert os.waitpid(child, 0)[1] == 0


def main() -> None:
    kits = [kit_for(name) for name in sys.argv[1:]]
    sys.setswitchinterval(1e-5)
    for source, target in itertools.product(kits, repeat=2):
        for case in (round_trips, threads, dropped_on_another_thread):
            print(case.__name__, source, target, flush=True)
            case(source, target)
        _kept.append(interop.to(source.make(VALUES), target.name))
    for kit in kits:
        print("writing_to_a_read_only_map", kit, flush=True)
        writing_to_a_read_only_map(kit)
    if hasattr(os, "fork"):
        print("dropped_after_fork", flush=True)
        dropped_after_fork()
    print("exiting with results alive", flush=True)
