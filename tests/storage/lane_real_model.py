"""A real model's weights in each framework: pytest tests/storage/lane_real_model.py

Needs huggingface_hub and safetensors, and downloads 90 MB.
"""

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import hf_hub_download, snapshot_download
from storage_cases import is_mapped

import interop
from interop._cli import main
from interop.testing.samples import assert_same

pytestmark = pytest.mark.among(lambda kit: kit.name in ("numpy", "torch", "tensorflow", "paddle", "jax"))


@pytest.fixture(scope="module")
def weights():
    return hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")


def assert_same_weights(kit, loaded, path):
    expected = safetensors.numpy.load_file(path)
    assert set(loaded) == set(expected)
    assert len(expected) > 100
    for name, array in expected.items():
        assert kit.is_tensor(loaded[name])
        assert_same(
            kit.operate(loaded[name]), array if kit.holds(array.dtype.name) else array.astype(np.int32), name
        )


@pytest.mark.parametrize("mmap", [False, True])
def test_the_published_file_loads(kit, weights, mmap):
    assert_same_weights(kit, interop.load(weights, to=kit.name, mmap=mmap), weights)


def test_once_converted_every_weight_is_shared_from_the_file(kit, weights, tmp_path):
    path = tmp_path / "aligned.safetensors"
    assert main(["convert", weights, str(path)]) == 0
    loaded = interop.load(path, to=kit.name, mmap=True)
    assert_same_weights(kit, loaded, weights)
    assert all(is_mapped(kit.address(x), path) for x in loaded.values() if interop.spec(x).dtype == "float32")


def test_the_hubs_cache_loads(kit, weights, tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    folder = snapshot_download(name, allow_patterns=["model.safetensors", "config.json"], cache_dir=tmp_path)
    assert_same_weights(kit, interop.load(folder, to=kit.name), weights)
