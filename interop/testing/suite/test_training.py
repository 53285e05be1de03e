"""Whole training steps across frameworks on each device, beside the same steps in one framework."""

import copy
from typing import Any

import numpy as np
import pytest

import interop
from interop.testing import assert_close
from interop.testing.kit import Kit
from interop.testing.suite.expectations import only

BATCH = np.random.default_rng(0).normal(size=(16, 8)).astype(np.float32)
ONES = np.ones(64, np.float32)
jax_calls_torch = only("jax", "torch")


def network(is_reentrant: bool) -> Any:
    from torch import nn
    from torch.utils.checkpoint import checkpoint

    def forward(self: Any, x: Any) -> Any:
        return checkpoint(self.block, self.first(x), use_reentrant=is_reentrant)

    module = type("Network", (nn.Module,), {"forward": forward})()
    module.first = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.BatchNorm1d(8))
    module.block = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.3), nn.Tanh())
    return module


@jax_calls_torch
@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("is_reentrant", [False, True])
def test_training_with_checkpoints_dropout_and_statistics(
    source: Kit, target: Kit, device: str, is_compiled: bool, is_reentrant: bool
) -> None:
    import jax
    import torch

    own_batch, batch = target.make(BATCH, device), source.make(BATCH, device)
    module = network(is_reentrant).to(own_batch.device)
    apply, *weights = interop.functional(copy.deepcopy(module))
    params, state = interop.to(weights, "jax", device=device)

    def step(params: Any, state: Any) -> Any:
        def loss(params: Any) -> Any:
            y, new_state = apply(params, state, batch)
            return (y**2).mean(), new_state

        gradients, state_after = jax.grad(loss, has_aux=True)(params)
        return jax.tree.map(lambda w, g: w - 0.5 * g, params, gradients), state_after

    run, optimiser = jax.jit(step) if is_compiled else step, torch.optim.SGD(module.parameters(), 0.5)
    for seed in range(3):
        torch.manual_seed(seed)
        with jax.default_device(batch.device):
            params, state = jax.block_until_ready(run(params, state))
        torch.manual_seed(seed)
        optimiser.zero_grad()
        (module(own_batch) ** 2).mean().backward()
        optimiser.step()
    assert {source.device(x) for x in params.values()} == {device}
    for name, expected in module.state_dict().items():
        np.testing.assert_allclose(source.read((params | state)[name]), target.read(expected), 1e-4, 1e-5)


@jax_calls_torch
def test_dropout_repeats_its_mask_in_long_loops_and_higher_derivatives(
    source: Kit, target: Kit, device: str
) -> None:
    import jax
    import torch

    dropout = interop.wrap(lambda x: torch.dropout(x, 0.5, True), "torch", out=lambda x: x)
    ones = source.make(ONES, device)

    def steps(w: Any) -> Any:
        return jax.lax.scan(lambda total, _: (total + (mask := dropout(w)).sum(), mask), 0.0, length=20)

    with jax.default_device(ones.device):
        gradient, masks = jax.jit(jax.grad(steps, has_aux=True))(ones)
        mask, tangent = jax.jvp(jax.grad(lambda x: (dropout(x) * x).sum() / 2), (ones,), (ones,))
    assert len(np.unique(source.read(masks), axis=0)) == 20
    assert_close(gradient, masks.sum(0))
    assert_close(tangent, mask)
    assert set(source.read(mask)) == {0, 2}
