"""HDF5 files, and the Keras files that hold one. lane_checkpoints.py has those that Keras writes."""

import json

import numpy as np
import pytest
from storage_cases import assert_refused, assert_same_tree, warned, written_by, zip_bytes

import interop
from interop.backend import STANDARD_DTYPES
from interop.testing.samples import random_bits

pytestmark = pytest.mark.needs("h5py")
W = np.arange(6, dtype=np.float32).reshape(2, 3)


def hdf5_bytes(fill):
    import h5py

    def write(file):
        with h5py.File(file, "w") as root:
            fill(root)

    return written_by(write)


@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "shuffle": True, "fletcher32": True}])
@pytest.mark.parametrize("mmap", [False, True])
def test_every_dtype_and_layout(tmp_path, options, mmap):
    arrays = {dtype: random_bits(dtype, (3, 2)) for dtype in sorted(STANDARD_DTYPES)} | {
        "big": W.astype(">f4")
    }

    def fill(root):
        for name, array in arrays.items():
            root.create_dataset(name, data=array, **options)
        root["more/empty"], root["more/scalar"] = W[:0], 2.5
        root.create_dataset("more/unwritten", (2,), "i4", fillvalue=7)

    (tmp_path / "x").write_bytes(hdf5_bytes(fill))
    more = {"empty": W[:0], "scalar": np.array(2.5), "unwritten": np.full(2, 7, "i4")}
    assert_same_tree(interop.load(tmp_path / "x", mmap=mmap), dict(sorted({**arrays, "more": more}.items())))


def test_what_is_not_read_is_announced():
    import h5py

    def fill(root):
        root["w"], root["link"], root["text"] = W, h5py.SoftLink("/w"), "a"
        root["tied"], root["w"].attrs["scale"] = root["w"], 2.0

    loaded = warned(r"/scale.*SoftLink' at 'link'.*Dataset' at 'text'", interop.loads, hdf5_bytes(fill))
    assert loaded["tied"] is loaded["w"]


def test_links_to_other_files_are_refused(tmp_path):
    import h5py

    other = str(tmp_path / "other")
    (tmp_path / "other").write_bytes(hdf5_bytes(lambda root: root.update(w=W)))
    layout = h5py.VirtualLayout(W.shape, W.dtype)
    layout[:] = h5py.VirtualSource(other, "w", W.shape)
    for fill in (
        lambda root: root.update(w=h5py.ExternalLink(other, "w")),
        lambda root: root.create_dataset("w", (8,), "u1", external=[(other, 0, 8)]),
        lambda root: root.create_virtual_dataset("w", layout),
    ):
        assert_refused(hdf5_bytes(fill), "leads outside the file")


def test_cycles_and_bombs_are_refused():
    assert_refused(hdf5_bytes(lambda root: root.update(loop=root)), "holds itself")
    assert_refused(hdf5_bytes(lambda root: root.create_dataset("w", (2**40,), "u1")), "would expand")
    assert_refused(hdf5_bytes(lambda root: root.create_dataset("w", (2**28,), "S1")), "would expand")


def test_a_keras_archive_names_its_assets():
    members = {"config.json": b"{}", "model.weights.h5": hdf5_bytes(lambda root: root.update(w=W))}
    assert_same_tree(interop.loads(zip_bytes(members)), {"w": W})
    warned("vocabulary", interop.loads, zip_bytes(members | {"assets/vocabulary.txt": b"a"}))


def test_nested_shards_are_merged(tmp_path):
    for number in "01":
        (tmp_path / number).write_bytes(
            hdf5_bytes(lambda root, name=f"dense/vars/{number}": root.update({name: W}))
        )
    (tmp_path / "m.weights.json").write_text(json.dumps({"weight_map": {"/dense/vars": ["0", "1"]}}))
    assert_same_tree(interop.load(tmp_path / "m.weights.json"), {"dense": {"vars": {"0": W, "1": W}}})


@pytest.mark.parametrize("mmap", [False, True])
def test_a_user_block_and_elements_that_are_arrays(tmp_path, mmap):
    import h5py

    with h5py.File(tmp_path / "x", "w", userblock_size=1024) as root:
        root["plain"] = W
        for name, options in {"rows": {}, "zipped": {"compression": "gzip"}}.items():
            root.create_dataset(name, (2,), np.dtype(("f4", (3,))), **options)[...] = W
    with open(tmp_path / "x", "r+b") as file:
        file.write(b"<?xml version='1.0'?><about/>")
    assert_same_tree(interop.load(tmp_path / "x", mmap=mmap), {"plain": W, "rows": W, "zipped": W})


@pytest.mark.parametrize("names_as", [None, "S", object])
def test_keras_layers_come_in_the_models_order(names_as):
    layers = ["stem", *(f"dense_{number}" for number in range(30, 0, -1)), "batch_normalization"]

    def fill(root):
        group = root if names_as else root.create_group("layers")
        for layer in sorted(layers) if names_as else layers:  # the older form sorts them, and lists the order
            group.create_group(layer).update(kernel=W, bias=W[0])
        if names_as:
            root.attrs["layer_names"] = np.array([name.encode() for name in layers], names_as)

    loaded = interop.loads(hdf5_bytes(fill))
    loaded = loaded.get("layers", loaded)
    assert list(loaded) == layers
    assert list(loaded["stem"]) == ["kernel", "bias"]


def test_anndata_and_matlab_are_refused_by_name(tmp_path):
    import h5py

    def fill(root):
        root.update({"X": W, "obs/index": W, "var/index": W})
        root.attrs["encoding-type"] = "anndata"

    assert_refused(hdf5_bytes(fill), r"AnnData file \(\.h5ad\).*anndata\.read_h5ad")
    h5py.File(tmp_path / "x", "w", userblock_size=512).close()
    assert_refused(b"MATLAB 7.3".ljust(512) + (tmp_path / "x").read_bytes()[512:], "MATLAB file.*h5py")
