import numpy as np
import pytest

import interop
from interop import InteropError, PrecisionWarning, to
from interop.testing.samples import aligned
from interop.testing.suite.isolation import run_isolated

pytestmark = pytest.mark.needs("jax")


@pytest.fixture
def jax():
    import jax

    return jax


@pytest.mark.parametrize(
    "values", [[2**32 + 5], [-(2**31) - 1], np.array([2**32], np.uint64), [1e39], [1e39j]]
)
@pytest.mark.parametrize("call", [to, interop.explain])
def test_values_that_do_not_fit_name_the_switch(call, values):
    with pytest.raises(InteropError, match="jax_enable_x64"):
        call(values, "jax")


@pytest.mark.parametrize("value", [2**40, 1e300])
def test_one_value_in_millions_is_found(value):
    x = np.zeros(1 << 22, type(value))
    x[-1] = value
    with pytest.raises(InteropError, match="jax_enable_x64"):
        to(x, "jax")


def test_narrowing(jax):
    assert to([-(2**31), 2**31 - 1], "jax").tolist() == [-(2**31), 2**31 - 1]
    with pytest.warns(PrecisionWarning) as caught:
        assert to(np.array([np.inf, 3.4028235e38]), "jax").tolist() == [np.inf, np.finfo("f4").max]
    assert caught[0].filename == __file__
    assert to(np.array([0.5]), "jax", dtype="float32").tolist() == [0.5]
    with pytest.raises(PrecisionWarning):  # warnings are errors here, and must not be disguised
        to(np.ones(2), "jax")
    with pytest.raises(InteropError, match="jax_enable_x64"):
        to([1], "jax", dtype="int64")
    with pytest.raises(BufferError, match="narrowed"):
        to(np.arange(2), "jax", copy=False)


def test_64_bits_are_shared_with_x64_on(jax):
    x = aligned(np.array([2**32 + 5]))
    with jax.enable_x64():
        result = to(x, "jax", copy=False)
        assert (result.tolist(), result.unsafe_buffer_pointer()) == ([2**32 + 5], x.ctypes.data)


def test_a_transposed_source_works_in_compiled_functions(jax):
    x = aligned(np.arange(6, dtype=np.float32).reshape(2, 3)).T
    compiled = jax.jit(lambda x: x + 1).lower(jax.ShapeDtypeStruct(x.shape, x.dtype)).compile()
    assert compiled(to(x, "jax")).tolist() == (x + 1).tolist()


@pytest.mark.filterwarnings("ignore:Some donated buffers")
def test_donation_and_deletion_harm_nobody(jax):
    bump = jax.jit(lambda x: x + 1, donate_argnums=0)
    x = aligned(np.ones(64, np.float32))
    assert bump(to(x, "jax")).tolist() == [2] * 64
    assert x.tolist() == [1] * 64
    for destroy in (bump, lambda array: array.delete()):
        array = jax.numpy.ones(64) + 0
        view = to(array, "numpy")
        destroy(array)
        assert view.tolist() == [1] * 64
    with pytest.raises(InteropError, match="deleted"):
        to(array, "numpy")


def test_tracers_and_keys(jax):
    for transform in (jax.jit, jax.vmap, jax.grad):
        with pytest.raises(InteropError, match="interop.wrap"):
            transform(lambda x: to(x, "numpy"))(np.ones(2, np.float32))
    assert jax.jit(lambda x: to(x, "jax") + to([1, 2], x))(np.ones(2, np.int32)).tolist() == [2, 3]
    key = jax.random.key(0)
    with pytest.raises(InteropError, match="key_data"):
        to(key, "numpy")
    assert to({"key": key}, "numpy")["key"] is key
    with pytest.raises(InteropError, match="int2"):
        to(jax.numpy.ones(2, jax.numpy.int2), "numpy")


def test_virtual_devices_and_shards():
    code = """
        import jax, numpy as np, pytest
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        from interop import InteropError, explain, spec, to

        x, devices = to(np.arange(32).reshape(4, 8), "numpy", dtype="float32"), jax.devices()
        for device in ("cpu:2", devices[2], jax.device_put(x, devices[2]).sharding):
            third = to(x, "jax", device=device, copy=False)
            assert third.devices() == {devices[2]} and spec(third).device == "cpu:2"
        assert np.shares_memory(to(third, "numpy"), x) and (third + 1).devices() == {devices[2]}
        assert to(third, "jax") is third and to(x, third).devices() == {devices[2]}
        assert to(third, "jax", dtype="int8").devices() == {devices[2]}
        assert to(third, "jax", copy=True).devices() == {devices[2]}
        assert to(third, "jax", device="cpu").devices() == {devices[0]}
        with pytest.raises(InteropError, match="no device"):
            to(x, "jax", device="cpu:4")

        mesh = Mesh(np.array(devices).reshape(2, 2), ("a", "b"))
        for axes in (("a", "b"), (None, "b"), ()):
            spread = jax.device_put(x, NamedSharding(mesh, PartitionSpec(*axes)))
            assert np.array_equal(to(spread, "numpy"), x) and to(spread, "jax") is spread
            assert explain(spread, "numpy").shares == (not axes)
            gathered = to(spread, "jax", device="cpu")
            assert gathered.devices() == {devices[0]} and np.array_equal(gathered, x)
    """
    run_isolated(code, env={"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"})


def test_a_result_is_committed_only_to_a_device_that_was_asked_for():
    code = """
        import jax, jax.numpy as jnp, numpy as np
        import interop
        from interop import to

        x, first = to(np.ones((2, 2), np.float32), "numpy", copy=True), jax.devices()[0]
        free, bound = jnp.asarray(x), jax.device_put(x, first)
        double = interop.wrap(lambda x: x * 2, "numpy")

        def made_from(example):
            yield from (to([example], "jax", copy=True)[0], to(example, "jax", dtype="int8"))
            yield from (to(x, example), to(x, example, layout="coo").data)
            yield from (*interop.unstack(example), interop.stack([example]), *interop.batches(example, 1))

        loose = [to(x, "jax"), to(x.T, "jax"), to(x, interop.spec(free)), to(x, "jax", layout="csr").indptr]
        loose += [interop.loads(interop.dumps(bound)), double(free), *made_from(free)]
        assert [y.committed for y in loose] == [False] * len(loose)
        asked = [to(x, "jax", device="cpu", copy=False), to(x, "jax", device=first, layout="coo").indices]
        asked += made_from(bound)
        assert [y.committed for y in asked] == [True] * len(asked)
        assert asked[0].unsafe_buffer_pointer() == x.ctypes.data
        tied = to([x.T, x.T], "jax", device="cpu")
        assert tied[0] is tied[1] and tied[0].committed
    """
    run_isolated(code, env={"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"})
