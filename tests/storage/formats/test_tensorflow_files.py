"""TensorFlow's checkpoints and SavedModels, as TensorFlow writes them."""

import shutil

import numpy as np
import pytest
from storage_cases import assert_refused, assert_same_tree, warned

import interop
from interop.testing import assert_close

pytestmark = pytest.mark.needs("tensorflow")
W = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def module():
    import tensorflow as tf

    module = tf.Module()
    module.layers = [{"a/b.c": tf.Variable(W)}, tf.Variable(tf.constant([1, 2], tf.bfloat16))]
    module.label = tf.Variable("run")
    return module


def expected_of(module):
    return {"label": b"run", "layers": {"0": {"a/b.c": W}, "1": module.layers[1].numpy()}}


def test_a_checkpoint_by_prefix_index_or_folder(module, tmp_path):
    import tensorflow as tf

    manager = tf.train.CheckpointManager(tf.train.Checkpoint(net=module), tmp_path, None)
    manager.save()
    prefix = manager.save()
    expected = {"net": expected_of(module), "save_counter": np.array(2)}
    for path in (prefix, f"{prefix}.index", tmp_path):
        assert_same_tree(interop.load(path, to="numpy"), expected)
    assert isinstance(interop.load(prefix)["save_counter"], tf.Tensor)
    with pytest.raises(interop.InteropError, match="one piece of a TensorFlow checkpoint"):
        interop.load(f"{prefix}.data-00000-of-00001")


def test_a_checkpoint_by_names_with_slots_and_a_moved_folder(tmp_path):
    import tensorflow as tf

    (tmp_path / "old").mkdir()
    tf.compat.v1.train.Saver({"dense/kernel": tf.Variable(W)}).save(None, str(tmp_path / "old" / "model"))
    shutil.move(tmp_path / "old", tmp_path / "new")
    assert_same_tree(interop.load(tmp_path / "new", to="numpy"), {"dense/kernel": W})

    weight, optimiser = tf.Variable(W), tf.compat.v1.train.MomentumOptimizer(0.1, 0.9)
    optimiser.apply_gradients([(tf.ones_like(weight), weight)])
    prefix = tf.train.Checkpoint(w=weight, sgd=optimiser).write(str(tmp_path / "slots"))
    expected = {".OPTIMIZER_SLOT": {"sgd": {"momentum": {"w": np.ones_like(W)}}}, "w": weight.numpy()}
    assert_same_tree(dict(sorted(interop.load(prefix, to="numpy").items())), expected)


def test_damaged_data_is_refused(module, tmp_path):
    import tensorflow as tf

    prefix = tf.train.Checkpoint(net=module).write(str(tmp_path / "x"))
    data = tmp_path / "x.data-00000-of-00001"
    data.write_bytes(data.read_bytes().replace(W.tobytes(), bytes(24)))
    with pytest.raises(interop.InteropError, match=r"corrupt.*Checksum"):
        interop.load(prefix)


def test_the_state_file_cannot_lead_elsewhere(module, tmp_path):
    import tensorflow as tf

    for name in ("private/secret", "run/x"):
        tf.train.Checkpoint(net=module).write(str(tmp_path / name))
    (tmp_path / "run" / "checkpoint").write_text('model_checkpoint_path: "../private/secret"')
    with pytest.raises(interop.InteropError, match=r"lacks its 'secret\.index'"):
        interop.load(tmp_path / "run")


def test_a_saved_model_and_its_constants(module, tmp_path):
    import tensorflow as tf

    tf.saved_model.save(module, tmp_path / "plain")
    assert_same_tree(interop.load(tmp_path / "plain", to="numpy"), expected_of(module))
    module.call = tf.function(lambda x: x + W, input_signature=[tf.TensorSpec(W.shape)], autograph=False)
    tf.saved_model.save(module, tmp_path / "constant")
    warned("constants in the SavedModel's graph", interop.load, tmp_path / "constant")
    with pytest.raises(interop.InteropError, match="SavedModel's folder"):
        interop.load(tmp_path / "plain" / "saved_model.pb")


@pytest.mark.parametrize("relative", [True, False])
def test_the_state_file_may_name_a_subfolder(relative, tmp_path):
    import tensorflow as tf

    for value, name in enumerate(("ckpt", "best/ckpt")):
        tf.train.Checkpoint(w=tf.Variable(value)).write(str(tmp_path / name))
    path = "best/ckpt" if relative else "/before/it/moved/best/ckpt"
    (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "{path}"')
    assert warned("'ckpt.data-", interop.load, tmp_path)["w"] == 1
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "../other/ckpt"')
    with pytest.raises(interop.InteropError, match="leads outside"):
        interop.load(tmp_path)


def test_a_variable_has_all_its_names_and_stays_one(tmp_path):
    import tensorflow as tf

    weight, block = tf.Variable(W), tf.train.Checkpoint(bias=tf.Variable(W[0]))
    root = tf.train.Checkpoint(embed=weight, head=weight, first=block, more=[weight, block])
    block.owner = root
    loaded = interop.load(root.write(str(tmp_path / "x")), to="numpy")
    more = {"0": W, "1": {"bias": W[0]}}
    assert_close(loaded, {"embed": W, "first": {"bias": W[0]}, "head": W, "more": more}, rtol=0, atol=0)
    assert loaded["embed"] is loaded["head"] is loaded["more"]["0"]


def test_a_saved_model_as_text(module, tmp_path):
    import tensorflow as tf
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    tf.saved_model.save(module, tmp_path)
    graph = tmp_path / "saved_model.pb"
    graph.with_suffix(".pbtxt").write_text(str(SavedModel.FromString(graph.read_bytes())))
    graph.unlink()
    assert_same_tree(interop.load(tmp_path, to="numpy"), expected_of(module))


def test_graphs_and_single_files_are_refused_with_remedies_that_work(tmp_path):
    import tensorflow as tf

    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        session.run(tf.compat.v1.get_variable("w", initializer=W).initializer)
        for version in (2, 1):
            tf.compat.v1.train.Saver(write_version=version).save(session, str(tmp_path / f"v{version}"))
    assert_refused(graph.as_graph_def().SerializeToString(), "TensorFlow graph.*make_ndarray")
    assert_refused((tmp_path / "v2.meta").read_bytes(), r"graph \(\.meta\).*without \.meta")
    assert_same_tree(interop.load(tmp_path / "v2", to="numpy"), {"w": W})
    for path in (tmp_path, tmp_path / "v1"):
        with pytest.raises(ValueError, match=r"single-file form.*load_checkpoint"):
            interop.load(path)
    assert_same_tree(tf.train.load_checkpoint(str(tmp_path / "v1")).get_tensor("w"), W)
