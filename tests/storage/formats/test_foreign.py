"""NumPy's, SciPy's, torch's and Paddle's files, as those tools write them."""

import collections
import pickle
import warnings
import zipfile

import numpy as np
import pytest
from storage_cases import (
    assert_refused,
    assert_same_tree,
    is_mapped,
    members_of,
    plain_values,
    sees_mappings,
    torch_bytes,
    warned,
    written_by,
    zip_bytes,
)

import interop
from interop.backend import STANDARD_DTYPES
from interop.testing.kits import kit_for
from interop.testing.samples import DTYPES, assert_same, counting, random_bits
from interop.testing.suite.isolation import run_isolated

BASE = counting("float32", (2, 3, 4))
ARRAYS = {
    **{dtype: random_bits(dtype, (3, 2)) for dtype in sorted(STANDARD_DTYPES)},
    "fortran": np.asfortranarray(BASE),
    "permuted": BASE.transpose(1, 0, 2),
    "big-endian": (BASE + 1j).astype(">c8"),
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 3), order="F"),
    "dir/long": np.arange(5000),
}


@pytest.fixture(params=[False, True], ids=["read", "mapped"])
def load(request, tmp_path):
    """Loads bytes from a file whose name says nothing true about them."""

    def through_a_file(data, **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.safetensors"
        path.write_bytes(data)
        return interop.load(path, mmap=request.param, **options)

    return through_a_file


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy(load, version):
    for array in ARRAYS.values():
        loaded = load(written_by(np.lib.format.write_array, array, version))
        assert_same(loaded, array)
        assert loaded.flags.writeable


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(load, save):
    assert_same_tree(load(written_by(save, **ARRAYS)), ARRAYS)
    assert load(written_by(save)) == {}


@pytest.mark.among(lambda kit: kit.capabilities.dense)
def test_arrays_that_are_not_numeric_pass_through_an_npz(kit):
    loaded = interop.loads(written_by(np.savez, data=BASE, format="csr", labels=["a", "bc"]), to=kit.name)
    assert (loaded["labels"].tolist(), loaded["format"].item()) == (["a", "bc"], "csr")
    assert_same(kit.read(loaded["data"]), BASE)


def test_a_lone_npy_of_raw_bytes_is_refused():
    assert_refused(written_by(np.save, np.zeros(2, "V2")), "bfloat16 and float8")


@pytest.mark.parametrize("version", [(1, 0), (3, 0)])
def test_a_lone_npy_of_records_or_text(load, version):
    records = np.array([(1, 2.5)], [("größe" if version == (3, 0) else "size", "i4"), ("mass", ">f8")])
    for array in (records, np.array(["a", "bc"]), np.array(["2020-01-02"], "M8[D]")):
        loaded = load(written_by(np.lib.format.write_array, array, version))
        assert (loaded.dtype, loaded.tolist()) == (array.dtype, array.tolist())


def test_odd_arrays_do_not_block_an_npz():
    data = written_by(np.savez, w=BASE, meta={"scale": BASE[0]}, raw=np.frombuffer(b"abcd", "V2"))
    loaded = warned("'numpy.ndarray' at 'meta'", interop.loads, data)
    assert_same_tree([loaded["w"], loaded["meta"].items], [BASE, [{"scale": BASE[0]}]])
    assert (loaded["raw"].args, loaded["raw"].state.tobytes()) == (((2,), "void16", "C"), b"abcd")


@pytest.mark.needs("scipy")
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_scipy_npz(load, layout):
    import scipy.sparse

    dense = np.array([[0, 1, 0, 0], [2, 0, 0, 3]], np.float32)
    for kind, compressed in ((f"{layout}_array", True), (f"{layout}_matrix", False)):
        loaded = load(written_by(scipy.sparse.save_npz, getattr(scipy.sparse, kind)(dense), compressed))
        assert loaded.format == layout
        assert_same(loaded.toarray(), dense)


@pytest.mark.needs("scipy")
def test_scipy_npz_of_other_ranks_and_with_bad_indices():
    import scipy.sparse

    matrices = [scipy.sparse.coo_array(BASE[0, 0]), scipy.sparse.csr_array(BASE[0, 0])]
    if np.lib.NumpyVersion(scipy.__version__) >= "1.17.0":  # earlier ones may write only two axes
        matrices.append(scipy.sparse.coo_array(BASE))
    for matrix in matrices:
        assert_same(interop.loads(written_by(scipy.sparse.save_npz, matrix)).toarray(), matrix.toarray())
    parts = {"format": b"csr", "shape": [1, 2], "data": [1.0], "indptr": [0, 1]}
    assert_refused(written_by(np.savez, indices=[2], **parts), "out of range")
    assert_refused(written_by(np.savez, indices=[0.5], **parts), "dtype float64")


@pytest.mark.parametrize("protocol", range(6))
def test_a_bare_pickle_of_arrays_and_plain_values(load, protocol):
    tree = {"arrays": ARRAYS, "plain": plain_values(), "long": [b"ab" * 5000, bytearray(5000)]}
    assert_same_tree(load(pickle.dumps(tree, protocol)), tree)


TORCH_FORMS = pytest.mark.parametrize(
    "options",
    [
        {},
        {"pickle_protocol": 5},
        {"_use_new_zipfile_serialization": False},
        {"_use_new_zipfile_serialization": False, "pickle_protocol": 1},
    ],
    ids=["zip", "5", "old", "old 1"],
)


@pytest.mark.needs("torch")
@TORCH_FORMS
def test_torch_dtypes_and_views(load, options):
    import torch

    names = [name for name in DTYPES if kit_for("torch").holds(name)]
    expected = {name: random_bits(name, (2, 3)) for name in names}
    base, waves = torch.tensor(BASE), torch.tensor([1 + 2j, 3 - 4j])
    tagged = torch.ones(2)
    tagged.note = "an attribute"
    views = {
        "transposed": base.permute(2, 0, 1),
        "sliced": base[1, 1:, ::2],
        "expanded": base[0, 0].expand(3, 4),
        "scalar": base[1, 2, 3],
        "empty": base[:0],
        "conjugated": waves.conj(),
        "negated": waves.clone().conj().imag,
        "parameter": torch.nn.Parameter(base[0]),
        "tagged": tagged,
    }
    tree = interop.to(expected, "torch") | views
    expected |= {name: view.numpy(force=True) for name, view in views.items()}
    assert_same_tree(load(torch_bytes(tree, **options), to="numpy"), expected)


@pytest.mark.needs("torch")
@TORCH_FORMS
def test_a_torch_checkpoint_with_ties_and_plain_values(load, options):
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    model[1].weight = model[0].weight
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimiser, [3, 5])
    model(torch.rand(3, 2)).sum().backward()
    optimiser.step()
    extras = [torch.Size([2]), torch.bfloat16, torch.device("cuda", 1), collections.defaultdict(list), BASE]
    tree = [model.state_dict(), optimiser.state_dict(), schedule.state_dict(), plain_values(), extras]
    loaded = load(torch_bytes(tree, **options))
    torch.testing.assert_close(loaded[:2], [dict(tree[0]), tree[1]], rtol=0, atol=0)
    assert loaded[0]["0.weight"] is loaded[0]["1.weight"]
    assert loaded[2] == tree[2]
    assert_same_tree(loaded[3:], [plain_values(), [(2,), "bfloat16", "cuda:1", {}, BASE]])


