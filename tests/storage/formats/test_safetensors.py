"""The container against the safetensors package, shards, and headers that lie."""

import json
import os
import struct

import numpy as np
import pytest
from storage_cases import (
    assert_refused,
    assert_same_tree,
    entry,
    header_of,
    needs_links,
    needs_posix,
    plain_values,
    safetensors_bytes,
    warned,
)

import interop
from interop.testing.samples import DTYPES, assert_same, random_bits

NUMPY_DTYPES = ["bool", "uint8", "int16", "uint32", "int64", "float16", "float32", "float64"]


@pytest.mark.needs("safetensors")
def test_the_package_and_we_read_each_others_flat_dicts():
    import safetensors.numpy

    tree = {f"layer.{dtype}/é": random_bits(dtype, (3, 5)) for dtype in NUMPY_DTYPES}
    tree |= {"scalar": np.array(2.5), "empty": np.zeros((0, 2)), "whole": np.ones(16, np.float32)}
    for loaded in (safetensors.numpy.load(interop.dumps(tree)), interop.loads(safetensors.numpy.save(tree))):
        assert_same_tree(sorted(loaded.items()), sorted(tree.items()))


@pytest.mark.needs("safetensors")
def test_the_package_accepts_any_tree_that_we_write():
    import safetensors

    is_recent = np.lib.NumpyVersion(safetensors.__version__) >= "0.8.0"
    dtypes = [dtype for dtype in DTYPES if is_recent or not dtype.endswith(("complex64", "fnuz", "fnu"))]
    arrays = {dtype: random_bits(dtype, (3,)) for dtype in dtypes}
    stored = dict(safetensors.deserialize(interop.dumps({"all": arrays, "plain": plain_values()})))
    assert {name: bytes(part["data"]) for name, part in stored.items()} == {
        f"all.{dtype}": array.tobytes() for dtype, array in arrays.items()
    }


@pytest.mark.needs("safetensors", "torch", "ml_dtypes")
def test_narrow_floats_agree_with_the_package(tmp_path):
    import safetensors.torch
    import torch

    names = ["bfloat16", "float8_e4m3fn", "float8_e5m2"]
    tree = {name: torch.tensor([0.5, -3.0, 96.0]).to(getattr(torch, name)) for name in names}
    ours = safetensors.torch.load(interop.dumps(tree))
    theirs = interop.loads(safetensors.torch.save(tree, {"format": "pt"}))
    for name in names:
        assert ours[name].dtype == theirs[name].dtype == tree[name].dtype
        assert ours[name].tolist() == theirs[name].tolist() == [0.5, -3.0, 96.0]
    assert header_of(interop.dumps(tree))["__metadata__"]["format"] == "pt"
    assert interop.backend_of(interop.loads(safetensors.torch.save(tree))["bfloat16"]) == "numpy"


def test_every_array_is_aligned_to_its_items_and_whole_ones_to_64_bytes():
    tree = {f"{dtype}{count}": random_bits(dtype, (count,)) for count in (3, 64) for dtype in DTYPES}
    data = interop.dumps(tree)
    start, header = 8 + struct.unpack("<Q", data[:8])[0], header_of(data)
    for name, array in tree.items():
        assert (start + header[name]["data_offsets"][0]) % (64 if array.size == 64 else array.itemsize) == 0


@pytest.mark.among(lambda kit: kit.capabilities.dense)
def test_misaligned_foreign_tensors_map_into_any_framework(kit, tmp_path):
    values = np.arange(16, dtype=np.float32)
    header = json.dumps({"w": entry("F32", [16], 0, 64)}).encode().ljust(101)
    (tmp_path / "x").write_bytes(safetensors_bytes(header, values.tobytes()))
    assert_same(kit.operate(interop.load(tmp_path / "x", to=kit.name, mmap=True)["w"]), values)


