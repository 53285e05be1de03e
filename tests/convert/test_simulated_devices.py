"""The planner's choices among devices, with simulated adapters. tests/cuda runs the real ones."""

import numpy as np
import pytest
from simulated import DEVICE_BIT, LOG, Flexible, Strict

import interop
from interop import InteropError, to
from interop._base import cuda
from interop._core import drain
from interop.backend import Sparse
from interop.testing.suite.producer import CountingProducer

FLEXIBLE, STRICT = "simulated-flexible", "simulated-strict"
VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def _no_driver_and_an_empty_log(monkeypatch):
    monkeypatch.setattr(cuda, "driver", lambda: None)
    drain()
    LOG.clear()


def copies():
    return [entry[:1] + entry[2:] for entry in LOG if entry[1] == "copy"]


def test_sharing_passes_the_consumers_stream_and_waits_before_release():
    class Watched(Flexible):
        def __del__(self):
            LOG.append("source released")

    result = to(Watched(VALUES, "cuda:0"), STRICT, copy=False)
    assert (result.device, result.values.ctypes.data) == ("cuda:0", VALUES.ctypes.data)
    assert LOG == [(FLEXIBLE, "export for stream", 200)]
    del result
    drain()
    assert LOG[1:] == [(STRICT, "wait", "cuda:0", 200), "source released"]


@pytest.mark.parametrize(
    ("x", "goal", "options"),
    [
        (Flexible(VALUES, "cuda:0"), STRICT, {}),
        (Flexible(VALUES.T, "cuda:0"), STRICT, {}),
        (Flexible(VALUES, "cuda:0"), STRICT, {"copy": True}),
        (Flexible(VALUES, "cuda:0"), STRICT, {"dtype": "int8"}),
        (Flexible(VALUES.astype(np.int64), "cuda:0"), STRICT, {}),
        (Strict(VALUES, "cuda:0"), FLEXIBLE, {}),
        (Strict(VALUES, "cuda:0"), FLEXIBLE, {"dtype": "int64"}),
    ],
)
def test_a_copy_on_one_gpu_is_made_once_and_there(x, goal, options):
    result = to(x, goal, **options)
    assert result.values.tolist() == x.values.tolist()
    assert not np.shares_memory(result.values, x.values)
    assert [entry[1:] for entry in copies()] == [("cuda:0", "cuda:0")]


def test_narrowing_is_checked_on_the_device():
    with pytest.raises(InteropError, match="simulated switch"):
        to(Flexible(np.array([2**40]), "cuda:0"), STRICT)
    assert not copies()


@pytest.mark.parametrize(
    ("x", "goal", "device", "ends_on", "moves"),
    [
        (VALUES, FLEXIBLE, "cuda", "cuda:1", [(FLEXIBLE, "cpu", "cuda:1")]),
        (VALUES[::-1], STRICT, "gpu:0", "cuda:0", [(STRICT, "cpu", "cuda:0")]),
        (Strict(VALUES, "cuda:0"), FLEXIBLE, "cuda", "cuda:0", [(STRICT, "cuda:0", "cuda:0")]),
        (Strict(VALUES, "cuda:0"), FLEXIBLE, 1, "cuda:1", [(FLEXIBLE, "cuda:0", "cuda:1")]),
        (Flexible(VALUES, "cuda:1"), STRICT, "cuda", "cuda:0", [(FLEXIBLE, "cuda:1", "cuda:0")]),
        (Flexible(VALUES, "cuda:1"), STRICT, None, "cpu", [(FLEXIBLE, "cuda:1", "cpu")]),
        (VALUES, Strict(VALUES, "cuda:0"), None, "cuda:0", [(STRICT, "cpu", "cuda:0")]),
    ],
)
def test_moves(x, goal, device, ends_on, moves):
    assert interop.explain(x, goal, device=device).result.device == ends_on
    result = to(x, goal, device=device)
    assert (result.device, copies()) == (ends_on, moves)
    assert result.values.tolist() == getattr(x, "values", x).tolist()
    if getattr(x, "device", "cpu") != ends_on:
        with pytest.raises(BufferError, match="moves from"):
            to(x, goal, device=device, copy=False)


