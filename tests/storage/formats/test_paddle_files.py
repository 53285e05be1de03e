"""Paddle's bfloat16 where a file does not say so, its inference models, and its distributed checkpoints."""

import json
import pickle
import shutil
import warnings

import numpy as np
import pytest
from storage_cases import SAMPLES, assert_refused, assert_same_tree, entry, safetensors_bytes, warned

import interop

BITS = np.array([16320], np.uint16)  # 1.5
LINEAR = {"linear_0.b_0": np.ones(3, "f4"), "linear_0.w_0": np.arange(6, dtype="f4").reshape(2, 3)}


def first(path, **options):
    (leaf,) = interop.load(path, to="numpy", **options).values()
    return np.ravel(leaf).tolist()[0]


@pytest.mark.needs("ml_dtypes")
def test_bare_uint16_is_bfloat16_only_in_paddles_files(tmp_path):
    for name, expected in {"w.pdparams": 1.5, "w.pdopt": 1.5, "w.pkl": 16320}.items():
        for tree in ({"w": BITS}, {"w": [BITS]}):
            (tmp_path / name).write_bytes(pickle.dumps(tree))
            assert first(tmp_path / name) == expected
            assert (first(tmp_path / name, format="paddle"), first(tmp_path / name, format="pickle")) == (
                1.5,
                16320,
            )
    (tmp_path / "w.pdparams").write_bytes(pickle.dumps({"w": BITS}))
    (tmp_path / "model_state.pdparams.index.json").write_text('{"weight_map": {"w": "w.pdparams"}}')
    assert first(tmp_path / "model_state.pdparams.index.json") == 1.5


@pytest.mark.needs("paddle")
def test_an_array_beside_tensors_stays_as_paddle_leaves_it(tmp_path):
    import paddle

    paddle.save({"w": paddle.ones([1]), "ids": BITS}, path := str(tmp_path / "w.pdparams"))
    assert_same_tree(interop.load(path)["ids"], paddle.load(path)["ids"])


@pytest.mark.needs("ml_dtypes")
def test_paddlenlps_safetensors_take_their_dtype_from_the_config(tmp_path):
    def write(mark, config):
        header = {"__metadata__": {"format": mark}, "w": entry("U16", [1], 0, 2)}
        path.write_bytes(safetensors_bytes(header, BITS.tobytes()))
        (tmp_path / "config.json").write_text(config, "utf-8")

    path = tmp_path / "model.safetensors"
    for mark, dtype, expected in [
        ("np", "bfloat16", 1.5),
        ("np", "float32", 16320),
        ("pt", "bfloat16", 16320),
    ]:
        write(mark, "\ufeff" * (expected == 1.5) + json.dumps({"dtype": dtype}))
        assert first(path) == first(tmp_path) == expected
    write("np", "{")
    assert warned('pass format="paddle"', first, path) == 16320
    assert first(path, format="paddle") == 1.5


@pytest.mark.needs("google")
@pytest.mark.parametrize("sample", ["paddle_json", "paddle_pdmodel"])
def test_an_inference_model_is_named_from_its_program(sample, tmp_path):
    folder = shutil.copytree(SAMPLES / sample, tmp_path / "model")
    weights = folder / "inference.pdiparams"
    for path in (folder, weights, folder / "inference"):
        assert_same_tree(interop.load(path, to="numpy"), LINEAR)
    assert_refused(weights.read_bytes(), "names are in the program beside it.*Pass its path")
    (program,) = set(folder.iterdir()) - {weights}
    with pytest.raises(ValueError, match=r"Pass the (\.pdiparams file|weights' own file)"):
        interop.load(program)
    program.write_bytes(program.read_bytes().replace(b"linear_0.b_0", b"linear_0.x_0"))
    with pytest.raises(ValueError, match="not the parameters of the program"):
        interop.load(weights)
    program.unlink()
    with pytest.raises(ValueError, match=r"no names of their own.*inference\.pdmodel"):
        interop.load(weights)


@pytest.mark.needs("paddle")
def test_what_paddle_exports_today(tmp_path):
    import paddle

    layers = [paddle.nn.Linear(2, 2) for _ in range(11)]
    model = paddle.nn.Sequential(*layers, paddle.nn.BatchNorm1D(2))
    with warnings.catch_warnings(action="ignore"):
        paddle.jit.save(model, str(tmp_path / "m"), input_spec=[paddle.static.InputSpec([None, 2])])
    expected = {tensor.name: tensor.numpy() for tensor in model.state_dict().values()}
    assert_same_tree(interop.load(tmp_path, to="numpy"), dict(sorted(expected.items())))
    paddle.save(paddle.full([2], 1.5).astype("bfloat16"), str(tmp_path / "x"), use_binary_format=True)
    assert interop.load(tmp_path / "x", to="numpy").tolist() == [1.5, 1.5]


@pytest.mark.needs("paddle")
def test_a_distributed_checkpoint_is_refused_with_a_remedy_that_works(tmp_path):
    import paddle

    with warnings.catch_warnings(action="ignore"):
        paddle.distributed.save_state_dict({"w": paddle.ones([2])}, str(tmp_path))
        for path in (tmp_path, *tmp_path.iterdir()):
            with pytest.raises(
                ValueError, match=r"Paddle distributed checkpoint.*load_merged_state_dict[^']*$"
            ):
                interop.load(path)
        merged = paddle.distributed.load_merged_state_dict(str(tmp_path))
    assert interop.loads(interop.dumps(merged))["w"].tolist() == [1, 1]
