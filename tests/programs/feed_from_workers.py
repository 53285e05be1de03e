"""A DataLoader with worker processes feeds a jitted step, beside the same training with NumPy's slices."""

import sys

import numpy as np
import torch

import interop


class Rows(torch.utils.data.Dataset):
    def __init__(self, features):
        self.features = features

    def __len__(self):
        return len(self.features)

    def __getitem__(self, index):
        return self.features[index]


def both_forms(rows):
    """The worker's queue moves the tensor to shared memory, and only then pickles the array."""
    batch = torch.stack(rows)
    return batch, interop.to(batch, "numpy")


def main(context):
    features = torch.randn(96, 4096, generator=torch.Generator().manual_seed(0))
    expected, view = features.numpy(force=True).copy(), interop.to(features, "numpy")
    loader = torch.utils.data.DataLoader(
        Rows(features), 16, num_workers=2, collate_fn=both_forms, multiprocessing_context=context
    )
    batches = iter(loader)  # before JAX starts its threads, which a fork would not survive

    import jax

    @jax.jit
    def step(weight, x):
        return weight - 0.01 * jax.grad(lambda weight: ((x @ weight - 1) ** 2).mean())(weight)

    found = native = jax.numpy.zeros(4096)
    for start, (batch, array) in zip(range(0, 96, 16), batches, strict=True):
        assert np.array_equal(array, expected[start : start + 16])
        found, native = step(found, interop.to(batch, "jax")), step(native, expected[start : start + 16])
        batch.zero_()
    assert np.array_equal(found, native)
    assert native.any()
    assert np.array_equal(view, expected)
    print("the same")


if __name__ == "__main__":
    main(sys.argv[1])
