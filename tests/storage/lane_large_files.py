"""Files past the 32 bits of zip's and pickle's sizes: pytest tests/storage/lane_large_files.py"""

import numpy as np
import paddle
import pytest
import torch

import interop

ROW = np.arange(1 << 20, dtype=np.int32)
TREE = {"large": np.broadcast_to(ROW, (1025, len(ROW))), "after": np.arange(5.0)}
READERS = {
    "pt": lambda path: torch.load(path, weights_only=True, mmap=True),
    "npz": np.load,
    "pdparams": lambda path: paddle.load(str(path), return_numpy=True),
}


def assert_whole(loaded):
    large = np.asarray(loaded["large"])
    assert large.shape == TREE["large"].shape
    assert all(np.array_equal(row, ROW) for row in large)
    assert loaded["after"].tolist() == TREE["after"].tolist()


@pytest.mark.parametrize("suffix", READERS)
def test_its_owner_and_interop_read_a_tensor_of_over_4_gib(suffix, tmp_path):
    path = tmp_path / f"w.{suffix}"
    try:
        interop.save(path, TREE)
        assert path.stat().st_size > 2**32
        assert_whole(interop.load(path, to="numpy", mmap=True))
        assert_whole(READERS[suffix](path))
    finally:
        path.unlink(missing_ok=True)