def test_a_host_only_target_gets_finished_data(kits):
    for kit in (kit for kit in kits if kit.capabilities.dense and not kit.has_device("cuda:0")):
        LOG.clear()
        assert kit.read(to(Strict(VALUES, "cuda:0"), kit.name)).tolist() == VALUES.tolist()
        assert LOG == [(STRICT, "export for stream", None), (STRICT, "copy", "cuda:0", "cpu")]


def test_a_live_device_address_is_not_imported_twice():
    x = Strict(VALUES, "cuda:0")
    first = to(x, FLEXIBLE, copy=False)
    with pytest.raises(BufferError, match="already holds"):
        to(x, FLEXIBLE, copy=False)
    del first
    assert np.shares_memory(to(x, FLEXIBLE, copy=False).values, VALUES)


def test_sparse_data_stays_on_the_gpu():
    values, indices = np.array([1, 2], np.float32), np.array([[0, 1], [2, 0]])
    x = Flexible(Sparse((2, 3), Flexible(values, "cuda:0"), Flexible(indices, "cuda:0")), "cuda:0")
    x = to(x, FLEXIBLE).values
    assert (x.values.device, x.indices.device) == ("cuda:0", "cuda:0")
    assert np.shares_memory(x.values.values, values)
    assert np.shares_memory(x.indices.values, indices)
    assert copies() == [(FLEXIBLE, "cuda:0", "cpu")]  # the indices, to be checked
    shuffled = Sparse((2, 3), Flexible(values, "cuda:0"), Flexible(indices[:, ::-1], "cuda:0"))
    result = to(Flexible(shuffled, "cuda:0"), FLEXIBLE).values
    assert (result.values.device, result.values.values.tolist()) == ("cuda:0", [2, 1])


def test_rows_of_a_device_tensor_are_views():
    rows = interop.unstack(Flexible(VALUES, "cuda:0"))
    assert [row.device for row in rows] == ["cuda:0"] * 2
    assert np.shares_memory(rows[1].values, VALUES[1])
    assert interop.stack(rows).device == "cuda:0"


class CudaArray:
    def __init__(self, values):
        self.__cuda_array_interface__ = {
            **values.__array_interface__,
            "data": (values.ctypes.data | DEVICE_BIT, False),
            "stream": 77,
        }


def test_cuda_memory_without_a_driver_is_refused():
    with pytest.raises(InteropError, match="no CUDA device"):
        to(CudaArray(VALUES), "numpy")
    with pytest.raises(InteropError, match="stayed on cuda:0"):
        to(CountingProducer(VALUES, device_type=2, data=DEVICE_BIT), "numpy")


def test_a_dlpack_producer_is_given_the_consumers_stream():
    class Recording(CountingProducer):
        def __dlpack__(self, **options):
            LOG.append(options.get("stream"))
            return super().__dlpack__()

    assert to(Recording(VALUES, device_type=2, device_id=1), FLEXIBLE).device == "cuda:1"
    assert LOG[0] == 101


@pytest.mark.among(lambda kit: kit.name in ("torch", "tensorflow", "paddle", "jax"))
def test_the_adapters_device_methods_on_the_host(kit):
    """These are used only with a GPU, but all their logic bar the device can run here."""
    x = kit.make(VALUES)
    for dtype in ("float32", "int32"):
        copy = kit.backend.copy(x, "cpu", dtype)
        assert kit.address(copy) != kit.address(x)
        assert (kit.read(copy).dtype, kit.read(copy).tolist()) == (dtype, VALUES.tolist())
    extremes = kit.backend.finite_range(kit.make(np.array([-2, np.inf, np.nan, 3], np.float32)))
    assert extremes == (None if kit.name == "jax" else (-2, 3))
