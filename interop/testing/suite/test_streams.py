"""Conversions while a framework still has work queued. Most of these can fail only on a GPU."""

import contextlib
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pytest

import interop
from interop.testing.kit import Kit
from interop.testing.kits import kit_for
from interop.testing.samples import Array, assert_same, counting
from interop.testing.suite.expectations import among, dense, dense_pair, only
from interop.testing.suite.producer import settle

on_gpu, needs = pytest.mark.on_gpu, pytest.mark.needs
# XLA takes turns with four streams, and a cold kernel is compiled or loaded, which hides a race.
ROUNDS = range(1, 6)


def values_of(number: int) -> Array:
    """Different each time, since recycled memory may still hold the last ones."""
    return counting("float32", (64, 64)) + np.float32(1000 * number)


def copy_rules(source: Kit, target: Kit, device: str) -> list[bool | None]:
    shares = device != "cpu" and target.has_device(device)
    return [None, True, False] if shares else [None, True]


@among(dense_pair)
def test_a_slow_producer_on_a_side_stream(source: Kit, target: Kit, device: str) -> None:
    for number, (copy, _) in enumerate(itertools.product(copy_rules(source, target, device), ROUNDS)):
        x = source.make(values_of(number), device)
        source.read(x)  # so that it is complete before another stream reads it
        with target._side_stream(device) if target.has_device(device) else contextlib.nullcontext():
            with source._side_stream(device):
                result = interop.to(source._late(x), target.name, copy=copy)
            assert_same(target.operate(result), values_of(number), f"copy={copy}")


@on_gpu
@among(dense_pair)
def test_a_source_is_dropped_and_its_memory_reused_under_a_slow_consumer(
    source: Kit, target: Kit, device: str
) -> None:
    for number, (copy, _) in enumerate(itertools.product((None, False), ROUNDS)):
        with target._side_stream(device):
            late = target._late(interop.to(source.make(values_of(number), device), target.name, copy=copy))
            settle(thorough=False)
            others = [source.make(-values_of(number), device) for _ in range(8)]
            assert_same(target.read(late), values_of(number), f"copy={copy}")
            del others


@on_gpu
@among(dense_pair)
def test_a_copy_is_not_reached_by_a_later_write(source: Kit, target: Kit, device: str) -> None:
    for number in ROUNDS:
        x = source.make(values_of(number), device)
        with target._side_stream(device):
            busy = target._late(target.make(values_of(0), device))
            result = interop.to(x, target.name, copy=True)
            source.overwrite(x)
            assert_same(target.read(result), values_of(number))
            target.read(busy)


@among(lambda source, target: dense_pair(source, target) and target.name == "jax")
def test_donating_a_result_leaves_its_source_alone(source: Kit, target: Kit, device: str) -> None:
    import jax

    step, x = jax.jit(lambda y: y + 1, donate_argnums=0), source.make(values_of(1), device)
    assert_same(target.read(step(interop.to(x, "jax"))), values_of(1) + 1)
    if device.startswith("cuda") and target.has_device(device):
        with pytest.raises((ValueError, RuntimeError), match="Donation requested"):
            step(interop.to(x, "jax", copy=False))
    assert_same(source.read(x), values_of(1))


@among(lambda source, target: dense_pair(source, target) and source.name == "jax")
def test_a_source_that_was_copied_can_be_donated(source: Kit, target: Kit, device: str) -> None:
    import jax

    x = source._late(source.make(values_of(1), device))
    result = interop.to(x, target.name, copy=True)
    assert_same(source.read(jax.jit(lambda y: y + 1, donate_argnums=0)(x)), values_of(1) + 1)
    assert_same(target.read(result), values_of(1))


@on_gpu
@only("torch", "cupy")
def test_sharing_on_one_stream_is_legal_during_graph_capture(source: Kit, target: Kit, device: str) -> None:
    import cupy
    import torch

    x, graph, stream = source.make(values_of(1), device), torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
    earlier = interop.to(target.make(values_of(1), device), "torch")
    with torch.cuda.stream(stream):
        fenced = interop.to(target.make(values_of(1), device), "torch")
    with cupy.cuda.Device(x.device.index):
        same_stream = cupy.cuda.Stream.from_external(stream)
    with torch.cuda.graph(graph, stream=stream), cupy.cuda.Device(x.device.index), same_stream:
        doubled = interop.to(interop.to({"x": x * 2}, "cupy"), "torch")["x"]
        del earlier, fenced  # whose release has to wait for the end of the capture
        settle(thorough=False)
        result = interop.to(interop.to(doubled, "cupy", copy=True), "torch") + 1
    x.copy_(source.make(values_of(2), device))
    graph.replay()
    assert_same(source.read(result), values_of(2) * 2 + 1)


