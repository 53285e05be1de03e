import sys

import numpy as np
import pytest

import interop
from interop import InteropError, to
from interop.testing.suite.isolation import run_forked, run_isolated

pytestmark = pytest.mark.needs("paddle")


@pytest.fixture
def paddle():
    import paddle

    return paddle


def test_the_source_is_untouched(paddle):
    view = paddle.arange(6, dtype="float32").reshape([2, 3]).T
    view.stop_gradient = False
    strides, address = view.strides, view.data_ptr()
    assert to(view, "paddle", copy=True).is_contiguous()
    assert to(view, "numpy", dtype=paddle.int32, device=paddle.CPUPlace()).tolist() == [
        [0, 3],
        [1, 4],
        [2, 5],
    ]
    assert (view.strides, view.data_ptr(), view.stop_gradient) == (strides, address, False)


def test_a_result_survives_what_is_done_to_its_source(paddle):
    x = paddle.ones([4096])
    result = to(x, "numpy")
    x._clear_data()
    junk = paddle.zeros([4096])
    assert (result.sum(), float(junk.sum())) == (4096, 0)
    with pytest.raises(InteropError, match="cleared"):
        to(x, "numpy")


def test_results_train(paddle):
    data = np.ones((2, 3), np.float32)
    for x in (to(data, "paddle"), to(data, "paddle")):  # by both constructors
        x.stop_gradient = False
        (x * x).sum().backward()
        assert x.grad.tolist() == (2 * data).tolist()


def test_a_sparse_gradient_has_its_full_shape(paddle):
    table = paddle.nn.Embedding(6, 2, sparse=True)
    table(paddle.to_tensor([4, 1, 4])).sum().backward()
    assert interop.spec(table.weight.grad).shape == (6, 2)
    assert to(table.weight.grad, "numpy", layout="dense")[:, 0].tolist() == [0, 1, 0, 0, 2, 0]


def test_sparse_oddities(paddle):
    assert to(paddle.zeros([2, 3]).to_sparse_csr(), "paddle").crows().tolist() == [0, 0, 0]
    values = paddle.to_tensor([2.0, 1.0], stop_gradient=False)
    x = paddle.sparse.sparse_coo_tensor([[1, 0], [0, 1]], values, [2, 2], stop_gradient=False)
    assert to(x, "paddle").to_dense().tolist() == [[0, 1], [2, 0]]
    assert (values.stop_gradient, x.stop_gradient) == (False, False)


def test_the_deleter_table_and_static_graphs():
    run_forked("""
        import gc, weakref
        import numpy as np, paddle, pytest
        from interop import InteropError, to

        # Paddle's own import, around ours.
        x = np.ones(8, np.float32)
        alive = weakref.ref(x)
        theirs = paddle.from_dlpack(to(to(x, "paddle")[2:], "numpy"))
        del x, theirs
        gc.collect()
        assert alive() is None

        # Views defeat the shortening of chains, so this one is as long as the loop.
        x = np.ones(8, np.float32)
        alive = weakref.ref(x)
        for _ in range(30_000):
            x = to(to(x[:], "paddle").detach(), "numpy")
        del x
        gc.collect()
        assert alive() is None

        paddle.enable_static()
        with pytest.raises(InteropError, match="interop.wrap"):
            to(paddle.static.data("x", [2], "float32"), "numpy")
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="the crash is known only on Linux")
def test_an_import_that_would_crash_is_refused():
    run_isolated("""
        import sys, types
        import interop, pytest

        sys.modules["tensorflow"] = types.SimpleNamespace(__version__="2.21.0")
        with pytest.raises(interop.InteropError, match="Import paddle first"):
            interop.to([1], "paddle")
    """)


def test_a_view_is_copied_unless_sharing_is_demanded():
    x = np.zeros((4, 6), np.float32)
    y = to(x[:, :3], "paddle")
    y[[1]] = 9
    assert (y[:, 0].tolist(), x.any()) == ([0, 9, 0, 0], False)
    assert to(x[:, :3], "paddle", copy=False).data_ptr() == x.ctypes.data


def test_static_mode_from_the_first_call_on():
    run_forked("""
        import numpy as np, paddle, pytest
        from interop import InteropError, explain, spec, to, unstack

        dense = paddle.eye(2)
        sparse = dense.to_sparse_csr()
        paddle.enable_static()
        assert spec(paddle.static.data("x", [-1, 2], "float32")).shape == (-1, 2)
        assert to(dense, "numpy").tolist() == to(sparse, "numpy", layout="dense").tolist() == [[1, 0], [0, 1]]
        with paddle.static.program_guard(paddle.static.Program()):
            given = [np.array([0.1, 2.0**-40, 100]).astype(code) for code in "?BledF"]
            found = paddle.static.Executor().run(fetch_list=[*to(given, "paddle"), unstack(dense)[1]])
        for result, right in zip(found, (*given, np.float32([0, 1])), strict=True):
            assert (result.dtype, result.tolist()) == (right.dtype, right.tolist())
        for call in (to, explain):
            for x, options, message in (
                (given[0], {"copy": False}, "static graph holds its constants"),
                (given[0], {"layout": "coo"}, "no sparse constants"),
                (np.ones(2**20 + 1), {}, "Feed it"),
                (np.ones(2, "u4"), {}, "Feed it"),
            ):
                with pytest.raises(InteropError, match=message):
                    call(x, "paddle", **options)
    """)
