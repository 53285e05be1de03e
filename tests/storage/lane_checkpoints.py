"""Checkpoints as the training libraries write them: pytest tests/storage/lane_checkpoints.py

Needs Lightning, Keras, Flax, optax, Orbax, Equinox and Transformers.
"""

import argparse
import os
import pickle
import subprocess
import sys

import flax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch
from flax.training.train_state import TrainState
from storage_cases import warned

import interop
from interop._cli import main
from interop.testing import assert_close

# The libraries warn freely. What interop has to say still fails a test.
pytestmark = pytest.mark.filterwarnings("ignore", "error::interop.UnconvertedWarning")
X = np.arange(12, dtype=np.float32).reshape(4, 3) / 10
DENSE, RULE = flax.linen.Dense(2), optax.chain(optax.clip(1.0), optax.adam(optax.linear_schedule(0.1, 0, 9)))


def assert_equal(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


def assert_same_state(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    assert_equal(jax.tree.leaves(actual), jax.tree.leaves(expected))


def contents(arrays):
    return sorted((array.dtype.name, array.shape, array.tobytes()) for array in map(np.asarray, arrays))


class Settings:
    width = 2


def test_lightning(tmp_path):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self, args, settings, folder):
            super().__init__()
            self.save_hyperparameters()
            self.encoder = torch.nn.Linear(3, 2)

        def training_step(self, batch):
            return self.encoder(batch).sum()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    model = Model(argparse.Namespace(lr=0.1), Settings(), tmp_path)
    trainer = lightning.Trainer(
        max_epochs=1, default_root_dir=tmp_path, logger=False, enable_progress_bar=False
    )
    trainer.fit(model, torch.utils.data.DataLoader(X, 2))
    path = trainer.checkpoint_callback.best_model_path
    loaded = warned("Settings", interop.load, path)
    assert_equal(loaded["state_dict"], dict(model.state_dict()))
    assert (loaded["hyper_parameters"]["args"], loaded["hyper_parameters"]["folder"]) == (
        {"lr": 0.1},
        tmp_path,
    )
    model.configure_optimizers().load_state_dict(loaded["optimizer_states"][0])
    plain = [
        "convert",
        path,
        str(tmp_path / "w.pt"),
        "--keys",
        "state_dict.*",
        "--strip-prefix",
        "state_dict.",
    ]
    assert main(plain) == 0
    assert_equal(torch.load(tmp_path / "w.pt", weights_only=True), model.state_dict())
    assert_equal(
        interop.load(path, keys=["state_dict.encoder.*"], to="jax"), {"state_dict": loaded["state_dict"]}
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_keras(tmp_path, dtype):
    import keras

    layers = [keras.layers.Dense(64, dtype=dtype), keras.layers.BatchNormalization(), keras.layers.Dense(64)]
    model = keras.Sequential([keras.Input((3,)), *layers])
    model.save(tmp_path / "m.keras")
    model.save(str(tmp_path / "folder"), zipped=False)
    model.save_weights(tmp_path / "m.weights.h5")
    model.save_weights(tmp_path / "shards.weights.json", max_shard_size=16.2 * 2**-20)
    names = ["m.keras", "folder", "m.weights.h5", "shards.weights.json", "old.h5"]
    model.save(tmp_path / "old.h5")
    for name in names:
        assert contents(jax.tree.leaves(interop.load(tmp_path / name))) == contents(model.get_weights()), name
    kernel = interop.load(tmp_path / "m.keras", to="torch")["layers"]["dense"]["vars"]["0"]
    assert_equal(kernel, model.get_weights()[0])
    warned("one shard", interop.load, tmp_path / "shards_00001.weights.h5")


def in_order(tree):
    return [leaf for child in tree.values() for leaf in in_order(child)] if isinstance(tree, dict) else [tree]


@pytest.mark.parametrize("name", ["m.keras", "m.weights.h5", "old.h5"])
def test_keras_weights_come_in_the_models_order(tmp_path, name):
    import keras

    layers = [keras.layers.BatchNormalization() if i % 5 == 2 else keras.layers.Dense(2) for i in range(15)]
    model = keras.Sequential([keras.Input((3,)), *layers])
    (model.save_weights if "weights" in name else model.save)(tmp_path / name)
    assert_equal(in_order(interop.load(tmp_path / name)), model.get_weights())


def test_a_keras_model_keeps_the_variables_that_its_optimiser_names_first(tmp_path):
    import keras
    import tensorflow as tf

    model, adam = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]), keras.optimizers.Adam()
    adam.build(model.trainable_variables)
    prefix = tf.train.Checkpoint(model=model, optimizer=adam).write(str(tmp_path / "x"))
    found = contents(jax.tree.leaves(interop.load(prefix, to="numpy")["model"]))
    assert set(found) == set(contents(model.get_weights()))


