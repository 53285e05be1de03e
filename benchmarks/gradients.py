"""A forward and backward step from torch through JAX, beside a hand-written autograd.Function."""

from collections.abc import Callable
from typing import Any

import interop
from benchmarks.measure import race, show

LARGE = 4_000_000  # elements


def by_hand(fn: Callable[..., Any]) -> Callable[..., Any]:
    """The usual recipe. It shares every tensor, whether or not that is safe, and checks nothing."""
    import jax
    import torch

    class Bridge(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: Any) -> Any:
            output, ctx.pull = jax.vjp(fn, *[jax.dlpack.from_dlpack(x.detach()) for x in inputs])
            return torch.from_dlpack(output)

        @staticmethod
        def backward(ctx: Any, cotangent: Any) -> Any:
            return tuple(map(torch.from_dlpack, ctx.pull(jax.dlpack.from_dlpack(cotangent.contiguous()))))

    return Bridge.apply


def _row(name: str, fn: Callable[..., Any], shapes: list[tuple[int, ...]]) -> list[str]:
    import torch

    inputs = [torch.rand(shape, requires_grad=True) for shape in shapes]
    bridges = {"ours": interop.wrap(fn, "jax"), "by hand": by_hand(fn)}
    steps = {
        key: lambda bridge=bridge: torch.autograd.grad(bridge(*inputs).sum(), inputs)
        for key, bridge in bridges.items()
    }
    torch.testing.assert_close(steps["ours"](), steps["by hand"]())
    seconds = race(steps, rounds=15, round_seconds=0.05)
    times = [f"{seconds[key] * 1e6:,.0f} µs" for key in bridges]
    return [
        name,
        f"{sum(x.numel() for x in inputs):,}",
        *times,
        f"{seconds['ours'] / seconds['by hand']:.2f}",
    ]


def run(scale: float = 1.0) -> None:
    import jax
    import jax.numpy as jnp

    large = max(1, int(LARGE * scale))
    side = max(1, int((large / 16) ** 0.5))
    wave = jax.jit(lambda x: jnp.sin(x) * x)
    cases = [
        ("sin(x) * x", lambda x: jnp.sin(x) * x, [(16,)]),
        ("sin(x) * x, jitted", wave, [(16,)]),
        ("sin(x) * x, jitted", wave, [(max(1, large // 100),)]),
        ("sin(x) * x, jitted", wave, [(large,)]),
        ("exp(x), whose result is saved and so copied", jnp.exp, [(large,)]),
        (
            "a dense layer, jitted",
            jax.jit(lambda x, w, b: jnp.tanh(x @ w + b)),
            [(side, side)] * 2 + [(side,)],
        ),
        ("a sum of 8 arguments, jitted", jax.jit(lambda *xs: sum(x * x for x in xs)), [(16,)] * 8),
    ]
    show(
        "A forward and backward step from torch through JAX",
        ["Function", "Elements", "`interop.wrap`", "By hand", "Ours / by hand"],
        [_row(*case) for case in cases],
    )
