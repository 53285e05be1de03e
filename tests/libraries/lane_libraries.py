"""The real libraries' objects. This file has a lane of its own, which installs them."""

import functools
import re

import dask.array
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pydantic
import pytest
import torch
import xarray
from flax import nnx

import interop
from interop import InteropError, to

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
X = np.float32([[1, 2], [3, 4]])


def test_array_api_compat():
    import array_api_compat.dask.array
    import array_api_compat.torch

    assert to(X, array_api_compat.torch).data_ptr() == X.ctypes.data
    x = X.copy()
    lazy = to(x, array_api_compat.dask.array)
    x[:] = 0
    assert lazy.compute().tolist() == X.tolist()


def test_a_flax_model_trains_under_torchs_optimiser():
    graph, state = nnx.split(nnx.Linear(2, 1, rngs=nnx.Rngs(0)))
    weights = to(state, "torch")
    leaves = [leaf.requires_grad_() for leaf in jax.tree.leaves(weights)]
    assert (type(weights), type(weights["kernel"]), len(leaves)) == (nnx.State, nnx.Param, 2)
    loss = interop.wrap(lambda state, x: (nnx.merge(graph, state)(x) ** 2).mean(), "jax")
    optimiser, before = torch.optim.SGD(leaves, 0.05), loss(weights, X).item()
    for _ in range(20):
        optimiser.zero_grad()
        loss(weights, X).backward()
        optimiser.step()
    assert loss(weights, X).item() < before / 10
    assert torch.is_tensor(interop.wrap(lambda x: nnx.Param(x * 2), "jax")(leaves[0]).get_value())


def test_optax_state_makes_a_round_trip_and_steps():
    optimiser, weights = optax.adam(0.1), {"w": jnp.ones(2)}
    state = to(to(optimiser.init(weights), "torch"), "jax")
    updates, _ = optimiser.update(weights, state)
    assert np.allclose(updates["w"], -0.1)


def test_keras_weights():
    import keras

    layer = keras.layers.Dense(3)
    layer.build((None, 2))
    kernel, bias = to(layer.weights, "torch")
    assert np.allclose(
        torch.nn.functional.linear(torch.from_numpy(X), kernel.T, bias), to(layer(X), "numpy"), atol=1e-6
    )


def test_a_transformers_output_and_its_cache():
    import transformers

    config = transformers.GPT2Config(
        n_layer=1, n_head=1, n_embd=4, vocab_size=8, bos_token_id=0, eos_token_id=0
    )
    output = transformers.GPT2LMHeadModel(config)(torch.ones(1, 2, dtype=torch.long))
    result = to(output, "jax")
    assert isinstance(result.past_key_values.layers[0].keys, jax.Array)
    assert torch.is_tensor(output.past_key_values.layers[0].keys)
    assert type(result) is type(output)
    assert np.array_equal(result.logits, output.logits.detach())
    assert isinstance(result["logits"], jax.Array)


def test_pyg_graphs():
    from torch_geometric.data import Batch, Data, HeteroData

    graph = Data(x=torch.ones(2, 1), edge_index=torch.tensor([[0], [1]]), name="ring")
    moved = to({"graph": graph}, "jax")["graph"]
    assert (type(moved), moved.name, isinstance(moved.edge_index, jax.Array)) == (Data, "ring", True)
    assert torch.is_tensor(graph.x)
    batch = to(to(Batch.from_data_list([graph, graph]), "numpy"), "torch", dtype="float64")
    assert (batch.num_graphs, batch[1].x.dtype, batch[1].edge_index.tolist()) == (
        2,
        torch.float64,
        [[0], [1]],
    )
    mixed = HeteroData(y=torch.ones(1))
    mixed["user"].x, mixed["user", "likes", "user"].edge_index = graph.x, graph.edge_index
    moved = to(mixed, "jax")
    assert all(isinstance(x, jax.Array) for x in (moved.y, moved["user"].x, moved["likes"].edge_index))
    assert torch.is_tensor(mixed["user"].x)
    for given in (graph, mixed):
        assert interop.loads(interop.dumps(given), like=given).num_edges == 1


def test_a_tensordict():
    from tensordict import TensorDict

    given = TensorDict({"a": torch.ones(2, 3), "inner": {"b": torch.ones(2)}}, batch_size=[2])
    halved = to(given, "torch", dtype="float16")
    assert (type(halved), halved.batch_size, halved["inner", "b"].dtype) == (TensorDict, (2,), torch.float16)
    assert given["a"].dtype == torch.float32
    assert isinstance(to(given, "jax")["inner"]["b"], jax.Array)
    for made, shape in ((interop.unstack(given)[0], (3,)), (interop.stack([given] * 3), (3, 2, 3))):
        assert made["a"].shape == shape
        assert made["a"].shape[: len(getattr(made, "batch_size", ()))] == getattr(made, "batch_size", ())


