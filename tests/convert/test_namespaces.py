"""Array API namespaces, and anything that can be converted, as targets."""

import array
import importlib
from types import SimpleNamespace

import numpy as np
import pytest

import interop
from interop import InteropError, PrecisionWarning, to

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def xp():
    import array_api_strict

    return array_api_strict


@pytest.mark.needs("sklearn", "torch")
@pytest.mark.parametrize("package", ["sklearn.externals", "scipy._lib"])
@pytest.mark.parametrize("name", ["numpy", "torch"])
def test_a_vendored_wrapper_is_its_framework(package, name):
    try:
        namespace = importlib.import_module(f"{package}.array_api_compat.{name}")
    except ImportError:
        namespace = importlib.import_module(f"scipy._external.array_api_compat.{name}")
    for _ in range(2):  # the second call takes the compiled path
        result = to(X, namespace)
        assert (interop.backend_of(result), np.shares_memory(to(result, "numpy"), X)) == (name, True)
    assert to(X, namespace, dtype=namespace.int8, device=result.device).dtype == namespace.int8


@pytest.mark.needs("array_api_strict")
@pytest.mark.among(lambda kit: kit.capabilities.dense)
def test_a_namespace_with_no_adapter(kit, xp):
    x = kit.make(X)
    result = to(x, xp)
    assert np.from_dlpack(result).tolist() == X.tolist()
    shares = kit.capabilities.memory != "immutable" and kit.can_be_kept(x)
    assert (np.from_dlpack(result).ctypes.data == kit.address(x), interop.explain(x, xp).shares) == (
        shares,
    ) * 2
    assert to(result, xp) is to(result, result) is to([result], xp)[0] is result
    assert kit.read(to(result, x)).tolist() == X.tolist()


@pytest.mark.needs("array_api_strict")
def test_its_own_dtypes_and_devices(xp):
    device = xp.Device("device1")
    there = to(X.T, xp, device=device, dtype=xp.int16)
    assert (there.device, there.dtype, np.from_dlpack(there).tolist()) == (device, xp.int16, X.T.tolist())
    assert (
        to(X, there).device == to(there, xp, copy=True).device == to(there, xp, dtype="f4").device == device
    )
    assert to(there, xp, device=xp.Device("CPU_DEVICE")).device != device
    assert interop.stack([X, X], to=there).device == device
    with pytest.raises(InteropError, match="has no device 'cuda'"):
        to(X, xp, device="cuda")
    with pytest.raises(InteropError, match="float16.*dtype="):
        to(X.astype("f2"), xp)
    with pytest.raises(BufferError, match="contiguous"):
        to(X.T, xp, copy=False)
    with pytest.warns(PrecisionWarning):
        assert to(np.ones(1), xp, device=xp.Device("no_float64")).dtype == xp.float32


def test_a_namespace_that_only_copies_and_would_narrow_in_silence():
    def asarray(values, dtype=None):
        values = np.array(values, np.int32 if dtype is np.int64 else dtype)
        return SimpleNamespace(values=values, dtype=values.dtype)

    toy = SimpleNamespace(asarray=asarray, int32=np.int32, int64=np.int64)
    assert to([1, 2], toy).values.tolist() == [1, 2]
    assert not interop.explain(np.int32([1]), toy).shares
    with pytest.raises(InteropError, match="does not fit"):
        to([2**40], toy)


@pytest.mark.parametrize(
    "example", [[1, 2], [], 3, 2.5, (1, 2), b"ab", range(2), array.array("h"), memoryview(b"a"), {"a": [X]}]
)
def test_whatever_can_be_converted_is_a_target(example):
    assert type(to([1], example)) is np.ndarray


@pytest.mark.needs("torch")
def test_a_container_stands_for_its_tensors():
    import torch

    assert torch.is_tensor(to(X, {"a": [torch.ones(1)], "name": "n"}))
    with pytest.raises(InteropError, match="several frameworks"):
        to(X, [X, torch.ones(1)])


def test_bytes_and_ranges_are_tensors_only_on_their_own():
    data = bytearray(b"ab")
    for x, dtype in (
        (b"ab", "uint8"),
        (data, "uint8"),
        (range(2**62, -(2**63), -(2**62) - 1), "int64"),
        (range(0), "int64"),
    ):
        result = to(x, "numpy")
        assert (result.dtype.name, result.tolist(), to({"x": x}, "numpy")["x"] is x) == (dtype, list(x), True)
    assert np.shares_memory(to(data, "numpy"), np.frombuffer(data, "u1"))
    assert interop.stack([range(2), range(2, 4)]).tolist() == [[0, 1], [2, 3]]
    with pytest.raises(InteropError, match="int64"):
        to(range(2**63, 2**63 + 1), "numpy")


@pytest.mark.parametrize("labels", [np.array(["a"]), np.array([None]), np.zeros(1, "i1,f4")], ids=str)
def test_a_namespace_keeps_its_own_array_that_is_not_numeric(labels):
    assert to(labels, np, device="cpu") is labels
    assert interop.explain(labels, np).shares
    for target, options in (("numpy", {}), (np, {"copy": True}), (np, {"dtype": "int8"})):
        with pytest.raises(TypeError, match="cannot be converted"):
            to(labels, target, **options)
