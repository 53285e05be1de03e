"""Carries one tensor through all five frameworks, then keeps a torch model's best weights in JAX."""

import numpy as np
import torch

import interop

x = start = interop.to([[1, 2, 3], [4, 5, 6]], "numpy", dtype="float32")
print("Memory is shared wherever that stays safe while the program goes on:")
for framework in ("torch", "paddle", "tensorflow", "jax", "numpy"):
    print(f"  {interop.explain(x, framework)}")
    x = interop.to(x, framework)
assert np.array_equal(x, start)

torch.manual_seed(0)
model, inputs = torch.nn.Linear(3, 1), interop.to(start, "torch", dtype="float64")
optimiser = torch.optim.SGD(model.parameters(), lr=0.005)
losses, best = [], None
for step in range(12):
    weights = interop.to(dict(model.named_parameters()), inputs, dtype="float64")  # which stay in the graph
    loss = (inputs @ weights["weight"].T + weights["bias"] - 1).square().mean()
    if loss.item() < min(losses, default=np.inf):
        best = interop.to(model.state_dict(), "jax")  # which never changes
    losses.append(loss.item())
    optimiser.zero_grad()
    loss.backward()
    optimiser.param_groups[0]["lr"] = 0.005 if step < 6 else 0.05  # too high, so the run then goes wrong
    optimiser.step()

best = interop.loads(interop.dumps(best))
kept = float(np.mean((x @ best["weight"].T + best["bias"] - 1) ** 2))
print(f"\nThe loss began at {losses[0]:.3f}, fell to {min(losses):.3f} and ended at {losses[-1]:.3f}.")
print(f"The best weights, kept in JAX and read back from bytes, still give {kept:.3f}.")
assert np.isclose(kept, min(losses), rtol=1e-4)
assert min(losses) < min(losses[0], losses[-1])