def test_a_keras_model_exported_to_a_saved_model(tmp_path):
    import keras

    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    model.export(tmp_path, verbose=False)
    found = contents(jax.tree.leaves(interop.load(tmp_path, to="numpy")))
    assert set(found) == set(contents(model.get_weights()))


def new_train_state(seed):
    return TrainState.create(apply_fn=DENSE.apply, params=DENSE.init(jax.random.key(seed), X), tx=RULE)


@jax.jit
def train(state):
    return state.apply_gradients(
        grads=jax.grad(lambda params: (state.apply_fn(params, X) ** 2).sum())(state.params)
    )


def save_with_orbax(path, state, **options):
    import orbax.checkpoint as ocp

    ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options)).save(path, state)


def save_with_a_manager(path, state):
    import orbax.checkpoint as ocp

    with ocp.CheckpointManager(path) as manager:
        manager.save(2, args=ocp.args.StandardSave(new_train_state(5)))
        manager.save(10, args=ocp.args.StandardSave(state))


def save_with_metrics(path, state):
    import orbax.checkpoint as ocp

    options = ocp.CheckpointManagerOptions(best_fn=lambda metrics: metrics["loss"], step_prefix="my-run")
    with ocp.CheckpointManager(path, options=options) as manager:
        manager.save(1, args=ocp.args.StandardSave(state), metrics={"loss": 1.0})


def save_with_orbax_v1(path, state):
    from orbax.checkpoint import v1

    v1.save(path, state)


def save_with_flax(path, state):
    path.write_bytes(flax.serialization.to_bytes(state))


SAVERS = {
    "interop": interop.save,
    "flax": save_with_flax,
    "orbax": save_with_orbax,
    "zarr": lambda path, state: save_with_orbax(path, state, use_ocdbt=False),
    "zarr3": lambda path, state: save_with_orbax(path, state, use_zarr3=True),
    "manager": save_with_a_manager,
    "metrics": save_with_metrics,
    "v1": save_with_orbax_v1,
}


@pytest.mark.parametrize("saver", SAVERS)
def test_a_flax_train_state_resumes(tmp_path, saver):
    state = train(new_train_state(0))
    SAVERS[saver](tmp_path / "x", state)
    resumed = interop.load(tmp_path / "x", like=new_train_state(1))
    assert_same_state(train(resumed), train(state))


def test_pickled_optax_state_resumes():
    state = train(new_train_state(0)).opt_state
    assert_same_state(interop.loads(pickle.dumps(state), like=new_train_state(1).opt_state), state)


def test_orbax_items_dtypes_and_sharded_arrays(tmp_path):
    import orbax.checkpoint as ocp

    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
    tree = {
        "a.b": jax.device_put(X, rows),
        "half": jnp.asarray(X, jnp.bfloat16),
        "zeros": jnp.zeros(3),
        "on": True,
    }
    with ocp.CheckpointManager(tmp_path) as manager:
        manager.save(
            1, args=ocp.args.Composite(state=ocp.args.StandardSave(tree), notes=ocp.args.JsonSave({"a": 1}))
        )
    assert_equal(interop.load(tmp_path / "1"), {"notes": {"a": 1}, "state": tree})
    assert interop.load(tmp_path / "1" / "state", like=tree)["a.b"].sharding == rows
    assert_equal(interop.load(tmp_path, keys=["state.half"]), {"state": {"half": tree["half"]}})


def test_orbax_keys_lone_arrays_and_odd_names(tmp_path):
    import orbax.checkpoint as ocp

    key, names, numpy_state = jax.random.key(3), {"a/b": "text", "c~0": {"d/e": X}}, np.random.get_state()
    items = {"key": ocp.args.JaxRandomKeySave(key), "names": ocp.args.PyTreeSave(names)}
    items |= {"array": ocp.args.ArraySave(X), "numpy": ocp.args.NumpyRandomKeySave(numpy_state)}
    with ocp.CheckpointManager(tmp_path) as manager:
        manager.save(1, args=ocp.args.Composite(**items))
    expected = {"array": X, "key": jax.random.key_data(key), "names": names, "numpy": numpy_state}
    assert_equal(interop.load(tmp_path), expected)
    assert interop.load(tmp_path, keys="key", like={"key": jax.random.key(0)})["key"] == key