@pytest.mark.needs("torch")
@sees_mappings
def test_views_of_one_torch_storage_still_share_it(tmp_path):
    import torch

    base = torch.zeros(32)
    torch.save([base, base[4:6]], tmp_path / "x")
    for mmap in (False, True):
        whole, part = interop.load(tmp_path / "x", mmap=mmap)
        part += 1
        assert whole.sum() == 2
        assert is_mapped(whole.data_ptr(), tmp_path / "x") == mmap


@pytest.mark.needs("torch")
@TORCH_FORMS
def test_torch_sparse_layouts(options):
    import torch

    dense = torch.tensor([[0.0, 1, 0, 0], [2, 0, 0, 3]])
    with warnings.catch_warnings(action="ignore"):
        tree = [dense.to_sparse(), dense.to_sparse(1), dense.to_sparse_csr(), dense.to_sparse_csc()]
        tree += [
            dense.to_sparse_bsr((1, 2)),
            dense.to_sparse_bsc((2, 1)),
            dense.expand(2, 2, 4).to_sparse_csr(),
        ]
    for loaded, saved in zip(interop.loads(torch_bytes(tree, **options)), tree, strict=True):
        assert (loaded.layout, loaded.dense_dim()) == (saved.layout, saved.dense_dim())
        assert torch.equal(loaded.to_dense(), saved.to_dense())


