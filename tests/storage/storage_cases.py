"""What the storage tests share: samples, hand-made files and a comparison of trees."""

import contextlib
import ctypes
import io
import json
import os
import struct
import sys
import tempfile
import zipfile
import zoneinfo
from pathlib import Path

import numpy as np
import pytest

import interop
from interop.testing.samples import assert_same

SAMPLES = Path(__file__).parent / "samples"


def plain_values():
    """Every kind of plain value and key."""
    return {
        "numbers": [0, -1, 2**53, -(10**30), 0.1, -0.0, 1.0, float("inf"), float("nan"), 1 - 2j, True, None],
        "text": ["", "naïve 模型 🙂", "\ud83d\ude42", '"\\\n\0', b"", b"\0\xff", bytearray(b"ab")],
        "scalars": [np.float32(0.1), np.float64(0.1), np.uint64(2**64 - 1), np.bool_(True)],
        "empty": [{}, [], (), set()],
        "sets": [{1, "a"}, frozenset({(1, 2)})],
        "looks like a tag": {"tensor": 0},
        7: "int",
        "7": "str",
        2.5: "float",
        None: "None",
        False: "bool",
        b"k": "bytes",
        (1, ("a", None)): "tuple",
    }


def assert_same_tree(actual, expected):
    """Equal in types, order and bits. Arrays are NumPy's."""
    assert type(actual) is type(expected), (actual, expected)
    if isinstance(expected, dict):
        assert_same_tree(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for got, wanted in zip(actual, expected, strict=True):
            assert_same_tree(got, wanted)
    elif isinstance(expected, np.ndarray):
        assert_same(actual, expected)
    elif isinstance(expected, float):
        assert struct.pack("d", actual) == struct.pack("d", expected)
    else:
        assert actual == expected


def index_dtype(kit):
    return "int64" if kit.holds("int64") else "int32"


def safetensors_bytes(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def header_of(data):
    return json.loads(data[8 : 8 + struct.unpack("<Q", data[:8])[0]])


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def zip_bytes(members, compression=zipfile.ZIP_STORED):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, compression)
    return output.getvalue()


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def written_by(save, *args, **options):
    """What `save(file, ...)` writes."""
    output = io.BytesIO()
    save(output, *args, **options)
    return output.getvalue()


def assert_refused(data, message, **options):
    with pytest.raises(interop.InteropError, match=message):
        interop.loads(data, **{"to": "numpy", **options})


def warned(message, load, *args, **options):
    """What a load gives, once it has warned exactly once."""
    with pytest.warns(interop.UnconvertedWarning, match=message) as caught:
        loaded = load(*args, **options)
    assert len(caught) == 1
    return loaded


def torch_bytes(tree, **options):
    import torch

    return written_by(lambda file: torch.save(tree, file, **options))


def _makes_links():
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(OSError):
        Path(folder, "link").symlink_to("absent")
        return Path(folder, "link").is_symlink()
    return False


needs_links = pytest.mark.skipif(not _makes_links(), reason="this user or system cannot make symbolic links")
needs_zones = pytest.mark.skipif(not zoneinfo.available_timezones(), reason="this system has no time zones")
needs_posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX's pipes, modes or limits")
sees_mappings = pytest.mark.skipif(
    sys.platform not in ("linux", "win32"), reason="lists the process's mappings"
)


def is_mapped(address, path):
    """Whether the address lies in a mapping of the file."""
    if sys.platform == "win32":
        name, this_process = ctypes.create_unicode_buffer(1024), ctypes.c_void_p(-1)
        ctypes.windll.psapi.GetMappedFileNameW(this_process, ctypes.c_void_p(address), name, len(name))
        return name.value.endswith(f"\\{path.parent.name}\\{path.name}")
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(part, 16) for part in line.split()[0].split("-"))
        if start <= address < end:
            return line.endswith(str(path))
    return False
