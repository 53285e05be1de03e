"""What a target cannot hold is refused, with the fix named."""

import numpy as np
import pytest

import interop
from interop.testing.kit import Kit
from interop.testing.samples import assert_same, counting
from interop.testing.suite.expectations import among, common_dtypes, dense
from interop.testing.suite.producer import CountingProducer, settle

pytestmark = among(dense)


def test_a_missing_dtype_names_the_way_out(source: Kit, target: Kit, device: str) -> None:
    for dtype in common_dtypes(source):
        values = counting(dtype, (3,))
        x = source.make(values, device)
        if dtype not in target.capabilities.dtypes:
            with pytest.raises(TypeError, match=f"{dtype}.*dtype=") as caught:
                interop.to(x, target.name)
            assert isinstance(caught.value, interop.InteropError)
        expected = np.real(values).astype("float32")
        assert_same(target.read(interop.to(x, target.name, dtype="float32")), expected, dtype)


def test_what_is_not_numeric_is_refused(kit: Kit) -> None:
    for x, advice in (
        (np.array(["a"]), "encode"),
        (np.array([None]), "astype"),
        (np.array(["2020"], "datetime64[Y]"), "view"),
        (np.zeros(2, "i4,f4"), "field"),
        (np.ma.masked_array([1.0], [True]), "filled"),
    ):
        with pytest.raises(interop.InteropError, match=advice):
            interop.to(x, kit.name)


def test_the_rank_limit_is_exact(kit: Kit) -> None:
    limit = kit.capabilities.max_rank
    values = counting("float32", (1,) * min(limit, 32))
    assert_same(kit.read(interop.to(values, kit.name)), values)
    producer, shape = CountingProducer(values), np.ones(limit + 1, np.int64)
    producer.fields = {"ndim": limit, "shape": shape.ctypes.data}  # which NumPy may not be able to make
    assert interop.spec(interop.to(producer, kit.name)).shape == (1,) * limit
    producer.fields = {"ndim": limit + 1, "shape": shape.ctypes.data}
    with pytest.raises(interop.InteropError, match="rank"):
        interop.to(producer, kit.name)


def test_a_missing_device_is_refused_before_the_framework_sees_it(kit: Kit) -> None:
    with pytest.raises(interop.InteropError, match="no device"):
        interop.to(np.ones(2, np.float32), kit.name, device="cuda:63")
    producer = CountingProducer(np.ones(2), device_type=4, data=64)  # an OpenCL handle, not an address
    with pytest.raises(interop.InteropError, match="opencl"):
        interop.to(producer, kit.name)
    settle()
    assert producer.deleted == producer.exported
