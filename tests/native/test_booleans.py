"""NumPy takes any byte but 0 for True, and the other frameworks' kernels do not."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import interop
from interop import to
from interop.backend import Buffer
from interop.testing.samples import DTYPES, aligned


def mask(*raw):
    return aligned(np.array(raw, np.uint8)).view(bool)


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 4), st.integers(-9, 9)), max_size=3), st.integers(70, 130))
def test_exactly_the_bytes_of_a_view_are_checked(axes, odd):
    memory = np.ones(200, np.uint8)
    memory[odd] = 2
    view = np.ndarray([extent for extent, _ in axes], np.uint8, memory, 100, [step for _, step in axes])
    buffer = Buffer.from_numpy(view.view(bool))
    assert interop.explain(buffer, "numpy").shares == (view.max() == 1)
    assert to(buffer, "numpy").view(np.uint8).max() == 1


@pytest.mark.among(lambda kit: kit.name in ("torch", "tensorflow", "paddle", "jax"))
def test_a_copy_is_made_only_if_a_byte_is_odd_and_sharing_was_not_demanded(kit):
    clean, odd = mask(1, 0, 1), mask(255, 0, 1)
    assert "other than 1" not in interop.explain(clean, kit.name).reason
    assert (kit.address(to(clean, kit.name)) == clean.ctypes.data) == (kit.name in ("torch", "paddle"))
    assert kit.address(to(odd, kit.name, copy=False)) == odd.ctypes.data
    assert "other than 1" in interop.explain(odd, kit.name).reason


def test_every_cast_reads_them_as_one():
    for dtype in set(DTYPES) - {"float8_e8m0fnu"}:  # which has no zero
        assert (
            to(mask(255, 0, 2), "numpy", dtype=dtype, copy=True).tobytes()
            == mask(1, 0, 1).astype(dtype).tobytes()
        )


def test_a_huge_broadcast_is_checked_at_the_cost_of_its_memory():
    assert interop.explain(Buffer.from_numpy(np.broadcast_to(mask(1, 0), (10**12, 2))), "numpy").shares


def test_files_neither_get_them_nor_pass_them_on(tmp_path):
    assert interop.dumps(mask(255, 0, 2)).endswith(b"\1\0\1")
    np.save(tmp_path / "mask.npy", mask(255, 0, 2))
    for mmap in (False, True):
        assert interop.load(tmp_path / "mask.npy", mmap=mmap).tobytes() == b"\1\0\1"


@pytest.mark.needs("scipy")
def test_sparse_values():
    import scipy.sparse

    x = scipy.sparse.csr_matrix(np.eye(2, dtype=bool))
    x.data = mask(255, 2)
    assert to(x, "numpy").data.tobytes() == b"\1\1"
    assert to(x, "numpy", layout="dense").tobytes() == b"\1\0\0\1"


@pytest.mark.needs("PIL")
@pytest.mark.among(lambda kit: kit.capabilities.dense)
def test_pillows_masks(kit):
    from PIL import Image

    assert kit.read(to(Image.new("1", (4, 2), 255), kit.name)).tobytes() == b"\1" * 8


@pytest.mark.needs("torch")
def test_torch_can_hold_them_too():
    import torch

    assert to(torch.from_numpy(mask(255, 0, 1)), "numpy").tobytes() == b"\1\0\1"
