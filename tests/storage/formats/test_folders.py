"""Which file of a folder is the model, and that no other file of weights goes unmentioned."""

import inspect
import json
import shutil
import warnings

import numpy as np
import pytest
from storage_cases import SAMPLES, assert_refused, assert_same_tree, needs_links, warned

import interop

W = np.arange(6, dtype=np.float32).reshape(2, 3)


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        interop.save(folder / name, {"from": name}, format="safetensors")


@pytest.mark.parametrize(
    ("model", "other"),
    [
        ("model.fp16.safetensors", "adapter_model.safetensors"),
        ("pytorch_model.fp16.bin", "training_args.bin"),
        ("consolidated.safetensors", "adapter_model.bin"),
        ("model.safetensors", "model.fp16.safetensors"),
        ("model.safetensors", "pytorch_model.bin"),
        ("model.safetensors", "mtp.safetensors"),
        ("model.safetensors", "deep/down/model.GGUF"),
        ("model.weights.h5", "task.weights.h5"),
        ("adapter_model.safetensors", "optimizer.pt"),
    ],
)
def test_the_model_is_read_and_the_other_weights_are_named(model, other, tmp_path):
    fill(tmp_path, model, "README.md", ".cache/copy.safetensors", "._model.safetensors")
    assert interop.load(tmp_path) == {"from": model}
    fill(tmp_path, other)
    assert warned(f"more weights in '{other}', which", interop.load, tmp_path) == {"from": model}


def test_the_config_or_a_variants_index_names_the_model(tmp_path):
    fill(tmp_path, "model.fp16-00001-of-00001.safetensors")
    index = {"weight_map": {"from": "model.fp16-00001-of-00001.safetensors"}}
    (tmp_path / "model.safetensors.index.fp16.json").write_text(json.dumps(index))
    assert interop.load(tmp_path) == index["weight_map"]
    fill(tmp_path, "model.bf16.safetensors", "adapter_model.bin")
    with pytest.raises(IsADirectoryError, match=r"several models.*bf16.*fp16"):
        interop.load(tmp_path)
    fill(tmp_path, "model.safetensors", "ema.safetensors")
    (tmp_path / "config.json").write_text('{"transformers_weights": "ema.safetensors"}')
    assert warned("model.safetensors", interop.load, tmp_path) == {"from": "ema.safetensors"}
    (tmp_path / "config.json").write_text('{"transformers_weights": "../ema.safetensors"}')
    with pytest.raises(interop.InteropError, match="leads outside"):
        interop.load(tmp_path)


@needs_links
def test_the_caches_shared_blobs_are_trusted_by_their_mark(tmp_path):
    fill(tmp_path, "blobs/ab/abcd")
    snapshot, blobs = tmp_path / "models--a--b/snapshots/0123/unet", tmp_path / "models--a--b/blobs"
    snapshot.mkdir(parents=True), blobs.mkdir()
    (blobs / "ef").symlink_to("../../blobs/ab/abcd")
    (snapshot / "model.safetensors").symlink_to("../../../blobs/ef")
    with pytest.raises(interop.InteropError, match="leads outside"):
        interop.load(snapshot)
    (tmp_path / "blobs/.huggingface-shared-blobs").write_text("1")
    assert interop.load(snapshot) == {"from": "blobs/ab/abcd"}


@needs_links
def test_a_loop_of_folders_ends(tmp_path):
    fill(tmp_path, "model.safetensors")
    (tmp_path / "again").symlink_to(".")
    assert interop.load(tmp_path) == {"from": "model.safetensors"}


def require_option(writer, name):
    if name not in inspect.signature(writer).parameters:
        pytest.skip(f"this torch has no {name}, so it cannot write such a folder")


