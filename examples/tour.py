"""Carries one tensor through all five frameworks, and shows which hops share its memory."""

import numpy as np

import interop

start = interop.to([[1, 2, 3], [4, 5, 6]], "numpy", dtype="float32")
x = start
for framework in ("torch", "paddle", "tensorflow", "jax", "numpy"):
    plan = interop.explain(x, framework)
    x = interop.to(x, framework)
    print(plan)

print(f"\n{x}\nStill the same memory: {np.shares_memory(x, start)}")
assert np.array_equal(x, start)

print("\nWhere sharing would be unsafe, there is one copy:")
print(interop.explain(start[::-1], "torch"))
print(interop.explain(interop.to(start, "jax"), "torch"))
