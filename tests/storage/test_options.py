"""`metadata` and `read_metadata`, and the arguments `dtype` and `format` of a load."""

import io
import pickle

import numpy as np
import pytest
from storage_cases import (
    SAMPLES,
    assert_refused,
    assert_same_tree,
    entry,
    header_of,
    safetensors_bytes,
    written_by,
)

import interop
from interop._storage.records import patterns

W = np.linspace(0, 1, 6).reshape(2, 3)
STRINGS = {"licence": "MIT", "": "", 'naïve\0\n"': "模型 PK\5\6 🙂"}


def metadata_of(data):
    return interop.read_metadata(io.BytesIO(data))


@pytest.mark.parametrize(
    "format",
    [
        "safetensors",
        "torch",
        "npz",
        "paddle",
        "libtorch",
        "ot",
        pytest.param("protobuf", marks=pytest.mark.needs("google")),
    ],
)
def test_every_written_format_carries_metadata(format):
    tree = W if format == "protobuf" else {"w": W}
    data = interop.dumps(tree, format=format, metadata=STRINGS, compress="zlib")
    assert metadata_of(data) == STRINGS
    assert_same_tree(interop.loads(data, to="numpy"), tree)
    assert metadata_of(interop.dumps(tree, format=format)) == {}


def test_the_key_format_is_given_back_only_if_it_was_the_users():
    data = interop.dumps({"w": W}, metadata={"format": "pt"})
    assert header_of(data)["__metadata__"]["format"] == metadata_of(data)["format"] == "pt"
    assert_same_tree(interop.loads(data), {"w": W})
    assert interop.read_metadata(SAMPLES / "version1.safetensors") == {}
    foreign = safetensors_bytes(
        {"__metadata__": {"format": "np", "a": "b"}, "w": entry("U8", [1], 0, 1)}, b"x"
    )
    assert metadata_of(foreign) == {"format": "np", "a": "b"}


@pytest.mark.parametrize(
    "metadata", [{"a": 1}, {1: "a"}, {"a": "\ud83d"}, "text", {"interop": ""}], ids=ascii
)
def test_metadata_that_is_not_text_is_refused(metadata, tmp_path):
    with pytest.raises(interop.InteropError, match="metadata"):
        interop.save(tmp_path / "x", W, metadata=metadata)
    assert not list(tmp_path.iterdir())


def test_metadata_past_the_room_in_an_npz_is_refused():
    with pytest.raises(ValueError, match="comment cannot hold"):
        interop.dumps({}, format="npz", metadata={"a": np.random.default_rng(0).bytes(1 << 16).hex()})


@pytest.mark.among(lambda kit: kit.capabilities.dense)
def test_dtype_casts_as_to_does(kit):
    tree = {"w": W, "tied": W, "ids": np.arange(3, dtype="i4"), "rate": 0.1}
    loaded = interop.loads(interop.dumps(tree), to=kit.name, dtype="float32")
    assert_same_tree(
        interop.to(loaded, "numpy"), interop.to(interop.to(tree, kit.name, dtype="float32"), "numpy")
    )
    assert loaded["w"] is loaded["tied"]


def test_dtype_casts_a_lone_tensor_of_any_kind_and_checks_it():
    assert_same_tree(interop.loads(interop.dumps(W * 5), dtype=np.int8), (W * 5).astype(np.int8))
    assert_refused(interop.dumps(W * np.nan), "NaN|nan", dtype="int8")
    assert_refused(interop.dumps(W), "not one of the dtypes", dtype="float33")


@pytest.mark.needs("scipy")
def test_repeated_entries_are_summed_before_the_cast():
    import scipy.sparse

    matrix = scipy.sparse.coo_array(([1e10, 1.0, -1e10], ([0, 0, 0], [1, 1, 1])), shape=(1, 2))
    loaded = interop.loads(
        interop.dumps({"m": matrix, "rows": interop.Ragged(W, np.array([0, 2]))}), dtype="float32"
    )
    assert_same_tree(loaded["m"].toarray(), np.array([[0, 1]], np.float32))
    assert_same_tree(loaded["rows"].values, W.astype(np.float32))


def test_format_names_any_format_and_refuses_the_others(tmp_path):
    files = {"npy": written_by(np.save, W), "pickle": pickle.dumps(W), "safetensors": interop.dumps(W)}
    for format, data in files.items():
        (tmp_path / "model.safetensors").write_bytes(data)
        for path in (tmp_path, tmp_path / "model.safetensors"):
            assert_same_tree(interop.load(path, format=format), W)
            with pytest.raises(ValueError, match=f"format='hdf5' was given, but the data is {format}"):
                interop.load(path, format="hdf5")
    with pytest.raises(ValueError, match="the data is orbax"):
        interop.load(SAMPLES / "orbax", format="torch")
    assert_refused(files["npy"], "is not one of", format="gguf")


def test_a_name_is_tried_only_against_the_patterns_that_start_and_end_as_it_does(monkeypatch):
    tree = {f"layer{number}.{name}": number for number in range(300) for name in ("w", "b")}
    keys = [*(f"layer{number}.?" for number in range(100)), *(f"*r{number}.w" for number in range(100, 200))]
    tried, match = [], patterns.fnmatch.fnmatchcase
    monkeypatch.setattr(patterns.fnmatch, "fnmatchcase", lambda *pair: tried.append(pair) or match(*pair))
    assert len(interop.loads(interop.dumps(tree), keys=keys)) == len(tried) == 300
