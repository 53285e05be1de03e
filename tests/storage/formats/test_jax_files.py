"""Flax's and Orbax's checkpoints, on samples that those wrote. lane_checkpoints.py runs the tools."""

import json
import shutil

import numpy as np
import pytest
from storage_cases import SAMPLES, assert_refused, assert_same_tree, needs_links, warned, written_by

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


def test_an_orbax_folder_without_its_tree_is_refused(orbax):
    (orbax / "_METADATA").unlink()
    with pytest.raises(ValueError, match="no _METADATA in 'default'.*Restore it with Orbax"):
        interop.load(orbax)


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


@pytest.mark.needs("msgpack", "tensorstore", "ml_dtypes")
@pytest.mark.parametrize("has_metadata", [True, False])
def test_an_older_orbax_folder_has_values_in_its_msgpack_file(has_metadata, tmp_path):
    folder = shutil.copytree(SAMPLES / "orbax_aggregated", tmp_path / "run")
    if not has_metadata:
        (folder / "_METADATA").unlink()
    dense = {
        "bias": interop.to(np.ones(3), "numpy", dtype="bfloat16"),
        "kernel": np.arange(6, dtype="f4").reshape(2, 3),
    }
    expected = {"dense": dense, "empty": {}, "history": [np.arange(2), None], "name": "run", "step": 7}
    assert_same_tree(interop.load(folder, to="numpy"), expected)
    assert_same_tree(
        interop.load(folder, to="numpy", keys="dense.kernel"), {"dense": {"kernel": dense["kernel"]}}
    )
    if has_metadata:
        (folder / "checkpoint").unlink()
        with pytest.raises(interop.InteropError, match="lacks 'dense.bias', which its file 'checkpoint'"):
            interop.load(folder)


@pytest.mark.needs("tensorstore")
def test_an_item_that_is_named_and_absent_is_announced_unless_orbax_never_stores_it(orbax):
    def name_items(*names):
        mark = {"item_handlers": dict.fromkeys(["default", *names], "Handler")}
        (orbax.parent / "_CHECKPOINT_METADATA").write_text(json.dumps(mark))

    name_items("descriptor")
    assert interop.load(orbax.parent, to="numpy")["step"] == 7
    name_items("state")
    warned(r"names the items \['state'\]", interop.load, orbax.parent, to="numpy")


@pytest.mark.needs("msgpack")
def test_msgpack_need_not_start_with_a_name():
    import msgpack

    array, values = msgpack.ExtType(1, msgpack.packb([[2], "int8", b"\1\2"])), np.array([1, 2], "i1")
    pair = msgpack.ExtType(4, msgpack.packb([array, 1]))
    for stored, tree in [
        ({}, {}),
        ([array], [values]),
        ({300: {"": array}}, {300: {"": values}}),
        ({"a": pair}, {"a": (values, 1)}),
    ]:
        assert_same_tree(interop.loads(msgpack.packb(stored), to="numpy"), tree)
    assert interop.loads(msgpack.packb({1: 2}), format="msgpack") == {1: 2}
    for _ in range(200):
        pair = msgpack.ExtType(4, msgpack.packb([pair]))
    assert_refused(msgpack.packb({"a": pair}), "100 deep")


@pytest.mark.needs("ml_dtypes")
def test_equinoxs_arrays_in_a_row(tmp_path):
    leaves = [DENSE["kernel"], np.array(True), interop.to([1.5], "numpy", dtype="bfloat16")]
    data = b"".join(written_by(np.save, leaf) for leaf in leaves)
    (tmp_path / "m.eqx").write_bytes(data)
    assert_same_tree(interop.load(tmp_path / "m.eqx"), leaves)
    assert_refused(data[:-1], "corrupt")
    (tmp_path / "m.eqx").write_bytes(b'{"width": 2}\n' + data)
    with pytest.raises(ValueError, match="call readline"):
        interop.load(tmp_path / "m.eqx")
    with (tmp_path / "m.eqx").open("rb") as file:
        file.readline()
        assert_same_tree(interop.load(file), leaves)
