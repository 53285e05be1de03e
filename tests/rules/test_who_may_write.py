"""What an immutable framework shares, what is kept alive, and what is read-only."""

import array
import mmap
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest

import interop
from interop import batches, explain, stack, to
from interop.testing.samples import aligned, assert_same
from interop.testing.suite.expectations import among
from interop.testing.suite.isolation import run_forked
from interop.testing.suite.producer import CountingProducer, settle

VALUES = np.arange(1024, dtype=np.float32).reshape(16, 64)
immutable = among(lambda kit: kit.name in ("tensorflow", "jax"))


def read_only(x):
    view = x.view()
    view.flags.writeable = False
    return view


def inside(data):
    """An aligned array somewhere in a block of bytes."""
    return np.frombuffer(data, np.float32, 64, -np.frombuffer(data, np.uint8).ctypes.data % 64)


@immutable
def test_memory_that_nobody_can_write_is_shared(kit, tmp_path):
    np.save(tmp_path / "x.npy", VALUES)
    own = to(VALUES, kit.name)
    for x in (
        inside(bytes(512)),
        inside(memoryview(bytes(512))),
        np.load(tmp_path / "x.npy", "r")[1:],
        to(own, "numpy"),
    ):
        assert kit.address(to(x, kit.name)) == x.ctypes.data


