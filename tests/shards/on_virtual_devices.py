"""JAX on four virtual devices. test_shards.py runs this in a process of its own."""

import io
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import interop
from interop import InteropError, explain, spec, to
from interop._storage.io import boxes
from interop.testing.samples import aligned

X = aligned(np.arange(8 * 32, dtype=np.float32).reshape(8, 32))
GRID = np.array(jax.devices()).reshape(2, 2)
MESH = Mesh(GRID, ("a", "b"))
SPECS = [P(), P("a"), P("a", None), P(None, "b"), P("b", "a"), P(("a", "b")), P(("b", "a"))]
each_spec = pytest.mark.parametrize("axes", SPECS, ids=str)
each_mesh = pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)


def put(axes, values=X, mesh=MESH):
    return jax.device_put(values, NamedSharding(mesh, axes))


def assert_like(result, example, values=X):
    assert result.sharding == example.sharding
    for shard in result.addressable_shards:
        np.testing.assert_array_equal(shard.data, values[shard.index])


@each_spec
def test_casts_copies_and_targets_keep_the_sharding(axes):
    x = put(axes)
    for result in (
        to(x, "jax", dtype="bfloat16"),
        to(x, "jax", copy=True),
        to(X, x),
        to(X.tolist(), x, dtype="float32"),
        to(np.asfortranarray(X), "jax", device=x.sharding),
        to({"x": X}, spec(x))["x"],
        next(interop.batches(X, 8, to=x)),
    ):
        assert_like(result, x)
        assert np.array_equal(result + x, 2 * X)
    assert to(X, pickle.loads(pickle.dumps(spec(x)))).sharding.is_equivalent_to(x.sharding, 2)


@each_spec
@pytest.mark.parametrize("other", SPECS, ids=str)
def test_within_a_process_any_sharding_becomes_any_other(axes, other):
    example = put(other, mesh=Mesh(GRID.T[::-1], ("a", "b")))
    assert_like(to(put(axes), example), example)


def test_shards_follow_the_sharing_rules():
    rows, columns = (NamedSharding(MESH, axes) for axes in (P("a"), P(None, "a")))
    shared = to(X, "jax", device=rows, copy=False)
    addresses = {shard.data.unsafe_buffer_pointer() for shard in shared.addressable_shards}
    assert addresses == {X.ctypes.data, X[4:].ctypes.data}
    assert "can still be written" in explain(X, "jax", device=rows).reason
    assert "contiguous" in explain(X, "jax", device=columns).reason
    with pytest.raises(BufferError, match="copy=False"):
        to(X, "jax", device=columns, copy=False)
    with pytest.raises(OverflowError):
        explain(np.full((4, 1), 2**40), "jax", device=rows)


def test_a_tracer_is_moved_and_sharded_with_its_gradient():
    rows, third = NamedSharding(MESH, P("a")), jax.devices()[2]
    for device in (rows, third):
        for transform in (lambda f: f, jax.jit):
            move = transform(lambda x, device=device: to(x, "jax", device=device, dtype="float16"))
            result, pull = jax.vjp(move, jax.numpy.asarray(X))
            assert np.array_equal(result, X)
            assert result.dtype == np.float16
            assert np.array_equal(pull(result)[0], X)
    assert jax.vjp(lambda x: to(x, "jax", device=third), X)[0].devices() == {third}
    assert jax.vjp(lambda x: to(x, "jax", device=rows), X)[0].sharding == rows


def test_a_source_can_be_deleted_or_donated_afterwards():
    for end in (lambda x: x.delete(), jax.jit(lambda x: x + 1, donate_argnums=0)):
        x = put(P("a")) + 0
        result = to(x, "jax", device=NamedSharding(MESH, P(("a", "b"))))
        end(x)
        assert np.array_equal(result, X)


def test_spec_and_explain_show_the_sharding():
    x = put(P(None, ("b", "a")))
    assert str(spec(x)) == "jax float32[8, 32] on cpu, mesh (a=2, b=2), dimension 1 split by b and a"
    assert explain(x, "jax", dtype="int16").result.sharding == spec(x).sharding
    assert explain(x, "numpy").result.sharding is None
    assert "replicated" in str(spec(put(P())))


def test_a_tensor_of_another_shape_can_meet_the_example():
    x = put(P("a", "b"))
    for values in (np.float32(2), X[0], X[:1], X[:, :1]):
        assert np.array_equal(to(values, x) + x, values + X)
    assert to(X[:4], x).sharding.is_equivalent_to(x.sharding, 2)
    assert np.array_equal(jax.jit(lambda y: to(y, x) + to(X, x))(X), 2 * X)


def test_what_does_not_fit_is_refused():
    rows = NamedSharding(MESH, P(("a", "b")))
    with pytest.raises(InteropError, match=r"uneven shards.*6 elements for 4 parts.*Pad"):
        to(X[:6], "jax", device=rows)
    with pytest.raises(InteropError, match="too few dimensions"):
        to(1.0, "jax", device=rows)
    with pytest.raises(InteropError, match="numpy has no sharded tensors"):
        to(X, "numpy", device=rows)
    with pytest.raises(InteropError, match="sparse tensor cannot be sharded"):
        to(X, "jax", device=rows, layout="coo")


