"""Flax's and Orbax's checkpoints, on samples that those wrote. lane_checkpoints.py runs the tools."""

import json
import shutil

import numpy as np
import pytest
from storage_cases import SAMPLES, assert_refused, assert_same_tree, needs_links, warned

import interop
from interop.testing.suite.isolation import run_isolated

DENSE = {"kernel": np.arange(600, dtype=np.float32).reshape(20, 30)}


@pytest.mark.needs("msgpack")
def test_a_flax_file():
    loaded = interop.load(SAMPLES / "flax.msgpack", to="numpy")
    expected = {"dense": DENSE, "history": {"0": np.arange(3), "1": None}, "step": 7, "name": "run"}
    assert_same_tree(loaded, expected | {"gain": np.float32(2), "phase": 1j})


@pytest.mark.needs("msgpack", "tensorstore", "jax")
@pytest.mark.parametrize("name", ["flax.msgpack", "orbax"])
def test_arrays_come_back_in_jax_unless_that_would_narrow_them(name):
    loaded = interop.load(SAMPLES / name, keys=["dense", "history.0"])
    specs = interop.spec(loaded)
    assert specs["dense"]["kernel"].backend == "jax"
    assert "backend='numpy', dtype='int64'" in repr(specs["history"])


@pytest.mark.needs("msgpack")
def test_odd_msgpack():
    import msgpack

    def array(*fields):
        return msgpack.ExtType(1, msgpack.packb(fields))

    odd = warned("int2|ndarray", interop.loads, msgpack.packb({"q": array([2], "int2", b"\1\2")}))
    assert odd["q"].state.tolist() == [1, 2]
    assert_refused(msgpack.packb({"w": array([3], "int8", b"ab")}), "does not have the size")
    assert_refused(msgpack.packb({"w": "PLACEHOLDER://w"}), "one piece of an Orbax")
    assert_refused(b"\x81\xa1a" + b"\x91" * 1000, "100 deep")
    assert_refused(b"\x81\xa1a\xdd\xff\xff\xff\xff", "corrupt")


@pytest.fixture
def orbax(tmp_path):
    return shutil.copytree(SAMPLES / "orbax", tmp_path / "10" / "default")


@pytest.mark.needs("tensorstore")
def test_an_orbax_folder_its_step_and_its_manager(orbax):
    (orbax.parents[1] / "9" / "default").mkdir(parents=True)
    (orbax.parents[1] / "9" / "default" / "_METADATA").write_text("an earlier step")
    expected = {"dense": DENSE, "history": [np.arange(3), None], "name": "run", "step": 7}
    for folder in (orbax, *orbax.parents[:2]):
        assert_same_tree(interop.load(folder, to="numpy"), expected)
    with pytest.raises(interop.InteropError, match="one piece of an Orbax"):
        interop.load(orbax / "_METADATA")


@pytest.mark.needs("tensorstore")
def test_a_damaged_orbax_folder_is_refused(orbax):
    for path in orbax.glob("ocdbt.process_0/d/*"):
        path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(interop.InteropError, match="corrupt"):
        interop.load(orbax, to="numpy")


@pytest.mark.needs("tensorstore")
def test_an_orbax_folder_names_nothing_outside_itself(orbax):
    entry = {"key_metadata": [{"key": "../x", "key_type": 2}], "value_metadata": {"value_type": "jax.Array"}}
    (orbax / "_METADATA").write_text(json.dumps({"tree_metadata": {"x": entry}}))
    with pytest.raises(interop.InteropError, match="leads outside"):
        interop.load(orbax)


@needs_links
@pytest.mark.needs("tensorstore")
def test_an_orbax_folder_links_to_nothing_outside_itself(orbax, tmp_path):
    (orbax / "ocdbt.process_0" / "d").rename(tmp_path / "elsewhere")
    (orbax / "ocdbt.process_0" / "d").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(interop.InteropError, match="leads outside"):
        interop.load(orbax)


def test_a_missing_reader_is_named(tmp_path):
    (tmp_path / "x.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    (tmp_path / "x.index").write_bytes(b"")
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["msgpack", "tensorstore", "h5py", "tensorflow", "fsspec"]))
        import interop
        for path in sys.argv[1:]:
            try:
                interop.load(path)
            except ImportError as error:
                print(error.remedy)
    """
    paths = SAMPLES / "flax.msgpack", SAMPLES / "orbax", tmp_path / "x.h5", tmp_path / "x", "memory://x"
    packages = "msgpack", "tensorstore", "h5py", "tensorflow", "fsspec"
    assert run_isolated(code, *map(str, paths)).splitlines() == [f"pip install {name}" for name in packages]