@immutable
def test_memory_that_only_we_may_not_write_is_copied(kit, tmp_path):
    np.save(tmp_path / "x.npy", VALUES)
    unpickled = pickle.loads(pickle.dumps(VALUES, 4)).ravel()  # which is writable, over bytes
    sources = [
        read_only(aligned(VALUES)),
        read_only(np.load(tmp_path / "x.npy", "r+")),
        read_only(np.load(tmp_path / "x.npy", "c")),
        read_only(unpickled[-unpickled.ctypes.data % 64 // 4 :]),
        inside(memoryview(bytearray(512)).toreadonly()),
        to(VALUES, "numpy", copy=True),
        read_only(to(VALUES, "numpy", copy=True)),
        interop.loads(interop.dumps(VALUES)),
        stack([VALUES]),
        next(batches(iter([VALUES]), 1)),
    ]
    for x in sources:
        assert "can still be written" in explain(x, kit.name).reason
        assert kit.address(to(x, kit.name)) != x.ctypes.data
        assert kit.address(to(x, kit.name, copy=False)) == x.ctypes.data
    producer = CountingProducer(VALUES)
    assert kit.address(to(producer, kit.name)) != producer.values.ctypes.data


@immutable
@pytest.mark.needs("pyarrow")
def test_arrow_over_an_array_that_is_then_written(kit):
    import pyarrow as pa

    x = aligned(VALUES.ravel())
    results = [to(column, kit.name) for column in (pa.array(x), pa.table({"x": x}), pa.chunked_array([x]))]
    x[:] = 0
    for result in results:
        assert_same(kit.read(result).ravel(), VALUES.ravel())


@immutable
@pytest.mark.needs("scipy")
@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_no_part_of_a_sparse_result_follows_its_source(kit, layout):
    import scipy.sparse

    x = scipy.sparse.csr_array(VALUES + 1).asformat(layout)
    parts = ("data", "row", "col") if layout == "coo" else ("data", "indices", "indptr")
    for name in parts:
        setattr(x, name, aligned(getattr(x, name)))
    wanted = layout if kit.name == "jax" else "coo"
    results = [
        to(x, kit.name, layout=wanted),
        next(batches(x, 16, to=kit.name)),
        interop.unpack(interop.pack(x), to=kit.name),
    ]
    for name in parts:
        getattr(x, name)[:] = 0
    for result in results:
        assert_same(kit.densify(result), VALUES + 1)


@immutable
def test_what_we_made_is_handed_over_with_no_second_copy(kit, tmp_path, monkeypatch):
    # Without the GIL, a new thread allocates some bytes for each function that the process has loaded.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    whole = np.ones((64, 1 << 14), np.float32)
    rows, data = list(whole), interop.dumps(whole)
    interop.save(tmp_path / "x", whole)
    np.save(tmp_path / "x.npy", whole)
    calls = {
        "to": lambda: to(whole, kit.name),
        "a transposed cast": lambda: to(whole.T, kit.name, dtype="int32"),
        "stack": lambda: stack(rows, to=kit.name),
        "batches of a list": lambda: next(batches(rows, 64, to=kit.name)),
        "batches of a generator": lambda: next(batches(({"x": row} for row in rows), 64, to=kit.name)),
        "load": lambda: interop.load(tmp_path / "x", to=kit.name),
        "a NumPy file": lambda: interop.load(tmp_path / "x.npy", to=kit.name),
        "loads": lambda: interop.loads(data, to=kit.name),
    }
    for name, call in calls.items():
        call()
        tracemalloc.start()
        try:
            call()
            assert whole.nbytes <= tracemalloc.get_traced_memory()[1] < 1.2 * whole.nbytes, name
        finally:
            tracemalloc.stop()


@pytest.mark.needs("torch", "tensorflow")
def test_a_wrapped_function_keeps_what_it_was_given():
    import tensorflow as tf
    import torch

    variable, x = tf.Variable(np.zeros_like(VALUES)), torch.tensor(VALUES)
    interop.wrap(lambda x: variable.assign(x) * 1, "tensorflow")(x)
    x.zero_()
    assert_same(variable.numpy(), VALUES)


def test_an_array_cannot_be_freed_under_its_result():
    owner, numbers, pages = np.ones(64), array.array("d", [1] * 64), mmap.mmap(-1, 512)
    results = [
        interop.unstack(x)[0]
        for x in (owner[None], np.ndarray((1, 64), buffer=numbers), np.ndarray((1, 64), buffer=pages))
    ]
    with pytest.raises(ValueError, match="cannot resize"):
        owner.resize(1 << 20, refcheck=False)
    for free in (lambda: numbers.extend([0] * 9999), pages.close):
        with pytest.raises(BufferError):
            free()
    del results
    owner.resize(1 << 20, refcheck=False)


@among(lambda kit: kit.name == "torch")
def test_a_moved_storage_is_released_with_its_last_result(kit):
    producer = CountingProducer(VALUES)
    x = to(producer, "torch")
    first = to(x[1:], "numpy")
    x.share_memory_()
    second = to(x, "numpy")
    x += 1
    settle()
    assert x.is_shared()
    assert producer.deleted == (not kit.can_be_kept(kit.make(VALUES)))
    assert_same(first, VALUES[1:])
    assert_same(second, VALUES + 1)
    del first
    settle(lambda: producer.deleted)
    assert producer.deleted == 1


@pytest.mark.needs("torch")
def test_a_storage_that_was_shared_dies_with_its_tensor():
    import torch

    x = torch.ones(4)
    results, storage = [to(x, "numpy") for _ in range(3)], weakref.ref(x.untyped_storage())
    del x, results
    assert storage() is None


@pytest.mark.needs("torch")
def test_without_the_storage_swap_a_torch_tensor_is_copied():
    code = """
        import torch, interop
        x = torch.arange(1 << 16)
        assert "can free the memory" in interop.explain(x, "numpy").reason
        results = [interop.to(x, "numpy"), interop.unpack(interop.pack(x), to="numpy")]
        slices = interop.batches(x, len(x), to="numpy")
        assert interop.unstack(x[None])[0].data_ptr() == x.data_ptr()
        x.share_memory_()
        assert all(y.tolist() == x.tolist() for y in (*results, *slices))
        assert interop.explain(x, "numpy").shares
    """
    run_forked(code, env={"INTEROP_PUBLIC_ROUTES": "1"})


@among(lambda kit: kit.name in ("torch", "paddle"))
def test_a_write_to_a_tracked_tensor_raises(kit):
    x = kit.tracked(kit.make(VALUES / 1024))
    y = x.exp()
    results = [to(y, "numpy"), to(y, "numpy", copy=False), to({"y": y}, "numpy")["y"]]
    if kit.can_be_kept(y):
        for result in results:
            assert result.ctypes.data == kit.address(y)
            with pytest.raises(ValueError, match="read-only"):
                result -= result.mean()
        assert to(y.detach(), "numpy").flags.writeable
    to(y, "numpy", copy=True)[:] = 0
    y.sum().backward()
    np.testing.assert_allclose(kit.read(x.grad), np.exp(VALUES / 1024), rtol=1e-6)


@among(lambda source, target: {source.name, target.name} == {"torch", "paddle"})
def test_a_tracked_tensor_stays_read_only_through_numpy_and_as_a_sparse_part(source, target):
    x = source.tracked(source.make(VALUES))
    matrix = source.tracked(source.make_sparse(VALUES, "coo"))
    assert "requires a gradient" in explain(x, target.name).reason
    target.overwrite(to(to(x, "numpy"), target.name))
    target.overwrite(target.sparse_values(to(matrix, target.name)))
    assert_same(source.read(x), VALUES)
    assert_same(source.densify(matrix), VALUES)