def test_sparse_tensors_can_be_made_from_shards_and_into_them():
    x = put(P("a"))
    matrix = to(x, x, layout="coo")
    assert_like(to(matrix, x, layout="dense"), x)


def test_partial_sums_are_refused():
    mesh = Mesh(GRID, ("a", "b"), axis_types=(AxisType.Explicit,) * 2)
    with jax.set_mesh(mesh):
        left, right = put(P(None, "a"), mesh=mesh), put(P("a"), X.T, mesh)
        partial = jnp.dot(left, right, out_sharding=P(unreduced={"a"}))
    with pytest.raises(InteropError, match=r"partial sums.*reshard"):
        to(partial, "numpy")


@pytest.fixture
def scaled():
    return interop.wrap(lambda x, w: (x * w) ** 2, "torch", out=lambda x, w: x)


@pytest.mark.needs("torch")
@each_mesh
@pytest.mark.parametrize("compile", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_wrap_keeps_the_sharding(scaled, kind, compile):
    mesh = Mesh(GRID, ("a", "b"), axis_types=(kind,) * 2)
    x, w = put(P("a", "b"), mesh=mesh), put(P(None, "b"), np.full_like(X, 2), mesh)
    with jax.set_mesh(mesh):
        result = compile(scaled)(x, w)
        gradients = compile(jax.grad(lambda x, w: scaled(x, w).sum(), (0, 1)))(x, w)
    assert result.sharding.is_equivalent_to(x.sharding, 2)
    assert gradients[0].sharding.is_equivalent_to(x.sharding, 2)
    np.testing.assert_array_equal([result + x, *gradients], [4 * X**2 + X, 8 * X, 4 * X**2])


@pytest.mark.needs("torch")
@each_mesh
@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize("compile", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_wrap_differentiates_under_shard_map(scaled, kind, check, compile):
    mesh = Mesh(GRID, ("a", "b"), axis_types=(kind,) * 2)
    mapped = jax.shard_map(scaled, mesh=mesh, in_specs=(P("a"), P()), out_specs=P("a"), check_vma=check)
    x, w = put(P("a"), mesh=mesh), put(P(), np.full(32, 2, np.float32), mesh)
    with jax.set_mesh(mesh):
        dx, dw = compile(jax.grad(lambda x, w: mapped(x, w).sum(), (0, 1)))(x, w)
    np.testing.assert_allclose(dx, 8 * X)
    np.testing.assert_allclose(dw, (4 * X**2).sum(0))


def saved_by_torch(tree, order="C"):
    import torch

    file = io.BytesIO()
    torch.save({name: torch.from_numpy(x.copy(order)) for name, x in tree.items()}, file)
    return file.getvalue()


@each_spec
@pytest.mark.parametrize(
    "save",
    [
        interop.dumps,
        pickle.dumps,
        pytest.param(saved_by_torch, marks=pytest.mark.needs("torch")),
        pytest.param(lambda tree: saved_by_torch(tree, "F"), marks=pytest.mark.needs("torch")),
    ],
)
def test_like_reads_each_shard(axes, save, monkeypatch):
    monkeypatch.setattr(boxes, "CHUNK_BYTES", 1 << 13)
    for shape in ((8, 32), (8, 1024), (4, 4, 1024), (1024, 8)):
        values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        template = jax.ShapeDtypeStruct(shape, values.dtype, sharding=NamedSharding(MESH, axes))
        assert_like(interop.loads(save({"w": values}), like={"w": template})["w"], template, values)


def loaded_like(template):
    return interop.loads(interop.dumps({"w": X}), like={"w": template})["w"]


@pytest.mark.parametrize("axes", [P(), P("b", "a")], ids=str)
def test_a_template_from_eval_shape_takes_the_mesh_that_is_set(axes):
    mesh = Mesh(GRID, ("a", "b"), axis_types=(AxisType.Explicit,) * 2)
    with jax.set_mesh(mesh):
        template = jax.eval_shape(lambda: jax.sharding.reshard(jnp.zeros(X.shape), axes))
        assert_like(loaded_like(template), put(template.sharding.spec, mesh=mesh))
    if any(axes):
        with pytest.raises(InteropError, match="set_mesh"):
            loaded_like(template)
        with pytest.raises(InteropError, match="concrete Mesh"):
            to(X, "jax", device=template.sharding)


def test_pinned_memory_is_kept_or_refused():
    alone = jax.device_put(X, jax.devices()[1]).sharding.with_memory_kind("pinned_host")
    for sharding in (alone, NamedSharding(MESH, P("a"), memory_kind="pinned_host")):
        example = jax.device_put(X, sharding)
        assert_like(loaded_like(example), example)
    assert_like(to(X, example), example)
    with pytest.raises(InteropError, match="pinned_host"):
        to(X, "jax", device=alone)


def test_an_unconstrained_dimension_is_refused():
    sharding = NamedSharding(MESH, P(P.UNCONSTRAINED))
    with pytest.raises(InteropError, match="to the compiler"):
        to(X, "jax", device=sharding)
    with pytest.raises(InteropError, match="to the compiler"):
        loaded_like(jax.ShapeDtypeStruct(X.shape, X.dtype, sharding=sharding))