@on_gpu
@only("torch")
def test_pinned_memory_that_is_still_being_filled(kit: Kit, kits: list[Kit], device: str) -> None:
    import torch

    for number, target in enumerate(filter(dense, kits)):
        x, pinned = kit.make(values_of(number), device), torch.zeros(64, 64, pin_memory=True)
        with kit._side_stream(device):
            pinned.copy_(kit._late(x), non_blocking=True)
            result = interop.to(pinned, target.name, copy=True)
        assert target.device(result) == "cpu"
        assert_same(target.read(result), values_of(number), target.name)


@on_gpu
@only("jax")
def test_an_array_that_is_being_offloaded_to_pinned_memory(kit: Kit, device: str) -> None:
    import jax

    for number in ROUNDS:
        x = kit._late(kit.make(values_of(number), device))
        pinned = jax.device_put(x, x.sharding.with_memory_kind("pinned_host"))
        assert interop.spec(pinned).device == "cpu"
        assert_same(interop.to(pinned, "numpy", copy=True), values_of(number))


@on_gpu
@needs("scipy")
@among(
    lambda source, target: "cupy" in (source.name, target.name) and source.has_sparse and target.has_sparse
)
def test_cupys_sparse_tensors(source: Kit, target: Kit, device: str) -> None:
    import cupyx.scipy.sparse

    matrix = np.array([[0, 1, 0, 2], [0, 0, 0, 0], [3, 0, 4, 0]], np.float32)
    for layout in ("coo", "csr"):
        forms = [source.make_sparse(matrix, layout, device)]
        if source.name == "cupy" and hasattr(cupyx.scipy.sparse, "sparray"):
            forms.append(getattr(cupyx.scipy.sparse, f"{layout}_array")(forms[0]))
        for x in forms:
            result = interop.to(x, target.name)
            _, indices, values, shape = target.read_sparse(result)
            assert target.device(target.sparse_values(result)) == device
            assert (indices.tolist(), values.tolist()) == (np.array(matrix.nonzero()).tolist(), [1, 2, 3, 4])
            assert shape == matrix.shape


@on_gpu
@among(lambda *kits: kits[0] is not kits[1] and all(kit.backend.gradients() for kit in kits))
def test_a_wrapped_function_runs_on_the_gpu(source: Kit, target: Kit, device: str) -> None:
    weight, seen = target.make(values_of(1), device), set()

    def scale(x: Any) -> Any:
        seen.add(target.device(x) if target.name != "jax" else device)  # a tracer has no device
        return x * weight

    wrapped = interop.wrap(scale, target.name, out=interop.Spec(dtype="float32", shape=(64, 64)))
    functions: list[Callable[..., Any]] = [wrapped]
    if source.name == "jax":
        import jax

        # A compiled program calls back for the default GPU.
        functions.append(jax.default_device(source.make(values_of(1), device).device)(jax.jit(wrapped)))
    for function in functions:
        x, seed = (source._late(source.make(np.full((64, 64), n, np.float32), device)) for n in (2, 3))
        (y,), (gradient,) = source._pull(partial(lambda f, x: [f(x)], function), [x], [seed])
        assert (source.device(y), source.device(gradient), seen) == (device, device, {device})
        assert_same(source.read(y), values_of(1) * 2)
        assert_same(source.read(gradient), values_of(1) * 3)


def host_transfers(work: Callable[[], Any], device: str) -> tuple[int, int]:
    """The uploads and downloads of every library, which torch's profiler sees through CUPTI."""
    import torch

    work()  # so that nothing is compiled or loaded under the profiler
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        result = work()
        getattr(result, "block_until_ready", list)()
        torch.cuda.synchronize(device)
    names = [event.name for event in profile.events()]
    return sum("Memcpy HtoD" in name for name in names), sum("Memcpy DtoH" in name for name in names)


@on_gpu
@needs("torch")
@among(lambda *kits: dense(*kits) and kit_for("torch").has_device("cuda:0"))
def test_the_count_of_host_transfers(source: Kit, target: Kit, device: str) -> None:
    x, host = source.make(values_of(1), device), values_of(1)
    source.read(source._late(x))
    for options in ({}, {"copy": False}, {"copy": True}, {"dtype": "float16"}):
        count = host_transfers(partial(interop.to, x, target.name, **options), device)
        assert count == (0, 0), options
    assert host_transfers(lambda: interop.to(host, target.name, device=device), device) == (1, 0)
    assert host_transfers(lambda: interop.to(x, "numpy"), device) == (0, 1)
