"""Trains a torch model through a JAX simulator, and checks the loss curve against an all-torch run.

The model chooses the launch velocity that lands a projectile, slowed by drag, on a target.
"""

import jax
import jax.numpy as jnp
import torch

import interop

STEPS, TIME_STEP, DRAG, GRAVITY = 20, 0.05, 0.1, (0.0, -9.8)


@interop.wrap("jax")
@jax.jit
def fly_in_jax(velocity):
    def step(state, _):
        position, velocity = state
        speed = jnp.linalg.norm(velocity, axis=-1, keepdims=True)
        velocity = velocity + TIME_STEP * (jnp.array(GRAVITY) - DRAG * speed * velocity)
        return (position + TIME_STEP * velocity, velocity), None

    (position, _), _ = jax.lax.scan(step, (jnp.zeros_like(velocity), velocity), length=STEPS)
    return position


def fly_in_torch(velocity):
    position = torch.zeros_like(velocity)
    for _ in range(STEPS):
        speed = velocity.norm(dim=-1, keepdim=True)
        velocity = velocity + TIME_STEP * (torch.tensor(GRAVITY) - DRAG * speed * velocity)
        position = position + TIME_STEP * velocity
    return position


def train(fly):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    targets, losses = torch.rand(64, 2) * 4 - 2, []
    for _ in range(100):
        loss = torch.nn.functional.mse_loss(fly(model(targets)), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    through_jax, all_torch = train(fly_in_jax), train(fly_in_torch)
    print("step  through JAX  all torch")
    for step in (0, 10, 30, 99):
        print(f"{step:4}  {through_jax[step]:11.6f}  {all_torch[step]:9.6f}")
    torch.testing.assert_close(through_jax, all_torch, rtol=1e-4, atol=1e-6)
    assert through_jax[-1] < through_jax[0] / 20
