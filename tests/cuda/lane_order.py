"""The order and the number of waits, copies and transfers. It runs only on the simulator."""

import gc
import threading
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
from simulator.runtime import GPU

import interop
from interop import to
from interop.testing.kits import kit_for
from interop.testing.samples import assert_same, counting
from interop.testing.suite.expectations import among, dense_pair, only

pytestmark = pytest.mark.on_gpu
VALUES = counting("float32", (4, 6))
LEAVES = 30


@contextmanager
def counted():
    gc.collect()
    before, counts = Counter(GPU.counts), Counter()
    yield counts
    gc.collect()
    counts.update(GPU.counts - before)


def one_stream(source, target):
    return {source.name, target.name} == {"torch", "cupy"}


@among(one_stream)
def test_one_stream_needs_no_wait(source, target, device):
    x = source.make(VALUES, device)
    with counted() as counts:
        for options in ({}, {"copy": False}, {"copy": True}, {"dtype": "float16"}):
            target._late(to(source._late(x), target.name, **options))
    assert counts.keys() == {"device copies"}


@among(lambda source, target: dense_pair(source, target) and source.name != "tensorflow")
@pytest.mark.parametrize("copy", [None, False, True])
def test_a_container_costs_one_wait(source, target, device, copy):
    """TensorFlow itself waits at each export."""
    x = source.make(VALUES, device)
    with target._side_stream(device):
        tree = {index: source._late(x) for index in range(LEAVES)}
        with counted() as converting:
            results = to(tree, target.name, copy=copy)
        used = [target._late(result) for result in results.values()]
        with counted() as releasing:
            del tree, results
        assert_same(target.read(used[-1]), VALUES)
    # TensorFlow names no stream, so each leaf that is made for it has to be finished.
    if target.name != "tensorflow" or (copy is False and source.name != "jax"):
        assert converting["host waits"] <= (target.name == "tensorflow")
    assert releasing["host waits"] <= 1
    assert not {"uploads", "downloads"} & converting.keys()


@among(one_stream)
def test_a_cast_to_integers_downloads_only_the_range(source, target, device):
    x = source.make(VALUES, device)
    with counted() as counts:
        result = to(x, target.name, dtype="int8")
    assert (counts["downloads"], counts["uploads"], target.device(result)) == (1, 0, device)


@only("torch", "cupy")
def test_memory_that_torch_can_free_is_shared_only_on_demand(source, target, device):
    x = source.make(VALUES, device)
    assert "can free the memory" in interop.explain(x, "cupy").reason
    result = to(x, "cupy")
    assert target.address(to(x, "cupy", copy=False)) == source.address(x) != target.address(result)
    imported = to(result, "torch")
    assert target.address(to(imported, "cupy")) == target.address(result)


@only("torch", "jax")
def test_the_commonest_call_copies_once_and_never_blocks(source, target, device):
    x = source.make(VALUES, device)
    with counted() as counts:
        to(x * 2, "jax")
    assert (counts["device copies"], counts["host waits"], counts["XLA programs"]) == (1, 0, 0)
    assert "donate" in interop.explain(x, "jax").reason


@pytest.mark.parametrize("dtype", ["float32", "uint8", "bool", "complex64"])
def test_an_upload_is_one_copy_that_lands_and_compiles_nothing(kit, device, dtype):
    values = counting(dtype, (3, 5))
    with counted() as counts:
        x = to(values, kit.name, device=device)
    assert (counts["uploads"], counts["device copies"], counts["XLA programs"]) == (1, 0, 0)
    with counted() as counts:
        again = to(x, kit.name, copy=True)
    waits = kit.name == "tensorflow"  # itself, at each export
    assert (counts["device copies"], counts["host waits"], counts["XLA programs"]) == (1, waits, 0)
    with counted() as counts:
        back = to(again, "numpy")
    assert (counts["downloads"], counts["device copies"], counts["XLA programs"]) == (1, 0, 0)
    assert (kit.device(x), kit.device(again)) == (device, device)
    assert_same(back, values)


@among(lambda kit: kit.name in ("torch", "jax", "cupy", "tensorflow"))
def test_rows_stay_on_the_gpu(kit, device):
    x = kit._late(kit.make(VALUES, device))
    with counted() as counts:
        rows = interop.unstack(x)
    assert not counts["downloads"]
    assert {kit.device(row) for row in rows} == {device}
    assert_same(np.stack([kit.read(row) for row in rows]), VALUES)


@among(lambda *kits: all(kit.has_device("cuda:0") and kit.has_device("cuda:1") for kit in kits))
def test_a_move_to_another_gpu(source, target, device):
    other = "cuda:0" if device == "cuda:1" else "cuda:1"
    for options in ({}, {"dtype": "float16"}):
        result = to(source._late(source.make(VALUES, device)), target.name, device=other, **options)
        assert target.device(result) == other
        assert target.operate(result).tolist() == VALUES.tolist()


