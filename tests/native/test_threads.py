"""The core's shared state under many threads. Without the GIL these really race, and a sanitizer watches."""

import ctypes
import os
import queue
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import interop
from interop._core import Buffer, drain
from interop.testing.samples import _unwrap, aligned, assert_same, counting
from interop.testing.suite.expectations import among, dense
from interop.testing.suite.isolation import run_isolated
from interop.testing.suite.producer import settle

THREADS, ROUNDS = 4, 2000
USED, DELETER_OFFSET = b"used_dltensor", 56  # of a legacy DLPack tensor
_rename = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_SetName", ctypes.pythonapi)
)


@pytest.fixture(autouse=True)
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def together(work):
    start = threading.Barrier(THREADS)

    def run(number):
        start.wait()
        return work(number)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(run, range(THREADS)))


def assert_released(references):
    settle(lambda: all(reference() is None for reference in references))
    assert sum(reference() is not None for reference in references) == 0


def test_one_thread_wins_each_address():
    cells = np.zeros(20 * ROUNDS, np.uint8)
    claims = [[Buffer.from_numpy(cells[i:]) for i in range(len(cells))] for _ in range(THREADS)]
    won = together(lambda number: [buffer.claim_address() for buffer in claims[number]])
    assert set(np.sum(won, axis=0)) == {1}
    together(lambda number: claims[number].clear())
    settle()
    assert all(Buffer.from_numpy(cells[i:]).claim_address() for i in range(len(cells)))


@pytest.mark.parametrize("prototype", [ctypes.CFUNCTYPE, ctypes.PYFUNCTYPE], ids=["detached", "attached"])
def test_a_loan_may_end_on_another_thread_during_its_import(prototype):
    deleter_type, sources = prototype(None, ctypes.c_void_p), []
    reading, writing = os.pipe()  # a sanitizer can see this hand-over, and not a queue's

    def consume(capsule):
        address = _unwrap(capsule, b"dltensor")
        _rename(capsule, USED)
        os.write(writing, address.to_bytes(8, "little"))

    def work(number):
        for _ in range(ROUNDS):
            if number % 2:
                address = int.from_bytes(os.read(reading, 8), "little")
                deleter_type(ctypes.c_void_p.from_address(address + DELETER_OFFSET).value)(address)
            else:
                sources.append(weakref.ref(x := np.ones(4)))
                Buffer.from_numpy(x).feed(consume)

    together(work)
    os.close(reading), os.close(writing)
    assert_released(sources)


def test_a_buffer_that_threads_share_is_pinned_once():
    pins = []
    buffers = [Buffer.from_numpy(np.full(2, index)) for index in range(ROUNDS)]
    for index, buffer in enumerate(buffers):
        buffer.on_share = lambda index=index: pins.append(index)
    found = together(lambda _: [int(np.from_dlpack(buffer)[1]) for buffer in buffers])
    assert found == [list(range(ROUNDS))] * THREADS
    assert sorted(pins) == list(range(ROUNDS))


def test_queued_releases_each_run_once():
    def work(number):
        sources = []
        for _ in range(20):
            sources.append(weakref.ref(x := np.ones(4)))
            for _ in range(100):  # a chain this long is released through the queue
                x = np.from_dlpack(Buffer.from_numpy(x))
            del x
            drain()
        return sources

    assert_released([source for sources in together(work) for source in sources])


@among(dense)
def test_round_trips_of_results_that_change_threads(kit):
    handoff = queue.SimpleQueue()

    def work(number):
        sources = []
        for turn in range(ROUNDS // 10):
            sources.append(weakref.ref(x := aligned(np.full(16, turn, np.float32))))
            handoff.put((turn, interop.to(x, kit.name)))
            value, x = handoff.get()
            for _ in range(3):
                x = interop.to(interop.to(x, "numpy"), kit.name)
            assert kit.read(x).tolist() == [value] * 16
        return sources

    assert_released([source for sources in together(work) for source in sources])


def test_the_caches_of_arguments_and_types_turn_over():
    x = np.arange(3)

    def work(number):
        for turn in range(ROUNDS // 4):
            dtype = ("int8", "float32", "uint16")[(turn + number) % 3]
            # Each class is a new key, in the cache of requests and in that of types.
            name, subclass = type("Name", (str,), {})(dtype), type("Subclass", (np.ndarray,), {})
            assert_same(interop.to(x.view(subclass), "numpy", dtype=name), x.astype(dtype))
            assert_same(interop.to(x, "numpy", dtype=dtype), x.astype(dtype))

    together(work)


def test_large_copies_start_their_own_threads_at_once():
    x = counting("float32", (1500, 1500)).T
    for copy in together(lambda _: interop.to(x, "numpy", dtype="float64")):
        assert_same(copy, x.astype("float64"))


def test_first_use_from_many_threads(kits):
    code = """
        import sys, threading
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np
        import interop

        x, name = np.ones((2, 2), np.float32), sys.argv[1]
        calls = [
            lambda: interop.to(x, name),
            lambda: interop.to({"x": x}, name)["x"],
            lambda: interop.stack(list(x), to=name),
            lambda: interop.loads(interop.dumps(x), to=name),
            lambda: interop.unpack(interop.pack(x), to=name),
            lambda: interop.wrap(lambda y: y, name)(x),
        ] * 2
        start = threading.Barrier(len(calls))

        def run(call):
            start.wait()
            return float(interop.to(call(), "numpy").sum())

        with ThreadPoolExecutor(len(calls)) as pool:
            print(set(pool.map(run, calls)))
    """
    for kit in filter(dense, kits):
        assert run_isolated(code, kit.name) == "{4.0}\n"
