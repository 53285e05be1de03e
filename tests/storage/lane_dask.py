"""Packed trees on a real Dask cluster: pytest tests/storage/lane_dask.py

Needs distributed, torch, jax and ml_dtypes. Workers import this file, so only the tests import torch.
"""

import sys

import numpy as np
import pytest
from distributed import Client, LocalCluster

import interop


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1, "processes": True}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as connected:
        yield connected


def multiply_in_jax(packed):
    tree = interop.unpack(packed, to="jax")
    return interop.pack({"product": tree["sparse"] @ tree["dense"], "step": tree["step"] + 1})


def double_in_numpy(packed):
    tree = interop.unpack(packed, to="numpy")
    return interop.pack({**tree, "product": tree["product"] * 2})


def frameworks_imported():
    return sorted({"torch", "jax", "tensorflow", "paddle"} & set(sys.modules))


def test_a_tree_passes_between_workers_that_import_only_their_own_framework(client):
    import torch

    first, second = sorted(client.nthreads())
    dense = torch.arange(2_000_000.0).reshape(1000, 2000)
    tree = {"dense": dense, "sparse": torch.eye(1000).flip(0).to_sparse(), "step": 1}
    sent = client.scatter(interop.pack(tree), workers=[first])
    product = client.submit(multiply_in_jax, sent, workers=[first])
    doubled = client.submit(double_in_numpy, product, workers=[second])

    result = interop.unpack(doubled.result(timeout=240), to="torch")
    assert torch.equal(result["product"], 2 * dense.flip(0))
    assert result["step"] == 2
    assert interop.backend_of(interop.unpack(product.result())["product"]) == "jax"
    assert client.run(frameworks_imported) == {first: ["jax"], second: []}
    assert client.nbytes(summary=False)[sent.key] > dense.nbytes


def test_packed_trees_work_as_plain_arguments(client):
    import torch

    def total(packed):
        return float(interop.unpack(packed, to="numpy")["x"].astype(np.float32).sum())

    trees = [interop.pack({"x": torch.full((8,), i, dtype=torch.bfloat16)}) for i in range(4)]
    assert client.gather(client.map(total, trees)) == [0, 8, 16, 24]
