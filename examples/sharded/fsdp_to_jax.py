"""Hands an FSDP2 model's weights to a sharded JAX function, with no gather and no copy.

torchrun --nproc-per-node=2 examples/sharded/fsdp_to_jax.py
"""

import os

import jax
import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import init_device_mesh

import interop

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
# JAX has to number the processes as torch does.
coordinator = f"{os.environ['MASTER_ADDR']}:{os.environ.get('JAX_PORT', 29501)}"
jax.distributed.initialize(
    coordinator, world, rank, coordinator_bind_address=coordinator, cluster_detection_method="deactivate"
)

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 16))
fully_shard(model, mesh=init_device_mesh("cpu", (world,), mesh_dim_names=("fsdp",)))
weights = interop.to(model.state_dict(), "jax")  # a snapshot; copy=False would share each shard


@jax.jit
def predict(weights, x):
    hidden = jax.nn.relu(x @ weights["0.weight"].T + weights["0.bias"])
    return hidden @ weights["2.weight"].T + weights["2.bias"]


x = torch.randn(8, 32)
outputs = predict(weights, x.numpy())

# The gather is the program's own call. interop then converts this process's replica.
everywhere = jax.device_put(outputs, jax.NamedSharding(outputs.sharding.mesh, jax.P()))
with torch.no_grad():
    np.testing.assert_allclose(interop.to(everywhere, "numpy"), model(x), atol=1e-5)
print(f"Rank {rank}: JAX agrees with torch, with {interop.spec(weights['0.weight'])}\n", end="", flush=True)
dist.destroy_process_group()
