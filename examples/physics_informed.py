"""Solves u'' = -u with u(0) = 0 and u'(0) = 1. The loss is in torch, and the network is in JAX.

The loss holds a second derivative, so its gradient is a third. An all-torch run checks the loss curve.
"""

import jax
import jax.numpy as jnp
import torch

import interop


def network(tanh):
    return lambda weights, t: tanh(t @ weights["in"] + weights["bias"]) @ weights["out"]


def slope(u, t):
    return torch.autograd.grad(u.sum(), t, create_graph=True)[0]


def train(predict):
    torch.manual_seed(0)
    shapes = {"in": (1, 16), "bias": (16,), "out": (16, 1)}
    weights = {name: (0.5 * torch.randn(shape)).requires_grad_() for name, shape in shapes.items()}
    optimizer, losses = torch.optim.Adam(weights.values(), lr=0.02), []
    t = torch.linspace(0, 2, 32)[:, None].requires_grad_()
    for _ in range(40):
        u = predict(weights, t)
        velocity = slope(u, t)
        loss = ((slope(velocity, t) + u) ** 2).mean() + u[0, 0] ** 2 + (velocity[0, 0] - 1) ** 2
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    through_jax = train(interop.wrap(jax.jit(network(jnp.tanh)), "jax"))
    all_torch = train(network(torch.tanh))
    print("step  through JAX  all torch")
    for step in (0, 10, 20, 39):
        print(f"{step:4}  {through_jax[step]:11.6f}  {all_torch[step]:9.6f}")
    torch.testing.assert_close(through_jax, all_torch, rtol=1e-3, atol=1e-5)
    assert through_jax[-1] < through_jax[0] / 10
