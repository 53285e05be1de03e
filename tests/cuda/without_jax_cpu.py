"""JAX as JAX_PLATFORMS=cuda leaves it. It runs only on the simulator, with --no-jax-cpu."""

import pytest

from interop import to
from interop.testing.samples import counting
from interop.testing.suite.expectations import only

VALUES = counting("float32", (4, 6))


@pytest.mark.on_gpu
@only("torch", "jax")
def test_every_result_is_on_a_gpu(source, target, device):
    x = source.make(VALUES, device)
    cases = (x, {}, device), (x, {"dtype": "int8"}, device), (VALUES, {}, "cuda:0")
    for given, options, place in cases:
        result = to(given, "jax", **options)
        assert target.device(result) == place
        assert to(result, "numpy").tolist() == source.read(to(result, "torch")).tolist() == VALUES.tolist()
    with pytest.raises(ValueError, match="cpu"):
        to(x, "jax", device="cpu")