@only("torch")
def test_a_pinned_tensor_does_not_wait_for_other_streams(kit, device):
    import torch

    x, pinned = kit.make(VALUES, device), torch.zeros(4, 6, pin_memory=True)
    with kit._side_stream(device):
        busy = kit._late(x)
    pinned.copy_(x, non_blocking=True)
    with counted() as counts:
        results = to([pinned[index] for index in range(4)], "numpy")
    GPU.read_on_host(results[0].ctypes.data)
    assert counts == {"host waits": 1}
    torch.cuda.synchronize(device)
    del busy


@only("jax")
def test_an_offloaded_array_is_finished_before_the_host_reads_it(kit, kits, device):
    import jax

    x = kit.make(VALUES, device)
    for target in (target for target in kits if target is not kit):
        pinned = jax.device_put(kit._late(x), x.sharding.with_memory_kind("pinned_host"))
        assert target.device(to(pinned, target.name)) == "cpu"
        GPU.read_on_host(pinned.unsafe_buffer_pointer())


@only("torch", "jax")
def test_freed_storage_is_refused(source, target, device):
    x = source.make(VALUES, device)
    x.untyped_storage().resize_(8)
    for goal, options in (("jax", {}), ("numpy", {}), ("torch", {"dtype": "int8"})):
        with pytest.raises(BufferError, match="shrunk or freed"):
            to(x, goal, **options)


@only("torch", "jax")
def test_a_wait_during_capture_is_refused_and_a_release_is_put_off(source, target, device):
    import torch

    x = source.make(VALUES, device)
    shared = to(x * 2, "jax", copy=False)
    late = target._late(shared)
    with torch.cuda.device(device), torch.cuda.graph(torch.cuda.CUDAGraph()):
        with counted() as counts:
            del shared
        with pytest.raises(BufferError, match="graph that is being captured"):
            to(x, "numpy")
    assert not counts
    assert_same(target.read(late), VALUES * 2)


@only("torch", "cupy")
def test_the_per_thread_stream_and_a_release_on_another_thread(source, target, device):
    import cupy

    with cupy.cuda.Device(int(device[-1])), cupy.cuda.Stream(ptds=True):
        held = [to(source._late(source.make(VALUES, device)), "cupy")]
        late = target._late(held[0])
        back = to(late, "torch")
    thread = threading.Thread(target=held.clear)
    thread.start()
    thread.join()
    assert_same(source.operate(back), VALUES)


@only("torch", "cupy")
def test_a_stream_outlives_the_results_that_were_made_on_it(source, target, device):
    with target._side_stream(device):
        result = to(source.make(VALUES, device), "cupy")
        target.overwrite(result)
    with counted() as counts:
        del result
    assert counts == {"host waits": 1}


@only("torch", "jax")
def test_a_source_is_kept_if_the_wait_for_it_fails(source, target, device, monkeypatch):
    failures, x = [], source.make(VALUES, device)
    address = x.data_ptr()
    monkeypatch.setattr(target.backend, "wait", lambda device, stream: 1 / 0)
    monkeypatch.setattr("sys.unraisablehook", lambda failure: failures.append(failure.exc_type))
    with counted():
        target._late(to(x, "jax", copy=False))
        del x
        gc.collect()
    assert failures == [ZeroDivisionError]
    assert GPU.block_at(address)


def test_a_copy_that_lands_elsewhere_is_an_error(kit, device, monkeypatch):
    if kit.has_device("cpu"):
        monkeypatch.setattr(kit.backend, "upload", lambda buffer, device: kit.make(VALUES))
    else:
        monkeypatch.setattr(
            kit.backend, "upload", lambda buffer, device: kit.make(VALUES, f"cuda:{1 - int(device[-1])}")
        )
    with pytest.raises(BufferError, match=f"asked for a copy on {device}, and made it on"):
        to(VALUES, kit.name, device=device)


@only("torch", "tensorflow")
def test_tensorflow_inside_a_graph(source, target, device):
    import tensorflow as tf

    x, seen = target.make(VALUES, device), []

    @tf.function(autograph=False)
    def traced():
        seen.append(source.read(to(x, "torch")))
        return to(VALUES, "tensorflow", device=device)

    assert_same(target.read(traced()), VALUES)
    assert_same(seen[0], VALUES)

    def double(y):
        seen.append(source.device(y))
        return y * 2

    wrapped = interop.wrap(double, "torch", out=interop.spec(VALUES))
    assert_same(target.read(tf.function(wrapped, autograph=False)(x)), VALUES * 2)
    assert seen[-1] == device


class Forwarding:
    """A library's own tensor around another's."""

    def __init__(self, inner):
        self.__dlpack__, self.__dlpack_device__ = inner.__dlpack__, inner.__dlpack_device__


@among(lambda source, target: source.name == "torch" and target.name != "torch")
def test_a_producer_that_forwards_to_torch(source, target, device):
    import torch

    x = source.make(VALUES, device)
    with torch.cuda.device(device), source._side_stream(device):
        assert_same(target.operate(to(Forwarding(source._late(x)), target.name)), VALUES)
        assert_same(kit_for("numpy").read(to(Forwarding(source._late(x)), "numpy")), VALUES)