def test_no_header_length_is_taken_for_another_format():
    for length in (0x0178, 0x9C78, 0x0480, 0x0A000A, 0x0A12, ord("{"), 0x1208, 0x120308):
        assert interop.loads(safetensors_bytes(b"{}".ljust(length))) == {}


def described(description, **arrays):
    return safetensors_bytes(
        {"__metadata__": {"interop": json.dumps(description)}, **arrays}, bytes(len(arrays))
    )


def version_1(tree, *tensors):
    return {"version": 1, "tree": tree, "tensors": tensors}


BYTE, DENSE = entry("U8", [1], 0, 1), {"backend": None, "data": "a"}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (struct.pack("<Q", 2**63) + b'{"a":1}', "past the limit"),
        (safetensors_bytes(b'{"a":'), "not valid JSON"),
        (safetensors_bytes(b'{"a":1,"a":2}'), "duplicate"),
        (safetensors_bytes(b'{"a":' + b"[" * 100_000), "100 deep"),
        (safetensors_bytes({"__metadata__": {"a": 1}}), "metadata"),
        (safetensors_bytes({"a": {"dtype": "U8"}}), "lacks"),
        (safetensors_bytes({"a": entry("F3", [2], 0, 1)}, b"1"), "dtype 'F3'"),
        (safetensors_bytes({"a": entry("F4", [3], 0, 1)}, b"1"), "does not fill"),
        (safetensors_bytes({"a": entry("U8", [-1], 0, 1)}, b"1"), "non-negative"),
        (safetensors_bytes({"a": entry("U8", [True], 0, 1)}, b"1"), "non-negative"),
        (safetensors_bytes({"a": entry("U8", [1] * 65, 0, 1)}, b"1"), "up to 64"),
        (safetensors_bytes({"a": entry("U8", [2**32, 2**32], 0, 0)}), r"2\*\*63"),
        (safetensors_bytes({"a": entry("U8", [0, 2**62, 4], 0, 0)}), r"2\*\*63"),
        (safetensors_bytes({"a": entry("U8", [2], 0, 1)}, b"1"), "needs 2 bytes"),
        (safetensors_bytes({"a": entry("U8", [2**50], 0, 2**50)}, b"1"), "truncated"),
        (safetensors_bytes({"a": BYTE, "b": BYTE}, b"1"), "overlap"),
        (safetensors_bytes({"a": entry("U8", [1], 1, 2)}, b"12"), "gap"),
        (safetensors_bytes({"a": BYTE}, b"12"), "account for"),
        (described({"version": 3}), "version 3.*upgrade"),
        (described([]), "no version"),
        (described(version_1({"tensor": 0}, DENSE)), "'a', which is missing"),
        (described(version_1([{"tensor": 0}, {"tensor": 1}], DENSE, DENSE), a=BYTE), "used twice"),
        (described(version_1({"tensor": -1}, DENSE), a=BYTE), "invalid item"),
        (described(version_1(None, DENSE), a=BYTE), "nowhere in its tree"),
        (described(version_1(None), a=BYTE), "another tool"),
        (described(version_1({"eval": "1"})), "invalid item"),
        (described(version_1({"dict": [[1, 2], [1, 3]]})), "duplicate key"),
        (described(version_1(json.loads("[" * 101 + "]" * 101))), "100 deep"),
        (described({**version_1(None), "dtypes": {"a": "complex128"}}, a=BYTE), "cannot hold"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_header_that_lies_is_refused(data, message):
    assert_refused(data, message)


@pytest.mark.needs("scipy")
def test_stored_sparse_indices_are_checked_again():
    import scipy.sparse

    data = interop.dumps(scipy.sparse.coo_array(([1.0], ([77], [0])), (100, 1)))
    assert_refused(data.replace(struct.pack("<i", 77), struct.pack("<i", 100)), "out of range")


@pytest.mark.needs("scipy")
@pytest.mark.parametrize("layout", ["csr", "csc", "bsr", "lil"])
def test_a_layout_that_a_huge_shape_would_blow_up_is_refused(layout):
    header = {"i": entry("I64", [2, 0], 0, 0), "v": entry("F32", [0], 0, 0)}
    tensor = {"backend": "numpy", "layout": layout, "shape": [2**31, 2**31], "indices": "i", "values": "v"}
    metadata = {"interop": json.dumps(version_1({"tensor": 0}, tensor))}
    assert_refused(safetensors_bytes({"__metadata__": metadata, **header}), "would expand")


def test_six_bit_floats_stay_packed():
    data = safetensors_bytes({"q": entry("F6_E2M3", [2, 2], 0, 3), "scale": entry("U8", [1], 3, 4)}, b"abcd")
    loaded = warned("'safetensors.F6_E2M3' at 'q'", interop.loads, data)
    assert (loaded["q"].args, loaded["q"].state.tobytes(), loaded["scale"].tobytes()) == (
        ((2, 2),),
        b"abc",
        b"d",
    )


def write_index(folder, places):
    folder.mkdir(exist_ok=True)
    (folder / "index").write_text(json.dumps({"metadata": {}, "weight_map": places}, indent=2))
    return folder / "index"


@pytest.mark.parametrize("mmap", [False, True])
def test_shards_are_joined_in_the_order_of_their_index(tmp_path, mmap):
    tree = {name: np.full(2, i) for i, name in enumerate("cab")}
    (tmp_path / "more").mkdir()
    interop.save(tmp_path / "one", {"b": tree["b"], "c": tree["c"]})
    interop.save(tmp_path / "more" / "two", {"a": tree["a"]}, format="libtorch")
    index = write_index(tmp_path, {"c": "one", "a": "more/two", "b": "./one"})
    assert_same_tree(interop.load(index, to="numpy", mmap=mmap), tree)
    index.write_bytes(b"\xef\xbb\xbf" + index.read_bytes().replace(b"\n", b"\r\n"))
    with open(index, "rb") as file:
        assert_same_tree(interop.load(file, to="numpy"), tree)
    assert_refused(index.read_bytes(), "Pass its path")


@needs_links
def test_shards_linked_as_in_hugging_faces_cache(tmp_path):
    index = write_index(tmp_path / "blobs", {"a": "shard"})
    interop.save(tmp_path / "blobs" / "0123", {"a": np.ones(2)})
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot" / "index.json").symlink_to(index)
    (tmp_path / "snapshot" / "shard").symlink_to("../blobs/0123")
    assert interop.load(tmp_path / "snapshot" / "index.json")["a"].tolist() == [1, 1]


@needs_posix
def test_a_shard_cannot_be_a_pipe_or_a_link_to_elsewhere(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    interop.save(tmp_path / "outside", {"a": np.ones(2)})
    (folder / "link").symlink_to("../outside")
    os.mkfifo(folder / "pipe")
    for shard, message in [("link", "outside the index's folder"), ("pipe", "not a regular file")]:
        with pytest.raises(interop.InteropError, match=message):
            interop.load(write_index(folder, {"a": shard}))


def test_bad_shards_are_refused_by_name(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    interop.save(tmp_path / "outside", {"a": np.ones(2)})
    interop.save(folder / "other", {"b": np.ones(2)})
    (folder / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    (folder / "inner").mkdir()
    for shard, message in [
        ("../outside", "outside the index's folder"),
        (str(tmp_path / "outside"), "outside the index's folder"),
        ("..\\outside", "outside the index's folder"),
        ("/outside", "outside the index's folder"),
        ("absent", "shard 'absent'.*Errno 2"),
        ("other", "'a' in the shard 'other', which lacks it"),
        ("pointer", "shard 'pointer'.*Git LFS"),
        ("inner", "not a regular file"),
        ("index", "index of shards"),
        (3, "weight_map"),
    ]:
        with pytest.raises(interop.InteropError, match=message):
            interop.load(write_index(folder, {"a": shard}))