def test_equinoxs_own_file(tmp_path):
    import equinox as eqx

    model = eqx.nn.MLP(3, 2, 4, 1, dtype=jnp.bfloat16, key=jax.random.key(0))
    eqx.tree_serialise_leaves(tmp_path / "m.eqx", model)
    assert_equal(interop.load(tmp_path / "m.eqx"), jax.tree.leaves(eqx.filter(model, eqx.is_array)))


def test_flax_splits_large_arrays(monkeypatch):
    monkeypatch.setattr(flax.serialization, "MAX_CHUNK_SIZE", 20)
    tree = {"w": jnp.asarray(X, jnp.bfloat16)}
    assert_equal(interop.loads(flax.serialization.to_bytes(tree)), tree)


@pytest.mark.parametrize("saver", ["interop", "orbax"])
def test_an_nnx_model_with_random_state_resumes(tmp_path, saver):
    from flax import nnx

    def new_model(seed):
        rngs = nnx.Rngs(seed)
        return nnx.Sequential(nnx.Linear(3, 8, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))

    model, other = new_model(0), new_model(1)
    SAVERS[saver](tmp_path / "x", nnx.state(model))
    nnx.update(other, interop.load(tmp_path / "x", like=nnx.state(other)))
    assert_equal(other(X), model(X))


def test_an_equinox_model_and_its_optimiser_resume():
    import equinox as eqx

    def new_state(seed):
        model = eqx.nn.MLP(3, 2, 4, 1, key=jax.random.key(seed))
        return model, RULE.init(eqx.filter(model, eqx.is_array))

    def step(model, moments):
        updates, moments = RULE.update(eqx.filter_grad(lambda m: m(X[1]).sum())(model), moments)
        return eqx.apply_updates(model, updates), moments

    state = step(*new_state(0))
    for stored in (state, eqx.filter(state, eqx.is_array)):
        resumed = interop.loads(interop.dumps(stored), like=new_state(1))
        assert eqx.tree_equal(step(*resumed), step(*state))


@pytest.mark.parametrize("shard_size", ["1GB", "2KB"])
def test_a_transformers_folder(tmp_path, shard_size):
    import transformers

    sizes = {"vocab_size": 16, "hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 8}
    model = transformers.BertModel(
        transformers.BertConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
    )
    model.save_pretrained(tmp_path, max_shard_size=shard_size)
    loaded = interop.load(tmp_path)
    assert_equal(loaded, dict(model.state_dict()))
    assert all(isinstance(tensor, torch.Tensor) for tensor in loaded.values())


RANK = """
import sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
folder, rank = sys.argv[1], int(sys.argv[2])
dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
mesh, whole = init_device_mesh("cpu", (2,)), torch.arange(15.0).reshape(3, 5).bfloat16()
state = {f"axis {axis}": distribute_tensor(whole, mesh, [Shard(axis)]) for axis in (0, 1)}
dcp.save({"model": state, "step": 3}, checkpoint_id=f"{folder}/plain")
form = dcp.filesystem.SerializationFormat.SAFETENSORS
writer = dcp.FileSystemWriter(f"{folder}/safe", serialization_format=form)
dcp.save({"model": state, "step": 3}, storage_writer=writer)
dcp.save({"model": state, "step": 3}, checkpoint_id=f"{folder}/alone", use_collectives=False)
dcp.save({"model": state, "seed": rank}, checkpoint_id=f"{folder}/unequal", use_collectives=False)
dcp.save(state, storage_writer=dcp.HuggingFaceStorageWriter(f"{folder}/pieces", save_distributed=True))
dist.destroy_process_group()
"""


def test_a_distributed_checkpoint_from_two_processes(tmp_path):
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, tmp_path, rank], env=env) for rank in "01"]
    try:
        assert [rank.wait(120) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    whole = torch.arange(15.0).reshape(3, 5).bfloat16()
    for name in ("plain", "safe", "alone"):
        assert_equal(interop.load(tmp_path / name), {"model": {"axis 0": whole, "axis 1": whole}, "step": 3})
    assert warned(r"different values of \['seed'\]", interop.load, tmp_path / "unequal")["seed"] == 0
    pieces = list((tmp_path / "pieces").glob("*.safetensors"))
    assert len(pieces) == 2
    for path in (tmp_path / "pieces", *pieces):
        with pytest.raises(ValueError, match="It is one rank's piece"):
            interop.load(path)