@pytest.mark.needs("torch")
def test_a_distributed_checkpoint_without_collectives_and_with_more_files(tmp_path):
    import torch.distributed.checkpoint as dcp

    require_option(dcp.save, "use_collectives")
    with warnings.catch_warnings(action="ignore"):
        dcp.save({"w": interop.to(W, "torch")}, checkpoint_id=tmp_path, no_dist=True, use_collectives=False)
    for path in (tmp_path, tmp_path / "__0.metadata"):
        assert_same_tree(interop.load(path, to="numpy"), {"w": W})
    fill(tmp_path, "common.pt")
    assert_same_tree(warned("'common.pt', which", interop.load, tmp_path, to="numpy"), {"w": W})
    (tmp_path / "__0.metadata").rename(tmp_path / "__1.metadata")
    with pytest.raises(interop.InteropError, match="others are missing"):
        interop.load(tmp_path)


@pytest.mark.needs("torch", "safetensors")
@pytest.mark.parametrize("by_rank", [False, True])
def test_a_ranks_safetensors_do_not_pass_for_the_whole(by_rank, tmp_path):
    import torch.distributed.checkpoint as dcp

    require_option(dcp.HuggingFaceStorageWriter, "save_distributed")
    with warnings.catch_warnings(action="ignore"):
        writer = dcp.HuggingFaceStorageWriter(str(tmp_path), save_distributed=by_rank)
        dcp.save({"w": interop.to(W, "torch")}, storage_writer=writer, no_dist=True)
    (file,) = tmp_path.glob("*.safetensors")
    assert_refused(file.read_bytes(), "may be one rank's piece.*name it model.safetensors")
    for path in (tmp_path, file):
        if by_rank:
            with pytest.raises(ValueError, match="It is one rank's piece"):
                interop.load(path)
        else:
            assert_same_tree(interop.load(path, to="numpy"), {"w": W})
            assert interop.read_metadata(path) == {"format": "pt"}


def add_step(folder, sample="orbax_aggregated", commit=1):
    shutil.copytree(SAMPLES / sample, folder / "default")
    (folder / "_CHECKPOINT_METADATA").write_text(json.dumps({"commit_timestamp_nsecs": commit}))


def is_aggregated_sample(folder):
    return "empty" in interop.load(folder, to="numpy")


@pytest.mark.needs("tensorstore", "msgpack", "ml_dtypes")
class TestSeries:
    @pytest.mark.parametrize("prefix", ["", "my-run_", "ckpt3_", "v1.2_", "step"])
    def test_the_latest_finished_step_is_read(self, prefix, tmp_path):
        add_step(tmp_path / f"{prefix}9", "orbax")
        add_step(tmp_path / f"{prefix}10")
        add_step(tmp_path / f"{prefix}11", "orbax", commit=None)
        add_step(tmp_path / f"{prefix}12.orbax-checkpoint-tmp-1", "orbax")
        (tmp_path / "events.out.tfevents.99").write_text("log")
        assert is_aggregated_sample(tmp_path)
        assert not is_aggregated_sample(tmp_path / f"{prefix}11")

    def test_a_folder_of_unfinished_steps_is_refused(self, tmp_path):
        add_step(tmp_path / "1", commit=None)
        with pytest.raises(ValueError, match="not finished writing any"):
            interop.load(tmp_path)

    def test_two_series_are_listed(self, tmp_path):
        add_step(tmp_path / "best_3"), add_step(tmp_path / "checkpoint_2")
        with pytest.raises(IsADirectoryError, match=r"several series.*best_3.*checkpoint_2"):
            interop.load(tmp_path)

    def test_flaxs_files_are_steps_too(self, tmp_path):
        add_step(tmp_path / "checkpoint_3")
        shutil.copy(SAMPLES / "flax.msgpack", tmp_path / "checkpoint_2")
        assert is_aggregated_sample(tmp_path)
        shutil.copy(SAMPLES / "flax.msgpack", tmp_path / "checkpoint_9")
        assert interop.load(tmp_path, to="numpy")["phase"] == 1j
