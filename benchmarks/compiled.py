"""A torch function under jax.jit, beside a hand-written callback, and beside torch2jax if it is installed."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

import interop
from benchmarks.measure import race, show

Function = Callable[..., Any]


def layer(x: Any, w: Any) -> Any:
    return torch.tanh(x @ w)


def by_hand(side: int) -> Function:
    """The usual recipe, which has first derivatives only, and runs the function again for them."""
    form = jax.ShapeDtypeStruct((side, side), jnp.float32)

    def own(arrays: Any) -> list[Any]:
        return [torch.from_numpy(np.array(x)) for x in arrays]

    def pull(cotangent: Any, *arrays: Any) -> Any:
        inputs = [x.requires_grad_() for x in own(arrays)]
        return [g.numpy() for g in torch.autograd.grad(layer(*inputs), inputs, own([cotangent]))]

    bridge: Any = jax.custom_vjp(
        lambda x, w: jax.pure_callback(lambda *xs: layer(*own(xs)).numpy(), form, x, w)
    )
    bridge.defvjp(
        lambda *xs: (bridge(*xs), xs), lambda xs, c: tuple(jax.pure_callback(pull, [form] * 2, c, *xs))
    )
    return bridge


def _loss(fn: Function) -> Function:
    return lambda x, w: (fn(x, w) ** 2).sum()


MODES: dict[str, Callable[[Function], Function]] = {
    "forward": lambda fn: fn,
    "gradient": lambda fn: jax.grad(_loss(fn), (0, 1)),
    "Hessian": lambda fn: jax.jacrev(jax.jacrev(_loss(fn))),
}


def _row(mode: str, side: int) -> list[str]:
    inputs = [
        jnp.asarray(np.random.default_rng(seed).random((side, side), np.float32) / side) for seed in (0, 1)
    ]
    bridges = {"ours": interop.wrap(layer, "torch", out=interop.spec(inputs[0]))}
    bridges |= {} if mode == "Hessian" else {"by hand": by_hand(side)}
    if find_spec("torch2jax"):
        from torch2jax import torch2jax_with_vjp

        bridges["torch2jax"] = torch2jax_with_vjp(layer, *[torch.ones(side, side)] * 2, depth=2)
    programs = {name: jax.jit(MODES[mode](bridge)) for name, bridge in bridges.items()}
    steps = {name: lambda run=run: jax.block_until_ready(run(*inputs)) for name, run in programs.items()}
    for step in steps.values():
        np.testing.assert_allclose(step(), steps["ours"](), rtol=1e-4, atol=1e-6)
    seconds = race(steps, rounds=15, round_seconds=0.05, pause=0.02)
    speeds = [
        f"{seconds[peer] / seconds['ours']:.2f}×" if peer in seconds else ""
        for peer in ("by hand", "torch2jax")
    ]
    return [mode, f"{side} × {side}", f"{seconds['ours'] * 1e6:,.0f}", *speeds]


def run(scale: float = 1.0) -> None:
    sides = 8, max(8, int(256 * scale**0.5))
    rows = [_row(mode, side) for side in sides for mode in MODES if mode != "Hessian" or side == sides[0]]
    show(
        "tanh(x @ w) in torch, under jax.jit",
        ["pass", "size", "wrap, µs", "speed against by hand", "against torch2jax"],
        rows,
    )
