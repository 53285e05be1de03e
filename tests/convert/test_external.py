"""Sources that have no adapter."""

import array
import ctypes
import gc

import numpy as np
import pytest

import interop
from interop import InteropError, to
from interop.backend import Backend, Buffer
from interop.testing.suite.isolation import run_isolated
from interop.testing.suite.producer import CountingProducer, Managed, settle

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


class Producer:
    def __init__(self, make):
        self.make = make

    def __dlpack__(self, stream=None):
        return self.make()


def test_a_legacy_capsule_is_taken_as_read_only():
    result = to(Producer(VALUES.__dlpack__), "numpy")
    assert np.shares_memory(result, VALUES)
    assert not result.flags.writeable
    assert interop.spec(Producer(VALUES.__dlpack__)) == interop.Spec(None, "float32", (2, 3))


def test_offset_flags_and_pinned_memory():
    assert to(CountingProducer(VALUES, ndim=1, byte_offset=8), "numpy").tolist() == [2, 3]
    assert to(CountingProducer(VALUES), "numpy").flags.writeable
    assert not to(CountingProducer(VALUES, flags=1), "numpy").flags.writeable
    assert interop.spec(CountingProducer(VALUES, device_type=3)).device == "cpu"
    assert to(CountingProducer(VALUES, minor=99), "numpy").shape == (2, 3)


@pytest.mark.parametrize(("device_type", "is_handle"), [(2, False), (4, True), (7, True), (8, True)])
def test_an_offset_is_kept_apart_from_a_handle(device_type, is_handle):
    producer = CountingProducer(VALUES, data=4096, byte_offset=8, device_type=device_type)
    buffer = Buffer.from_capsule(producer.__dlpack__())
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    for part, offset in ((buffer, 8), (buffer._row(1), 20)):
        capsule = part.__dlpack__(max_version=(1, 1))
        lent = Managed.from_address(pointer(capsule, b"dltensor_versioned"))
        assert (lent.data, lent.byte_offset) == ((4096, offset) if is_handle else (4096 + offset, 0))


NEGATIVE, HUGE = np.array([-1, 3]), np.array([2**62, 2**62])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"major": 2}, "version 2.0"),
        ({"ndim": -1}, "rank is -1"),
        ({"ndim": 10**6}, "rank is"),
        ({"shape": None}, "no shape"),
        ({"shape": NEGATIVE.ctypes.data}, "shape is"),
        ({"shape": HUGE.ctypes.data}, r"2\*\*63"),
        ({"strides": HUGE.ctypes.data}, "stride"),
        ({"data": None}, "null data pointer"),
        ({"data": None, "byte_offset": 64}, "null data pointer"),
        ({"code": 99}, "code 99"),
        ({"bits": 4}, "4 bits"),
        ({"lanes": 4}, "4 lanes"),
    ],
)
def test_a_malformed_tensor_is_refused_and_left_to_its_capsule(fields, message):
    producer = CountingProducer(VALUES, **fields)
    with pytest.raises(InteropError, match=message):
        to(producer, "numpy")
    assert producer.deleted == 0


def test_capsules_that_cannot_be_used():
    capsule = VALUES.__dlpack__()
    to(Producer(lambda: capsule), "numpy")
    for x, message in (
        (Producer(lambda: capsule), "already consumed"),
        (Producer(lambda: 3), "not a DLPack capsule"),
        (VALUES.__dlpack__(), "pass the tensor"),
    ):
        with pytest.raises(InteropError, match=message):
            to(x, "numpy")


def test_a_producers_error_is_kept_as_the_cause():
    with pytest.raises(InteropError, match="ZeroDivisionError") as caught:
        to(Producer(lambda: 1 / 0), "numpy")
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_numpys_protocols():
    class Interface:
        __array_interface__ = VALUES.__array_interface__

    class Old:
        def __array__(self):
            return VALUES

    class Building:
        def __array__(self, dtype=None, copy=None):
            if copy is False:
                raise ValueError("needs a copy")
            return VALUES.copy()

    for x in (Interface(), Old(), memoryview(VALUES)):
        assert np.shares_memory(to(x, "numpy", copy=False), VALUES)
    assert to(array.array("h", [1, 2]), "numpy").dtype == np.int16
    assert to(Building(), "numpy").tolist() == VALUES.tolist()
    with pytest.raises(BufferError, match="builds a new array"):
        to(Building(), "numpy", copy=False)


class Failing(Backend):
    name = "failing-importer"

    def import_dense(self, buffer):
        return self.behaviour(buffer)


FAILING = Failing()


@pytest.fixture(scope="module")
def failing():
    interop.register(FAILING)
    return FAILING


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("takes", ["nothing", "a capsule", "the tensor"])
def test_a_failed_or_interrupted_import_releases_once(failing, error, takes):
    def consume(capsule):
        if takes == "the tensor":
            Buffer.from_capsule(capsule)
        raise error

    failing.behaviour = lambda buffer: consume(None) if takes == "nothing" else buffer.feed(consume)
    producer = CountingProducer(VALUES)
    with pytest.raises(KeyboardInterrupt if error is KeyboardInterrupt else InteropError):
        to(producer, failing.name)
    gc.collect()
    assert (producer.exported, producer.deleted) == (1, 1)


def test_a_long_chain_of_owners_unwinds_without_recursion():
    code = """
        import threading, weakref
        import numpy as np
        from interop.backend import Buffer

        def work():
            x = np.ones(2)
            alive = weakref.ref(x)
            for hop in range(300_000):
                x = Buffer.from_numpy(x)
                x = np.from_dlpack(x) if hop % 2 else x.to_numpy()
            del x
            print(alive())

        threading.stack_size(1 << 19)
        threading.Thread(target=work).start()
    """
    assert run_isolated(code) == "None\n"


@pytest.mark.needs("pyarrow")
def test_pyarrow(kits):
    import pyarrow as pa

    column = pa.array([0, 1, 2, 3], pa.int32())[1:]
    assert to(column, "numpy").ctypes.data == column.buffers()[1].address + 4
    for kit in (kit for kit in kits if kit.capabilities.dense):
        result = to(column, kit.name)
        assert kit.read(result).tolist() == [1, 2, 3]
        kit.overwrite(result)
    assert column.to_pylist() == [1, 2, 3]
    assert to(pa.array([True, False]), "numpy").tolist() == [True, False]
    with pytest.raises(InteropError, match="null"):
        to(pa.array([1, None]), "numpy", dtype="int64")
    names = pa.array(["a"])
    assert to({"names": names}, "numpy")["names"] is names


@pytest.mark.needs("array_api_strict")
def test_array_api_strict(kits):
    import array_api_strict as xp

    x = xp.asarray(VALUES, copy=True)
    assert interop.backend_of(x) is None
    assert np.shares_memory(to(x, "numpy"), np.from_dlpack(x))
    for kit in (kit for kit in kits if kit.capabilities.dense):
        assert kit.read(to(x.T, kit.name, dtype=xp.int32)).tolist() == VALUES.T.tolist()


def test_a_producer_is_released_as_soon_as_the_result_is():
    producer = CountingProducer(VALUES)
    result = to(producer, "numpy")
    settle(thorough=False)
    assert producer.deleted == 0
    del result
    assert producer.deleted == 1
