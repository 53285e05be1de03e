import zlib

import numpy as np
import pytest
from storage_cases import assert_refused, assert_same_tree, entry, safetensors_bytes

import interop
from interop._storage import limits
from interop.testing.suite.isolation import run_isolated

TREE = {"zeros": np.zeros(100_000), "step": 3}
each_codec = pytest.mark.parametrize(
    "codec", ["zlib", pytest.param("zstd", marks=pytest.mark.needs("zstandard"))]
)


def compress(codec, data):
    if codec == "zlib":
        return zlib.compress(data)
    import zstandard

    return zstandard.compress(data)


def decompress(codec, data):
    if codec == "zlib":
        return zlib.decompress(data)
    import zstandard

    return zstandard.ZstdDecompressor().stream_reader(data).read()


@each_codec
@pytest.mark.parametrize("format", [None, "libtorch"])
def test_compression_is_a_standard_stream_and_is_detected(codec, format, tmp_path):
    plain, small = interop.dumps(TREE, format=format), interop.dumps(TREE, format=format, compress=codec)
    assert len(small) < len(plain) / 100
    assert decompress(codec, small) == plain
    (tmp_path / "x").write_bytes(compress(codec, plain))
    assert_same_tree(interop.loads(small, to="numpy", format=format), TREE)
    assert_same_tree(interop.load(tmp_path / "x", to="numpy", mmap=True), TREE)


@each_codec
def test_damage_anywhere_in_the_stream_is_noticed(codec):
    data = interop.dumps(TREE, compress=codec)
    for length in range(4, len(data), 7):
        assert_refused(data[:length], "truncated")
    assert_refused(data[:-1], "truncated")
    assert_refused(data[:-1] + bytes([data[-1] ^ 1]), "corrupt")
    assert_refused(data + b"more", "other data follows")


@each_codec
def test_streams_that_expand_without_cause_are_refused(codec):
    assert_refused(compress(codec, bytes(1 << 20)), "unknown format")
    assert_refused(compress(codec, interop.dumps(1) + bytes(1 << 20)), "bomb")
    assert_refused(compress(codec, safetensors_bytes({"a": entry("U8", [2**32], 0, 2**32)})), "bomb")
    assert_refused(compress(codec, safetensors_bytes(b"{}".ljust(1 << 24))), "bomb")
    assert_refused(compress(codec, compress(codec, interop.dumps(1))), "compressed twice")


@each_codec
def test_our_own_output_is_never_taken_for_a_bomb(codec):
    tree = " " * limits.STRUCTURE_ALLOWANCE
    assert_refused(compress(codec, interop.dumps(tree)), "bomb")
    padded = interop.dumps(tree, compress=codec)
    assert interop.loads(padded) == tree
    assert decompress(codec, padded) == interop.dumps(tree)


def test_a_missing_package_is_named():
    code = """
        import sys
        sys.modules["zstandard"] = sys.modules["google.protobuf"] = None
        import numpy as np
        import interop
        for options in ({"compress": "zstd"}, {"format": "protobuf"}):
            try:
                interop.dumps(np.ones(1), **options)
            except ImportError as error:
                print(isinstance(error, interop.InteropError), str(error).rpartition(": ")[2])
    """
    assert run_isolated(code) == "True pip install zstandard\nTrue pip install protobuf\n"