@pytest.mark.needs("torch")
def test_torch_archives_that_are_big_endian_deflated_or_without_checksums():
    import torch

    members = members_of(torch_bytes(torch.tensor([1.0, 2.0])))
    members |= {"archive/byteorder": b"big", "archive/data/0": np.array([1, 2], ">f4").tobytes()}
    assert interop.loads(zip_bytes(members, zipfile.ZIP_DEFLATED)).tolist() == [1, 2]
    torch.serialization.set_crc32_options(False)
    try:
        assert interop.loads(torch_bytes(torch.tensor([1.0, 2.0]))).tolist() == [1, 2]
    finally:
        torch.serialization.set_crc32_options(True)


@pytest.mark.needs("paddle", "ml_dtypes")
@pytest.mark.parametrize("protocol", [2, 4])
def test_paddle_state_dicts_and_nested_objects(load, protocol):
    import paddle

    def paddle_bytes(tree):
        return written_by(lambda file: paddle.save(tree, file, protocol=protocol))

    layer = paddle.nn.Linear(40, 40)
    optimiser = paddle.optimizer.Adam(paddle.optimizer.lr.StepDecay(0.1, 2), parameters=layer.parameters())
    layer(paddle.ones([1, 40])).sum().backward()
    optimiser.step()
    narrow = {"bfloat16": paddle.to_tensor([1.0, -2.5]).astype("bfloat16")}
    nested = {"model": dict(layer.state_dict()), "more": [narrow, 3, "text"]}
    for tree in (dict(layer.state_dict()), optimiser.state_dict(), narrow, nested, narrow["bfloat16"]):
        loaded = load(paddle_bytes(tree))
        assert_same_tree(interop.to(loaded, "numpy"), interop.to(tree, "numpy"))
        assert "numpy" not in repr(interop.spec(loaded))
    mixed = load(paddle_bytes([narrow, np.array([7], np.uint16)]), to="numpy")
    assert (mixed[0]["bfloat16"].tolist(), mixed[1].tolist()) == ([1, -2.5], [7])


@pytest.mark.needs("paddle")
def test_paddles_use_of_eval_is_not_run():
    import paddle

    owner = paddle.ones([2])
    raw = owner.value().get_tensor()
    (loaded,) = warned(r"builtins\.eval", interop.loads, written_by(lambda file: paddle.save([raw], file)))
    assert_same_tree(loaded.args, ("data", {"data": np.ones(2, np.float32)}))


def test_a_split_paddle_parameter_is_joined():
    flat = BASE.reshape(-1)
    tree = {
        "StructuredToParameterName@@": {"w": "linear_0.w_0"},
        "w@@.0": flat[:20],
        "w@@.1": flat[20:],
        "UnpackBigParamInfor@@": {"w": {"OriginShape": BASE.shape, "slices": ["w@@.0", "w@@.1"]}},
    }
    assert_same_tree(interop.loads(pickle.dumps(tree, 2), to="numpy"), {"w": BASE})
    del tree["w@@.1"]
    assert_refused(pickle.dumps(tree, 2), "slices of 'w'")


@pytest.mark.needs("torch", "paddle")
def test_checkpoints_open_without_their_frameworks(tmp_path):
    import paddle
    import torch

    torch.save({"w": torch.ones(2)}, tmp_path / "a")
    paddle.save({"w": paddle.ones([2])}, str(tmp_path / "b"))
    code = """
        import sys
        sys.modules["torch"] = sys.modules["paddle"] = None
        import interop
        print([interop.load(path) for path in sys.argv[1:]])
    """
    printed = run_isolated(code, str(tmp_path / "a"), str(tmp_path / "b"))
    assert printed == f"{[{'w': np.ones(2, np.float32)}] * 2}\n"
