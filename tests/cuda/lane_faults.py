"""The simulator notices a race, whether a framework's own call or a fault of ours causes it."""

import gc

import pytest
from simulator.runtime import GPU

from interop._base import cuda
from interop.testing.suite import test_streams
from interop.testing.suite.expectations import only
from interop.testing.suite.test_streams import values_of

pytestmark = pytest.mark.on_gpu


def faults():
    gc.collect()
    found = set(GPU.faults)
    GPU.faults.clear()
    return found


def test_each_kind_of_unordered_access():
    one, other = GPU.new_stream(0, "one"), GPU.new_stream(0, "other")
    block = GPU.allocate(8, one)
    one.launch(writes=[block.address])
    other.launch(reads=[block.address + 4])
    GPU.read_on_host(block.address)
    assert faults() == {"a kernel on other reads memory in use on one", "the host reads memory in use on one"}
    other.wait_for(one)
    other.launch(reads=[block.address])
    assert not faults()
    one.launch(writes=[block.address])
    assert faults() == {"a kernel on one overwrites memory in use on other"}
    del block
    assert faults() == {"the allocator of one overwrites memory in use on other"}


@only("torch", "jax")
def test_jax_waiting_on_another_stream_than_the_producer_ordered(source, target, device, monkeypatch):
    monkeypatch.setattr(cuda, "order_streams", lambda *streams: None)  # as the Buffer calls it
    test_streams.test_a_slow_producer_on_a_side_stream(source, target, device)
    assert "a kernel on XLA's compute stream reads memory in use on a side stream of torch" in faults()


@only("torch", "jax")
def test_a_source_that_is_freed_under_jax(source, target, device, monkeypatch):
    monkeypatch.setattr(target.backend, "wait", lambda device, stream: None)
    test_streams.test_a_source_is_dropped_and_its_memory_reused_under_a_slow_consumer(source, target, device)
    assert any("allocator" in fault and "XLA's compute stream" in fault for fault in faults())


@only("torch", "jax")
def test_donating_what_jax_itself_imported(source, target, device):
    import jax
    import torch

    with torch.cuda.device(device):
        x = source.make(values_of(1), device)
        target.read(jax.jit(lambda y: y + 1, donate_argnums=0)(jax.dlpack.from_dlpack(x)))
    assert faults() == {"a donation overwrites memory that JAX does not own"}
