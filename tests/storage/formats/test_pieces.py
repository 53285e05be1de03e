"""Checkpoints that span several members or files load whole, and a lone piece is named as that."""

import json
import pickle
import warnings
import zipfile

import numpy as np
import pytest
from storage_cases import (
    SAMPLES,
    assert_refused,
    assert_same_tree,
    members_of,
    needs_links,
    torch_bytes,
    warned,
    written_by,
    zip_bytes,
)

import interop

W = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.needs("torch")
def test_torchscript_constants_are_loaded(tmp_path):
    import torch

    layer, captured = torch.nn.Linear(3, 2).eval(), torch.tensor(W)
    with warnings.catch_warnings(action="ignore"):
        frozen = torch.jit.freeze(torch.jit.script(layer))
        frozen.save(tmp_path / "frozen")
        frozen._save_for_lite_interpreter(str(tmp_path / "mobile"))
        torch.jit.trace(lambda x: x + captured, captured * 0).save(str(tmp_path / "traced"))
    for name in ("frozen", "mobile"):
        weight, bias = interop.load(tmp_path / name)["CONSTANTS"].values()
        assert {str(weight.tolist()), str(bias.tolist())} == {str(p.tolist()) for p in layer.parameters()}
    assert torch.equal(interop.load(tmp_path / "traced")["CONSTANTS"]["c0"], captured)


@pytest.mark.needs("torch")
def test_data_that_no_tensor_uses_is_announced():
    import torch

    members = members_of(torch_bytes(torch.ones(1)))
    warned("archive/data/9", interop.loads, zip_bytes(members | {"archive/data/9": bytes(4)}))
    warned("follow", interop.loads, torch_bytes(torch.ones(1), _use_new_zipfile_serialization=False) * 2)
    assert_refused(torch_bytes(torch.ones(1)) * 2, "one piece of a distributed checkpoint")


def test_archives_in_a_row_are_recognised_whether_or_not_zipfile_reads_them(monkeypatch):
    one, real = (SAMPLES / "torch_zip.pt").read_bytes(), zipfile.ZipFile
    assert_refused(one * 3, "one piece of a distributed checkpoint")

    def strict(file):
        if file.seek(0, 2) > len(one):
            raise zipfile.BadZipFile
        return real(file)

    monkeypatch.setattr(zipfile, "ZipFile", strict)
    assert_refused(one * 3, "one piece of a distributed checkpoint")
    assert_refused(one + one[:-1], "corrupt")


@pytest.mark.needs("torch")
def test_an_exported_program_is_refused_by_name():
    import torch

    with warnings.catch_warnings(action="ignore"):
        program = torch.export.export(torch.nn.Linear(2, 2), (torch.ones(2),))
        data = written_by(lambda file: torch.export.save(program, file))
    assert_refused(data, r"torch\.export program")


@pytest.fixture
def distributed(tmp_path):
    import torch
    import torch.distributed.checkpoint as dcp

    tree = {
        "model": {"a.weight": W, "empty": W[:0], "count": np.array(3)},
        "groups": [{"lr": 0.1}, {"w": W + 1}],
    }
    with warnings.catch_warnings(action="ignore"):
        dcp.save(interop.to(tree, torch), checkpoint_id=tmp_path / "run", no_dist=True)
    return tmp_path / "run", tree


@pytest.mark.needs("torch")
def test_a_distributed_checkpoint(distributed):
    folder, tree = distributed
    for path in (folder, folder / ".metadata"):
        assert_same_tree(interop.load(path, to="numpy"), tree)
    assert_same_tree(interop.load(folder, to="numpy", keys="groups.1.w"), {"groups": {1: {"w": W + 1}}})
    with pytest.raises(interop.InteropError, match=r"one piece of a torch distributed.*folder, '.*run'"):
        interop.load(folder / "__0_0.distcp")
    assert_refused((folder / ".metadata").read_bytes(), "Pass its folder")


@pytest.mark.needs("torch")
def test_a_distributed_checkpoints_index_is_not_trusted(distributed):
    folder, _ = distributed
    original = (folder / ".metadata").read_bytes()

    def load_changed(change):
        index = pickle.loads(original)
        change(index)
        (folder / ".metadata").write_bytes(pickle.dumps(index))
        return interop.load(folder)

    def point_outside(index):
        next(iter(index.storage_data.values())).relative_path = "../outside"

    def add_a_hook(index):
        index.storage_meta = type("Hook", (), {"__reduce__": lambda _: (open, (str(folder / "ran"), "w"))})()

    with pytest.raises(interop.InteropError, match="leads outside"):
        load_changed(point_outside)
    with pytest.raises(interop.InteropError, match="do not fill"):
        load_changed(lambda index: index.state_dict_metadata["model.a.weight"].chunks.clear())
    assert load_changed(add_a_hook)["model"]["count"] == 3
    assert not (folder / "ran").exists()


def write_model(folder, shards):
    folder.mkdir(parents=True, exist_ok=True)
    names = [f"model-{number:05}-of-{len(shards):05}.safetensors" for number in range(1, len(shards) + 1)]
    for name, shard in zip(names, shards, strict=True):
        interop.save(folder / name, shard)
    places = {key: name for name, shard in zip(names, shards, strict=True) for key in shard}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return [folder / name for name in names]


def test_a_model_folder_and_one_of_its_shards(tmp_path):
    first, second = write_model(tmp_path, [{"a": W}, {"b": W + 1}])
    assert_same_tree(interop.load(tmp_path), {"a": W, "b": W + 1})
    assert_same_tree(warned("one shard of a larger checkpoint", interop.load, first), {"a": W})
    interop.save(second, {"b": W, "c": W})
    warned(r"\['c'\], which the index leaves out", interop.load, tmp_path)
    second.unlink()
    assert_same_tree(interop.load(tmp_path, keys=["a"]), {"a": W})


def test_a_sole_shard_is_the_whole(tmp_path):
    assert_same_tree(interop.load(*write_model(tmp_path, [{"a": W}])), {"a": W})


def test_weights_in_subfolders_are_named(tmp_path):
    write_model(tmp_path / "2_Dense", [{"a": W}])
    with pytest.raises(IsADirectoryError, match=r"several models.*2_Dense"):
        interop.load(tmp_path)
    interop.save(tmp_path / "model.safetensors", {"b": W})
    assert_same_tree(warned("more weights in .*2_Dense", interop.load, tmp_path), {"b": W})


@needs_links
def test_a_folders_links_lead_only_to_the_caches_blobs(tmp_path):
    snapshot = tmp_path / "snapshots" / "0123"
    for folder in (snapshot, tmp_path / "blobs", tmp_path / "private"):
        folder.mkdir(parents=True)
        interop.save(folder / "data", {"a": W})
    (snapshot / "model.safetensors").symlink_to("../../blobs/data")
    assert_same_tree(interop.load(snapshot), {"a": W})
    (snapshot / "model.safetensors").unlink()
    (snapshot / "model.safetensors").symlink_to("../../private/data")
    with pytest.raises(interop.InteropError, match="leads outside"):
        interop.load(snapshot)
