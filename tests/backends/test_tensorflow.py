import numpy as np
import pytest

import interop
from interop import InteropError, to
from interop.testing.suite.isolation import run_forked

pytestmark = pytest.mark.needs("tensorflow")


@pytest.fixture
def tf():
    import tensorflow

    return tensorflow


def test_a_result_does_not_follow_its_variable(tf):
    variable = tf.Variable([1.0, 2.0])
    result = to(variable, "numpy")
    variable.assign_add([1.0, 1.0])
    variable.scatter_nd_add([[0]], [5.0])
    assert result.tolist() == [1, 2]
    assert to(variable, "numpy").tolist() == [7, 3]
    assert interop.spec(variable).requires_grad


def test_ops_do_not_write_over_imported_memory(tf):
    x = to(np.ones(64, np.float32), "numpy", copy=True)
    variable = tf.Variable(to(x, tf))
    variable.assign_add(tf.negative(to(x, tf)))
    assert x.tolist() == [1] * 64


def test_symbolic_values_point_to_wrap(tf):
    variable = tf.Variable(1.0)

    def placed(x):
        with tf.device("/device:CPU:*"):
            assert interop.spec(x + 1).device == "cpu"
        return to(x, "numpy")

    def captured(x):
        return to(variable, "numpy")

    for function in (placed, captured):
        with pytest.raises(InteropError, match="interop.wrap"):
            tf.function(function)(tf.ones(2))
    add = tf.function(lambda x: to(x, "tf") + to(np.ones(2, np.float32), x), autograph=False)
    assert add(tf.ones(2)).numpy().tolist() == [2, 2]


def test_strings_pass_through_containers(tf):
    words, ragged = tf.constant(["a"]), tf.ragged.constant([["a"], []])
    assert to({"words": words, "ragged": ragged}, "numpy")["words"] is words
    assert to({"words": words}, "numpy", dtype="float32")["words"] is words
    with pytest.raises(InteropError, match="to_tensor"):
        to({"numbers": tf.ragged.constant([[[1]], []])}, "numpy")


def test_what_aborts_or_deadlocks_and_virtual_devices():
    run_forked("""
        import numpy as np, pytest, tensorflow as tf
        from interop import InteropError, spec, to

        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        quantized = tf.quantization.quantize([1.0], 0, 1, tf.quint8).output
        dataset = tf.data.experimental.to_variant(tf.data.Dataset.range(1))
        strings = tf.constant(["a"]), tf.constant("a"), tf.Variable(["a"])
        for x in (*strings, tf.Variable(1).handle, quantized, dataset):
            with pytest.raises(InteropError, match="dtype"):
                to(x, "numpy")

        x = to(np.ones((256, 256), np.float32), "numpy", copy=True)
        objects = tf.config.list_logical_devices()[1], tf.DeviceSpec.from_string("/cpu:1")
        for device in ("cpu:1", "/CPU:1", *objects):
            second = to(x, "tf", device=device, copy=False)
            assert second.device.endswith("CPU:1") and spec(second).device == "cpu:1"
        assert np.shares_memory(to(second, "numpy"), x)
        assert to(second, "tf") is second and to(x, second).device == second.device
        assert to(second, "tf", dtype="int32").device == second.device
        assert to(second, "tf", device="cpu").device.endswith("CPU:0")
        with pytest.raises(InteropError, match="no device"):
            to(x, "tf", device="cpu:2")

        tf.config.experimental.set_synchronous_execution(False)
        native = tf.experimental.dlpack.from_dlpack
        for make in (lambda: to(x, "tf", copy=False), lambda: native(x.__dlpack__())):
            for _ in range(20):
                assert to(tf.matmul(make(), make()) + 1, "numpy")[0, 0] == 257
                assert to(tf.reduce_sum(tf.matmul(make(), make())), "numpy") == 256**3
    """)


def test_a_v1_graph_gets_constants(tf):
    x = to(np.eye(2, dtype=np.float32), "numpy", copy=True)
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        assert to(x, "tf").graph is graph
        assert not interop.explain(x, "tf").shares
        with pytest.raises(BufferError, match="holds its constants"):
            to(x, "tf", copy=False)
        inner = tf.function(
            lambda: tf.sparse.to_dense(to(x, "tf", layout="coo")) + to(x, "tf"), autograph=False
        )
        assert session.run(inner()).tolist() == (2 * x).tolist()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # AutoGraph's own, on Python 3.13
def test_autograph_leaves_our_functions_alone(tf, caplog):
    @tf.function
    def add(x):
        return x + interop.loads(interop.dumps(interop.stack([np.float32(1), np.float32(2)])), to="tf")

    assert add(tf.ones(2)).numpy().tolist() == [2, 3]
    assert "AutoGraph" not in caplog.text


@pytest.mark.parametrize("dtype", ["int4", "uint4"])
def test_four_bits_are_joined_and_cut_under_a_tape(tf, dtype):
    with tf.GradientTape():
        rows = interop.unstack(to([[1, 2], [3, 7]], "tf", dtype=dtype))
        joined = interop.stack(rows[::-1])
    assert (joined.dtype.name, joined.numpy().tolist()) == (dtype, [[3, 7], [1, 2]])
