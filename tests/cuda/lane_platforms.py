"""Other makers' GPUs. It runs only on the simulator."""

from collections import Counter

import pytest
from simulator.runtime import GPU

import interop
from interop import to
from interop.testing.samples import assert_same, counting
from interop.testing.suite.expectations import only

pytestmark = pytest.mark.on_gpu
VALUES = counting("float32", (4, 6))


@pytest.fixture
def build(monkeypatch):
    """Changes what the frameworks say that they were built for."""
    from interop.backends.jax import devices

    def change(owner, name, value):
        monkeypatch.setattr(owner, name, value)
        devices.by_name.cache_clear()

    yield change
    monkeypatch.undo()
    devices.by_name.cache_clear()


@only("torch", "jax")
def test_rocm(source, target, device, build):
    import jax
    import torch

    x, name = source.make(VALUES, device), device.replace("cuda", "rocm")
    build(torch.version, "hip", "7.0")
    build(type(jax.devices()[0].client), "platform_version", "rocm 7.0")
    assert interop.spec(x).device == name
    before = Counter(GPU.counts)
    cast, conjugate = to(x, "torch", dtype="float16"), to(x.to(torch.complex64).conj(), "torch", copy=True)
    assert (GPU.counts - before).keys() == {"device copies"}
    assert (cast.device, conjugate.device) == (x.device, x.device)
    assert_same(to(conjugate.conj(), "numpy").real, VALUES)
    crossed = to(x, "jax")
    assert interop.spec(crossed).device == name
    assert_same(target.read(crossed), VALUES)
    with pytest.raises(BufferError, match=f"it is on {name}"):
        to(x, "jax", copy=False)
    for spelling in (name, f"GPU:{device[-1]}", torch.device(device), crossed.device):
        assert to(VALUES, "torch", device=spelling, layout="dense").device == x.device


@only("jax")
def test_oneapi(kit, device, build):
    x = kit.make(VALUES, device)
    build(type(x.device.client), "platform_version", "oneapi 2026")
    assert interop.spec(x).device == device.replace("cuda", "xpu")
    assert to(x, "jax", dtype="int8").device == x.device
    assert_same(to(x, "numpy"), VALUES)


@only("torch")
@pytest.mark.parametrize("kind", ["xpu", "mps"])
def test_torch_on_other_makers_gpus(kit, device, kind, monkeypatch):
    import torch
    from simulator import torch_model

    monkeypatch.setattr(torch_model.STATE, "kind", kind)
    monkeypatch.setattr(getattr(torch, kind), "device_count", lambda: 2)
    name = device.replace("cuda", kind)
    x = to(VALUES, "torch", device=name)
    assert interop.spec(x).device == name
    before = Counter(GPU.counts)
    results = to(x, "torch", dtype="float16"), to(x, "torch", copy=True)
    assert (GPU.counts - before).keys() == {"device copies"}
    assert {result.device for result in results} == {torch.device(name)}
    assert_same(to(x, "numpy"), VALUES)
