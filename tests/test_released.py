"""What the last release stored keeps opening."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import interop


@pytest.mark.needs("scipy", "ml_dtypes")
def test_a_pickled_pack_of_the_release_still_opens():
    """The sample is never written again."""
    data = Path(__file__).with_name("storage").joinpath("samples/packed_version1.pickle").read_bytes()
    packed = pickle.loads(data)
    tree = interop.unpack(packed, to="numpy")
    assert tree["plain"] == {"epoch": 7, "name": "naïve", (1, 2): [None, b"\0"]}
    assert (tree["half"].dtype, tree["half"].tolist()) == (np.dtype("bfloat16"), [1, 2])
    assert tree["tied"][0] is tree["tied"][1]
    assert tree["tied"][0].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert (tree["sparse"].format, tree["sparse"].toarray().tolist()) == ("csr", [[0, 1, 0], [2, 0, 3]])
    assert b"interop._storage.packing" in pickle.dumps(packed)
