"""Damaged and hostile files get an error: no code runs, and no crash, hang or large allocation follows."""

import bz2
import gzip
import os
import pickle
import struct
import sys
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from fuzz_storage import seed_files
from storage_cases import (
    SAMPLES,
    assert_refused,
    entry,
    members_of,
    safetensors_bytes,
    warned,
    written_by,
    zip_bytes,
)

import interop
from interop.testing.suite.isolation import run_isolated


def tar_bytes(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("weights"))


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (b"", "empty"),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
            "Git LFS pointer.*git lfs pull",
        ),
        (b"<!DOCTYPE html><title>404</title>", "HTML page"),
        (b"\xef\xbb\xbf\r\n <HTML lang=en>", "HTML page"),
        (b"\n\n\n<html>", "HTML page"),
        (b'<?xml version="1.0"?><Error>AccessDenied</Error>', "XML"),
        (b'{"error": "Unauthorized"}', "JSON.*Unauthorized"),
        (b"Entry not found", "text.*Entry not found"),
        pytest.param(b"\x89HDF\r\n\x1a\n" + bytes(20), "HDF5", marks=pytest.mark.needs("h5py")),
        (b"\x20\0\0\0PTMF" + bytes(20), "mobile"),
        (b"GGUF\3\0\0\0" + bytes(20), "GGUF"),
        (b"\x1c\0\0\0TFL3" + bytes(20), "TensorFlow Lite"),
        (b"\x08\x07\x12\x07pytorch", "ONNX"),
        (gzip.compress(b"a"), "gzip"),
        (bz2.compress(b"a"), "bzip2"),
        (written_by(tar_bytes), "tar archive"),
        (zip_bytes({"notes.txt": b""}), "zip archive.*notes.txt"),
        (zip_bytes({"config.json": b"", "model.weights.h5": b""}), "Keras"),
        (bytes(100), "unknown format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_content_is_named_as_what_it_is(data, name, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(data)
    for mmap in (False, True):
        with pytest.raises(ValueError, match=rf"model\.safetensors'\. It is .*{name}"):
            interop.load(tmp_path / "model.safetensors", mmap=mmap)


def in_each_wrapping(payload):
    """A pickle bare, in a torch archive, and in torch's older stream."""
    magic = pickle.dumps(0x1950A86A20F9469CFC6C, 2) + pickle.dumps(1001, 2) + pickle.dumps({}, 2)
    return [payload, zip_bytes({"x/data.pkl": payload}), magic + payload + pickle.dumps([], 2)]


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_runs_nothing_and_the_warning_names_the_global(tmp_path, protocol):
    class Calls:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for tree in (Calls(), {"w": np.ones(2), "hook": Calls()}):
        for data in in_each_wrapping(pickle.dumps(tree, protocol)):
            loaded = warned(r"'\w+\.mkdir'", interop.loads, data)
            assert (loaded["hook"] if isinstance(tree, dict) else loaded).args == (str(tmp_path / "ran"),)
    assert not (tmp_path / "ran").exists()


def test_a_module_that_a_pickle_names_is_not_imported():
    for payload in (b"\x80\2cthis\ns\n.", b"\x80\2(ithis\ns\n.", b"\x80\4\x8c\4this\x8c\1s\x93."):
        assert warned(r"'this\.s'", interop.loads, payload).name == "this.s"
    warned("numpy.dtype.__class__", interop.loads, b"\x80\2cnumpy\ndtype.__class__\n.")
    assert warned("numpy.ndarray", interop.loads, b"\x80\2cnumpy\nndarray\nK\1\x85R.").args == (1,)
    assert "this" not in sys.modules


def with_view(offset=b"K\0", shape=b"K\2K\3", strides=b"K\3K\1", data=bytes(24)):
    """The single 2 × 3 tensor of a sample, with its view or storage changed."""
    members = members_of((SAMPLES / "libtorch" / "single.pt").read_bytes())
    view = b"K\0(K\2K\3t(K\3K\1t"
    assert members["single/data.pkl"].count(view) == 1
    members["single/data.pkl"] = members["single/data.pkl"].replace(
        view, b"%b(%bt(%bt" % (offset, shape, strides)
    )
    return zip_bytes(members | {"single/data/0": data})


def long(value):
    return b"\x8a\x08" + struct.pack("<q", value)


def test_views_outside_their_storage_are_refused():
    assert interop.loads(with_view(), to="numpy")["0"].shape == (2, 3)
    assert_refused(with_view(offset=b"K\1"), "outside its storage")
    assert_refused(with_view(strides=b"K\4K\1"), "outside its storage")
    assert_refused(with_view(strides=long(2**62) + b"K\1"), "outside its storage")
    assert_refused(with_view(offset=long(-1)), "offset -1")
    assert_refused(with_view(strides=long(-3) + b"K\1"), "non-negative")
    assert_refused(with_view(strides=b"K\1"), "strides")
    assert_refused(with_view(shape=long(2**20) * 2, strides=b"K\0K\0"), "would expand")
    assert_refused(with_view(data=bytes(20)), "has 20 bytes")


def test_damaged_archives_are_refused():
    values = np.arange(100.0)
    for data in (written_by(np.savez, a=values), interop.dumps(values, format="libtorch")):
        assert_refused(data.replace(values[50:52].tobytes(), bytes(16)), "checksum")
    array = written_by(np.save, values)
    assert_refused(zip_bytes({"a.npy": array}, zipfile.ZIP_BZIP2), "other than deflate")
    overlapping = bytearray(zip_bytes({"a.npy": array, "b.npy": array}))
    struct.pack_into("<I", overlapping, overlapping.rindex(b"PK\1\2") + 42, 0)
    assert_refused(overlapping, "overlaps")
    bomb = bytearray(zip_bytes({"a.npy": array}, zipfile.ZIP_DEFLATED))
    struct.pack_into("<I", bomb, bomb.rindex(b"PK\1\2") + 24, 2**31)
    assert_refused(bomb, "bomb")


def test_every_truncation_is_noticed():
    for name, data in seed_files().items():
        if name.endswith(("protobuf-array.bin", "in a row")):
            continue  # nothing marks its end, so a cut between two items leaves a valid file
        for length in {*range(0, len(data), 1 + len(data) // 60), len(data) - 1}:
            assert_refused(data[:length], ".")


MANY = 200_000
HOSTILE_PICKLES = {
    "100 deep": b"]" * MANY + b"a" * (MANY - 1),
    "simpler key": b"})" + b"\x85" * MANY + b"Ns",  # hashing it would overflow the stack
    "A key has more": b"})" + b"2\x86" * 80 + b"Ns",  # hashing it would never end
    "shared containers": b")" + b"2\x86" * 80,
    "nested more": b"()q\0" + b"h\0\x85q\0" * 500 + b"l",  # deep only through the memo
    "holds itself": b"]2a",
    "nested more than 100": b"cm\nC\nq\0" + b"h\0" * MANY + b"N" + b"\x85R" * MANY + b"\x86",
    "Counting shared": b"cm\nC\nq\0" + b"q\1" + b"0h\0h\1h\1\x86Rq\1" * 40,
    "bytes are needed": b"\x8e" + struct.pack("<Q", 2**40),
    "expected 1099511627776 bytes": b"\x8d" + struct.pack("<Q", 2**40),
    "does not end with one object": b"Nr\xff\xff\xff\x7fN",  # a memo of 2**31 places
    "bytes-like": b"cbuiltins\nbytearray\n" + long(2**33) + b"\x85R",
    "takes none": b"ccollections\nOrderedDict\n}b",
    "over and over": b"(cbuiltins\nset\nq\0("
    + b"".join(b"M" + struct.pack("<H", i) for i in range(20_000))
    + b"l\x85q\1"
    + b"h\0h\1R0" * 20_000,
}


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space through /proc")
def test_hostile_files_are_refused_under_a_memory_cap(tmp_path):
    files = {message: b"\x80\4" + payload + b"." for message, payload in HOSTILE_PICKLES.items()}
    files["more than 100 deep"] = safetensors_bytes(b'{"a":' + b"[" * 10**6)
    files["more memory than"] = zlib.compress(safetensors_bytes({"a": entry("U8", [2**29], 0, 2**29)}))
    for number, data in enumerate(files.values()):
        (tmp_path / f"{number:02}").write_bytes(data)
    code = """
        import pathlib, sys
        sys.path.insert(0, sys.argv[2])
        sys.setrecursionlimit(10**6)
        import fuzz_storage, interop
        fuzz_storage.cap_memory(256 << 20)
        for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
            try:
                interop.load(path)
            except interop.InteropError as error:
                print(error)
    """
    messages = run_isolated(code, str(tmp_path), str(Path(__file__).parent)).splitlines()
    for expected, message in zip(files, messages, strict=True):
        assert expected in message


def test_a_short_fuzz():
    code = """
        import sys
        sys.path.insert(0, sys.argv[1])
        import fuzz_storage
        fuzz_storage.main(["--cases", "4000"])
    """
    assert "4000 cases" in run_isolated(code, str(Path(__file__).parent))
