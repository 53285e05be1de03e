import tracemalloc

import numpy as np
import pytest

import interop
from interop import InteropError, to

pytestmark = pytest.mark.needs("scipy")
DENSE = np.float32([[1, 2, 0, 0], [3, 0, 0, 0], [0, 0, 0, 4], [0, 0, 5, 6]])
UNEVEN = np.stack([DENSE, np.eye(4, dtype=np.float32), 0 * DENSE])


@pytest.fixture
def sp():
    import scipy.sparse

    return scipy.sparse


@pytest.mark.needs("torch")
@pytest.mark.parametrize("layout", ["csc", "bsr"])
@pytest.mark.usefixtures("torch_shares")
def test_what_already_fits_is_shared_both_ways(sp, layout):
    x = sp.csc_array(DENSE) if layout == "csc" else sp.bsr_array(DENSE, blocksize=(2, 2))
    result = to(x, "torch", layout=layout)
    assert result.values().data_ptr() == x.data.ctypes.data
    assert interop.explain(x, "torch", layout=layout).shares
    back = to(result, "numpy", layout=layout)
    assert all(
        np.shares_memory(getattr(back, part), getattr(x, part)) for part in ("data", "indices", "indptr")
    )
    assert interop.spec(to(x, "torch")).layout == "coo"  # the default
    assert not np.shares_memory(to(x, "numpy", layout=layout, copy=True).indices, x.indices)


@pytest.mark.needs("torch")
def test_blocks_are_not_spread_out_on_the_way(sp):
    x = sp.bsr_array(np.ones((640, 640), np.float32), blocksize=(32, 32))
    to(x, "torch", layout="bsr")
    tracemalloc.start()
    result = to(x, "torch", layout="bsr")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.values().shape, peak < x.data.nbytes / 10) == ((400, 32, 32), True)


def test_unsorted_and_repeated_blocks_keep_their_size(sp):
    x = sp.bsr_array((np.ones((3, 2, 2)), [1, 0, 1], [0, 3]), shape=(2, 4))
    result = to(x, "numpy", layout="bsr")
    assert (result.blocksize, result.indices.tolist(), result.toarray().tolist()) == (
        (2, 2),
        [0, 1],
        [[1, 1, 2, 2]] * 2,
    )
    with pytest.raises(BufferError, match="arranged as BSR"):
        to(x, "numpy", layout="bsr", copy=False)


@pytest.mark.parametrize("layout", ["csc", "bsr"])
def test_bad_and_empty_input(sp, layout):
    x = sp.csc_array(DENSE).asformat(layout)
    x.indices[0] = 9
    with pytest.raises(InteropError, match="out of range"):
        to(x, "numpy", layout=layout)
    for shape in ((2, 3), (0, 3)):
        assert to(np.zeros(shape), "numpy", layout=layout).toarray().shape == shape


@pytest.mark.needs("jax", "torch")
def test_batches_stay_batches_in_jax():
    import jax
    import torch

    even = torch.from_numpy(np.stack([DENSE, DENSE.T])).to_sparse_csr()
    for x, dense in ((even, even.to_dense().numpy()), (UNEVEN, UNEVEN)):
        result = to(x, "jax", layout="csr")
        assert result.n_batch == 1
        assert np.array_equal(jax.vmap(lambda matrix: matrix @ DENSE)(result), dense @ DENSE)
        assert np.array_equal(result @ dense, dense @ dense)
    shared = to(even, "jax", layout="csr", copy=False)
    assert shared.data.unsafe_buffer_pointer() == even.values().data_ptr()
    assert to(even, "jax").n_batch == 0  # the default


@pytest.mark.needs("torch", "paddle")
def test_uneven_batches():
    assert np.array_equal(to(UNEVEN, "paddle", layout="csr").to_dense().numpy(), UNEVEN)
    for call in (to, interop.explain):
        with pytest.raises(InteropError, match="from 0 to 6"):
            call(UNEVEN, "torch", layout="csr")


@pytest.mark.needs("sparse")
@pytest.mark.parametrize("layout", [None, "coo", "csr", "csc", "dense"])
@pytest.mark.parametrize("values", [DENSE[:3], DENSE[:, :3]], ids=["wide", "tall"])
def test_pydata_may_choose_the_compressed_axis_itself(layout, values):
    import sparse

    x = sparse.GCXS(values)  # which holds it as a NumPy integer
    result = to(x, "numpy", layout=layout)
    assert np.array_equal(result if layout == "dense" else result.toarray(), values)


@pytest.mark.needs("sparse")
@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
def test_explain_agrees_when_a_matrix_of_indices_becomes_vectors(index_dtype):
    import sparse

    x = sparse.COO(np.array([[0, 1], [1, 2]], index_dtype), np.float32([1, 2]), (4, 4))
    assert interop.explain(x, "numpy").shares == np.shares_memory(to(x, "numpy").data, x.data)
