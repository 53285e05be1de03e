"""Run by lane_processes.py on every rank, with torch.distributed and jax.distributed started."""

import os
import re
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import (
    DeviceMesh,
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
    init_device_mesh,
)
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard

import interop
from interop import InteropError, explain, to

pytestmark = pytest.mark.filterwarnings("ignore")
RANK, WORLD, FOLDER = dist.get_rank(), dist.get_world_size(), Path(os.environ["SHARED_FOLDER"])
X = torch.arange(16.0 * 32).reshape(16, 32)
LINE = init_device_mesh("cpu", (WORLD,))
GRID = init_device_mesh("cpu", (2, WORLD // 2), mesh_dim_names=("dp", "tp"))
KINDS = Replicate(), Shard(0), Shard(1)
LAYOUTS = [(LINE, [kind]) for kind in KINDS] + [(GRID, [one, other]) for one in KINDS for other in KINDS]
each_layout = pytest.mark.parametrize(
    ("mesh", "placements"), LAYOUTS, ids=[str(kinds) for _, kinds in LAYOUTS]
)


def spread(mesh, placements, values=X):
    return distribute_tensor(values.clone(), mesh, placements)


def assert_holds(array, values=X):
    (shard,) = array.addressable_shards
    assert (array.shape, len(array.sharding.device_set)) == (values.shape, WORLD)
    np.testing.assert_array_equal(shard.data, values[shard.index])


@each_layout
def test_both_ways_with_no_copy(mesh, placements):
    x = spread(mesh, placements)
    array = to(x, "jax", copy=False)
    assert_holds(array)
    assert array.addressable_data(0).unsafe_buffer_pointer() == x.to_local().data_ptr()
    assert float(jax.jit(lambda array: array.sum())(array)) == X.sum()
    for back in (to(array, "torch", device=mesh, copy=False), to(array, x, copy=False)):
        assert (back.placements, back.to_local().data_ptr()) == (x.placements, x.to_local().data_ptr())
        assert torch.equal((back + x).full_tensor(), 2 * X)
    assert to(array, x).to_local().data_ptr() != x.to_local().data_ptr()  # torch could write to it


@each_layout
def test_a_snapshot_stays_and_a_gradient_flows(mesh, placements):
    x = spread(mesh, placements).clone().requires_grad_()
    snapshot, whole = to(x, "jax"), X.clone().requires_grad_()
    for result in (to(x, "torch", dtype="float64"), to(x, "torch", copy=True), to(whole, x)):
        assert result.placements == x.placements
        result.full_tensor().sum().backward()
    assert torch.equal(x.grad.full_tensor(), torch.full_like(X, 2))
    assert torch.equal(whole.grad, torch.ones_like(X))
    x.detach().zero_()
    assert_holds(snapshot)


@each_layout
def test_a_call_on_one_rank_waits_for_no_other(mesh, placements):
    x = spread(mesh, placements)
    if RANK == 1:
        for result in (to(to(x, "jax"), x), to(x, "torch", dtype="int32"), to(X.numpy(), x)):
            assert result.placements == x.placements
            assert torch.equal(result.to_local().float(), x.to_local())
    dist.barrier()


def test_an_array_that_jax_made():
    mesh = Mesh(np.array(jax.devices()).reshape(2, -1), ("dp", "tp"))
    for axes in (P("tp", "dp"), P(("tp", "dp")), P(None, ("dp", "tp"))):
        array = jax.jit(lambda: X.numpy() + 0, out_shardings=NamedSharding(mesh, axes))()
        assert torch.equal(to(array, "torch", device=GRID).full_tensor(), X)
        assert to(array, "jax", dtype="bfloat16").sharding == array.sharding


def test_a_replica_goes_anywhere():
    x = spread(GRID, [Replicate(), Replicate()])
    for replicated in (x, to(x, "jax")):
        assert np.array_equal(to(replicated, "numpy", copy=False), X)
        assert np.array_equal(interop.loads(interop.dumps(replicated), to="numpy"), X)
        assert torch.equal(to(replicated, spread(LINE, [Shard(1)])).full_tensor(), X)
    assert type(to(to(x, "jax"), "torch")) is torch.Tensor


def test_uneven_shards_stay_in_torch():
    for values in (X[: WORLD + 1], X[:1]):
        x = spread(LINE, [Shard(0)], values)
        for result in (to(x, "torch", dtype="float64"), to(values.numpy(), x)):
            assert torch.equal(result.full_tensor().float(), values)
        with pytest.raises(InteropError, match=r"uneven.*redistribute.*full_tensor"):
            to(x, "jax")


def test_whatever_would_need_a_collective_names_the_call():
    x = spread(LINE, [Shard(0)])
    array, backwards = to(x, "jax"), DeviceMesh("cpu", list(range(WORLD))[::-1])
    for call, message in [
        (lambda: to(DTensor.from_local(X, LINE, [Partial()]), "jax"), "partial sums.*redistribute"),
        (lambda: to(x, "numpy"), "other processes.*full_tensor"),
        (lambda: explain(x, "numpy"), "full_tensor"),
        (lambda: interop.dumps({"w": x}), r"x\['w'\].*full_tensor"),
        (lambda: interop.stack([x, x]), "full_tensor"),
        (lambda: to(array, "torch"), "device=.*process_allgather"),
        (lambda: to(array, "torch", device=backwards), "disagree.*jax.device_put"),
        (lambda: to(array, "torch", device=GRID), "disagree"),
        (lambda: to(array, spread(LINE, [Shard(1)])), "disagree"),
        (lambda: to(x, "jax", device=NamedSharding(array.sharding.mesh, P())), "disagree.*redistribute"),
        (
            lambda: to(DTensor.from_local(X, LINE, [Shard(0)], shape=X.shape, stride=X.stride()), "jax"),
            "local shard",
        ),
    ]:
        with pytest.raises(InteropError, match=message):
            call()


def test_a_mesh_without_this_rank():
    x = distribute_tensor(X, DeviceMesh("cpu", [WORLD - 1]), [Shard(0)], src_data_rank=None)
    array = to(x, "jax")
    assert [device.process_index for device in array.sharding.mesh.devices] == [WORLD - 1]
    assert len(array.addressable_shards) == (RANK == WORLD - 1)
    assert all(np.array_equal(shard.data, X[shard.index]) for shard in array.addressable_shards)
    assert torch.equal(to(array, x).to_local(), x.to_local())


def saved(values):
    path = FOLDER / f"{RANK}.safetensors"
    interop.save(path, values)
    return path


def test_a_mesh_in_another_order_is_refused_where_the_order_matters():
    mesh = DeviceMesh("cpu", list(range(WORLD))[::-1])
    x = distribute_tensor(X, mesh, [Shard(0)], src_data_rank=None)
    for call in (
        lambda: to(X.numpy(), x),
        lambda: to(X.clone().requires_grad_(), x),
        lambda: to(x, "jax"),
        lambda: interop.load(saved({"w": X}), like={"w": x}),
    ):
        with pytest.raises(InteropError, match="rising order"):
            call()
    assert torch.equal(to(x, "torch", dtype="float64").full_tensor(), x.full_tensor().double())
    assert torch.equal(to(X.numpy(), "torch", device=mesh).full_tensor(), X)


def test_a_template_with_a_placement_that_cannot_be_described():
    template = DTensor.from_local(X[: 16 // WORLD], LINE, [_StridedShard(0, split_factor=2)], run_check=False)
    for call in (
        lambda: to(X.numpy(), template),
        lambda: interop.load(saved({"w": X}), like={"w": template}),
    ):
        with pytest.raises(InteropError, match="irregular"):
            call()


@pytest.mark.parametrize("rows", [2, 6, 10])
def test_like_of_fsdp2_with_tensor_parallelism_and_uneven_rows(rows):
    model = torch.nn.Linear(32, rows)
    parallelize_module(model, GRID["tp"], ColwiseParallel())
    fully_shard(model, mesh=GRID["dp"])
    whole = {"weight": X[:rows], "bias": X[0, :rows]}
    model.load_state_dict(interop.load(saved(whole), like=model.state_dict()))
    assert torch.equal(model.weight.full_tensor(), whole["weight"])
    found = model(X)
    width = rows // GRID["tp"].size()
    expected = torch.nn.functional.linear(X, **whole).split(width, 1)[GRID["tp"].get_local_rank()]
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("tensor_parallel", [False, True])
def test_an_fsdp2_state_dict(tensor_parallel):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.BatchNorm1d(64))
    whole = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    if tensor_parallel:
        parallelize_module(model[0], GRID["tp"], ColwiseParallel())
    fully_shard(model[0] if tensor_parallel else model, mesh=GRID["dp"] if tensor_parallel else LINE)
    state = model.state_dict()
    arrays = to(state, "jax")
    assert_holds(arrays["0.weight"], whole["0.weight"])
    assert arrays["1.running_var"].is_fully_addressable
    back = {name: to(array * 2, state[name]) for name, array in arrays.items()}
    model.load_state_dict(back)
    assert torch.equal(model[0].weight.full_tensor(), 2 * whole["0.weight"])


def test_wrap_takes_and_gives_dtensors():
    x = spread(LINE, [Shard(0)]).requires_grad_()
    result = interop.wrap(lambda x: x**2, "jax")(x)
    result.sum().backward()
    assert result.placements == x.placements
    assert torch.equal(result.full_tensor(), X**2)
    assert torch.equal(x.grad.full_tensor(), 2 * X)


def bytes_read():
    return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])


@pytest.mark.parametrize("dimension", [0, 1])
@pytest.mark.parametrize("format", ["safetensors", "torch", "distributed"])
def test_like_reads_only_this_ranks_slices(format, dimension):
    values, path = torch.arange(2.0**21).reshape(512, -1), FOLDER / f"{format}-{dimension}"
    template = spread(LINE, [Shard(dimension)], values * 0)
    if format == "distributed":
        dcp.save({"w": spread(LINE, [Shard(0)], values)}, checkpoint_id=path)
    elif RANK == 0:
        (interop.save if format == "safetensors" else lambda path, tree: torch.save(tree, path))(
            path, {"w": values}
        )
    dist.barrier()
    interop.load(path, like={"w": template})  # so that no import is counted
    before = bytes_read()
    loaded = interop.load(path, like={"w": template})["w"]
    assert bytes_read() - before < 1.1 * values.nbytes / WORLD
    assert loaded.placements == template.placements
    assert torch.equal(loaded.full_tensor(), values)
    assert_holds(interop.load(path, like={"w": to(template, "jax")})["w"], values)
