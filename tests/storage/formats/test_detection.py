"""A file's content says what it is. Its name adds advice, and never overrules the content."""

import json
import pickle
import warnings

import numpy as np
import pytest
from fuzz_storage import seed_files
from storage_cases import assert_refused, assert_same_tree, entry, safetensors_bytes, warned, written_by

import interop

W = np.arange(4, dtype=np.uint8)
OTHER_FORMATS = ["a.pt", "a.index", "a.index.json"]
PIECES = ["__0_0.distcp", "a.data-00000-of-00001", "_METADATA", "manifest.ocdbt"]
SHARDS = ["run-1-of-3.safetensors", "a_00001.weights.h5"]


def load_as(name, data, folder):
    (folder / name).write_bytes(data)
    return interop.load(folder / name, to="numpy")


def test_every_format_loads_under_a_misleading_name(tmp_path):
    with warnings.catch_warnings(action="ignore", category=interop.UnconvertedWarning):
        for kind, data in seed_files().items():
            expected = interop.dumps(interop.loads(data, to="numpy"))
            for name in OTHER_FORMATS + PIECES + SHARDS:
                assert interop.dumps(load_as(name, data, tmp_path)) == expected, (kind, name)


@pytest.mark.parametrize("name", PIECES + SHARDS)
def test_our_own_file_is_whole_and_another_tools_may_be_a_piece(name, tmp_path):
    assert_same_tree(load_as(name, interop.dumps({"w": W}), tmp_path), {"w": W})
    loaded = warned("one (piece|shard) of .*folder", load_as, name, written_by(np.savez, w=W), tmp_path)
    assert_same_tree(loaded, {"w": W})


@pytest.mark.parametrize("name", PIECES)
@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"<!DOCTYPE html>", "It is an HTML page"),
        (b'{"a": 1}', "It is a JSON document"),
        (pickle.dumps(W, 4)[:-9], "The data is corrupt"),
        (bytes(64), "It cannot be read by itself"),
    ],
    ids=["html", "json", "damaged", "raw"],
)
def test_a_pieces_name_only_adds_to_the_error(name, data, problem, tmp_path):
    with pytest.raises(interop.InteropError, match=rf"{problem}.*one piece of .*pass the folder") as caught:
        load_as(name, data, tmp_path)
    assert str(caught.value).count("one piece of") == 1


@pytest.mark.parametrize(
    "start", [b"\x78\x01", b"\x80\x02", b"\x0a\x7b\x0a", b"\x12\x01\x0a", b"\x81\xa1\x20"]
)
def test_a_headers_length_is_not_taken_for_another_formats_start(start):
    header = json.dumps({"w": entry("U8", [4], 0, 4)}).encode().ljust(int.from_bytes(start, "little"))
    data = safetensors_bytes(header, W.tobytes())
    assert data.startswith(start)
    assert_same_tree(interop.loads(data), {"w": W})
    assert_refused(data[:200], "bytes are needed at offset 8")


@pytest.mark.needs("google")
def test_a_tensors_bytes_are_not_taken_for_a_mark_past_the_start():
    plain = interop.dumps(np.zeros(300, np.uint8), format="protobuf")
    values = np.frombuffer(bytes(257 - plain.index(bytes(300))) + b"ustar", np.uint8)
    values = np.pad(values, (0, 300 - len(values)))
    data = interop.dumps(values, format="protobuf")
    assert data[257:262] == b"ustar"
    assert_same_tree(interop.loads(data), values)


@pytest.mark.needs("scipy")
@pytest.mark.parametrize("version", ["4", "5"])
def test_matlabs_files_are_refused_by_name(version):
    import scipy.io

    assert_refused(written_by(scipy.io.savemat, {"w": W}, format=version), "MATLAB file.*loadmat")


def test_a_suffix_names_what_the_content_does_not(tmp_path):
    with pytest.raises(ValueError, match="It is a TensorRT engine"):
        load_as("model.engine", bytes(range(1, 99)), tmp_path)