def test_a_pydantic_model():
    class Sample(pydantic.BaseModel, arbitrary_types_allowed=True, frozen=True, extra="allow"):
        x: np.ndarray
        name: str = "n"

    result = to(Sample(x=X, more=X), "torch")
    assert (type(result), result.model_fields_set) == (Sample, {"x", "more"})
    assert result.x is result.more
    assert torch.is_tensor(result.x)


def test_xarray():
    labelled = xarray.DataArray(X, dims=("row", "column"))
    assert to(labelled, "torch").data_ptr() == X.ctypes.data
    assert to({"lazy": labelled.chunk(1)}, "torch")["lazy"].tolist() == X.tolist()
    assert type(to(torch.ones(1), labelled)) is np.ndarray


def test_dask_arrays_are_computed_once_and_never_lose_a_mask():
    calls = []
    lazy = dask.array.from_array(X).map_blocks(lambda block: calls.append(1) or block, meta=X[:0])
    assert (interop.spec(lazy).shape, interop.explain(lazy, "torch").shares, calls) == ((2, 2), False, [])
    assert (to({"x": lazy}, "torch", dtype="float16")["x"].tolist(), calls) == (X.tolist(), [1])
    assert to(lazy[lazy > 2], "torch").tolist() == [3, 4]
    for masked in (dask.array.ma.masked_greater(lazy, 2), lazy.map_blocks(np.ma.masked_array, meta=X[:0])):
        with pytest.raises(InteropError, match="mask"):
            to({"x": masked}, "torch")


def again(tree, **options):
    return interop.loads(interop.dumps(tree), **options)


def test_a_pydantic_models_private_attributes_extras_and_cached_properties():
    class Sample(pydantic.BaseModel, arbitrary_types_allowed=True, extra="allow"):
        x: np.ndarray
        _mean: object = None
        _seen: int = 0

        @functools.cached_property
        def total(self):
            return float(self.x.sum())

    sample, fresh = Sample(x=X, more=3), Sample(x=X * 0)
    sample._mean, sample._seen = X + 1, 7
    assert (sample.total, fresh.total) == (10, 0)
    assert torch.is_tensor(to(sample, "torch")._mean)
    assert type(sample._mean) is np.ndarray
    assert [row.total for row in interop.unstack(sample)] == [3, 7]
    assert list(again(sample)) == ["x", "more", "_mean", "_seen"]
    resumed = again(sample, like=fresh)
    assert (resumed._mean.tolist(), resumed._seen, resumed.more, resumed.total) == (
        (X + 1).tolist(),
        7,
        3,
        10,
    )
    assert (fresh._seen, fresh.model_extra) == (0, {})


def test_the_libraries_containers_are_saved_and_resumed():
    from flax.core import FrozenDict
    from flax.training.train_state import TrainState
    from tensordict import TensorDict
    from transformers.modeling_outputs import CausalLMOutput

    def containers(x):
        frozen = FrozenDict({"w": jnp.asarray(x)})
        state = TrainState.create(apply_fn=len, params=frozen, tx=optax.MultiSteps(optax.sgd(0.1), 2))
        layer = nnx.Linear(2, 2, rngs=nnx.Rngs(0))
        layer.kernel[...] = x
        x = torch.tensor(x)
        return [state, layer, TensorDict({"inner": {"x": x}}, batch_size=[2]), CausalLMOutput(logits=x)]

    template = containers(X * 0)
    resumed = state, layer, table, output = again(containers(X), like=template)
    assert list(map(type, resumed)) == list(map(type, template))
    assert (state.tx, table.batch_size, output.loss) == (template[0].tx, (2,), None)
    for x in (state.params["w"], layer(np.eye(2)), table["inner", "x"], output.logits, output["logits"]):
        assert x.tolist() == X.tolist()


def test_labelled_data_is_refused_with_a_remedy_that_keeps_it():
    import pandas as pd
    import polars as pl

    def from_tight(stored):
        return pd.DataFrame.from_dict(stored, orient="tight")

    frame = pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5]}, index=pd.date_range("2020", periods=2, name="day"))
    labelled = xarray.DataArray(X, {"row": ["a", "b"]}, ("row", "column"), attrs={"unit": "m"})
    for x, is_kept in [
        (frame, lambda stored: (from_tight(stored) == frame).all(axis=None)),
        (frame["a"], lambda stored: (from_tight(stored)["a"] == frame["a"]).all()),
        (pd.array([1, None]), lambda stored: stored == [1, None]),
        (pl.DataFrame({"a": [1, None]}), lambda stored: stored == {"a": [1, None]}),
        (pl.Series("a", [1]), lambda stored: stored == {"a": [1]}),
        (labelled, lambda stored: xarray.DataArray.from_dict(stored).identical(labelled)),
    ]:
        with pytest.raises(InteropError, match="would lose its") as caught:
            interop.dumps({"x": x})
        remedy = re.search(r"Store (.*) to keep them", str(caught.value))[1]
        assert is_kept(again(eval(remedy, {"x": x})))
    with pytest.raises(InteropError, match="would not come back equal"):
        interop.dumps(pd.Timestamp(1))
