"""What we write in torch's, NumPy's and Paddle's formats, as each owner reads it under its safe defaults."""

import collections
import dataclasses
import datetime
import io
import warnings
import zipfile

import numpy as np
import pytest
from storage_cases import assert_same_tree, plain_values

import interop
from interop.backend import STANDARD_DTYPES
from interop.testing import assert_close
from interop.testing.samples import assert_same, random_bits
from interop.testing.suite.isolation import run_isolated

W = np.arange(6, dtype=np.float32).reshape(2, 3)
SHAPES = [(2, 3), (), (0, 2)]
Pair = collections.namedtuple("Pair", "first second")


@pytest.fixture
def by_torch(tmp_path):
    import torch

    def through(tree):
        interop.save(tmp_path / "w.pt", tree)
        with torch.sparse.check_sparse_tensor_invariants(), warnings.catch_warnings(action="ignore"):
            return torch.load(tmp_path / "w.pt", weights_only=True, mmap=True)

    return through


@pytest.fixture
def by_paddle(tmp_path):
    import paddle

    def through(tree):
        interop.save(tmp_path / "w.pdparams", tree)
        return paddle.load(str(tmp_path / "w.pdparams"))

    return through


def values_without(*names):
    values = {key: value for key, value in plain_values().items() if key not in ("scalars", "sets", *names)}
    return values | {"set": {1, "a"}, "long": [*range(300), 0.5, 2**70]}


def assert_tensors(loaded, arrays, backend):
    assert list(loaded) == list(arrays)
    for name, array in arrays.items():
        assert interop.backend_of(loaded[name]) == backend
        assert_same(interop.to(loaded[name], "numpy"), array, name)


def arrays_of(dtypes):
    return {f"{dtype} {shape}": random_bits(dtype, shape) for dtype in sorted(dtypes) for shape in SHAPES}


@pytest.mark.needs("torch")
def test_torch_reads_every_dtype(by_torch):
    arrays = arrays_of({*STANDARD_DTYPES, "bfloat16", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e8m0fnu"})
    arrays |= {"strided": W.T[::-1], "pairs": interop.to(W[:, :2], "numpy", dtype="float4_e2m1fn")}
    assert_tensors(by_torch(arrays), arrays, "torch")
    assert_tensors(interop.loads(interop.dumps(arrays, format="torch")), arrays, "torch")


@pytest.mark.needs("torch")
def test_torch_reads_nesting_and_plain_values(by_torch):
    assert_same_tree(by_torch(values_without()), values_without())
    assert_same_tree(by_torch([np.float32(0.5), (np.int8(3),)]), [0.5, (3,)])
    assert_same(by_torch(W).numpy(), W)


@pytest.mark.needs("torch")
def test_a_state_dict_keeps_its_ties_and_versions_in_torch(by_torch):
    import torch

    def new_model():
        model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 2))
        model[2].weight = model[0].weight
        return model

    state = new_model().state_dict()
    loaded = by_torch({"model": state})["model"]
    assert loaded["0.weight"] is loaded["2.weight"]
    assert loaded._metadata == state._metadata
    assert_close(loaded, state, rtol=0, atol=0)
    new_model().load_state_dict(loaded)


@pytest.mark.needs("torch", "jax")
def test_one_immutable_value_is_two_tensors_in_torch(by_torch):
    first, second = by_torch([interop.to(W, "jax")] * 2)
    first.zero_()
    assert_same(second.numpy(), W)


@pytest.mark.needs("torch")
def test_torch_reads_its_sparse_layouts(by_torch):
    import torch

    dense, batch = torch.tensor([[0, 1, 0, 0], [2, 0, 0, 3.0]]), torch.eye(2).expand(3, 2, 2)
    with warnings.catch_warnings(action="ignore"):
        csr = dense.to_sparse_csr()
        forms = [dense.to_sparse(), dense.to_sparse(1), dense.bfloat16().to_sparse(), (dense * 0).to_sparse()]
        forms += [csr, dense.to_sparse_csc(), dense.to_sparse_bsr((1, 2)), dense.to_sparse_bsc((2, 2))]
        forms += [batch.to_sparse_csr(), (dense * 0).to_sparse_csr()]
        forms += [
            torch.sparse_coo_tensor([[1, 0, 1]], values, check_invariants=True) for values in (W[0], W.T)
        ]
        narrow = csr.crow_indices().int(), csr.col_indices().int()
        forms.append(torch.sparse_csr_tensor(*narrow, csr.values(), check_invariants=True))
    loaded = by_torch(forms)
    for got, form in zip(loaded, forms, strict=True):
        assert (got.layout, got.dense_dim(), got.dtype) == (form.layout, form.dense_dim(), form.dtype)
        assert torch.equal(got.to_dense(), form.to_dense())
    assert [x.is_coalesced() for x in (*loaded[:2], loaded[-2])] == [True, True, False]
    assert loaded[-1].col_indices().dtype == torch.int32


@pytest.mark.needs("torch")
def test_torch_reads_any_frameworks_tensors(by_torch, kit):
    tree = {"dense": kit.make(W)} if kit.capabilities.dense else {}
    tree |= {"sparse": kit.make_sparse(W, "coo")} if kit.has_sparse else {}
    for name, loaded in by_torch(tree).items():
        assert loaded.is_sparse == (name == "sparse")
        assert_same(loaded.to_dense().numpy(), W)


@pytest.mark.needs("paddle")
def test_paddle_reads_every_dtype(by_paddle):
    arrays = arrays_of({*STANDARD_DTYPES, "bfloat16"} - {"uint16", "uint32", "uint64"}) | {"strided": W.T}
    assert_tensors(by_paddle(arrays), arrays, "paddle")
    assert_tensors(by_paddle({"nested": arrays})["nested"], arrays, "paddle")
    for tree in (arrays, [arrays]):
        loaded = interop.loads(interop.dumps(tree, format="paddle"))
        assert_tensors(loaded if tree is arrays else loaded[0], arrays, "paddle")


@pytest.mark.needs("paddle")
def test_paddle_reads_plain_values_and_a_pair_that_looks_like_its_own(by_paddle):
    values = values_without("text", b"k")
    assert_same_tree(by_paddle(values), values)
    assert_same_tree(by_paddle([values]), [values])
    name, tensor = by_paddle(("name", W))
    assert name == "name"
    assert_same(tensor.numpy(), W)


@pytest.mark.needs("paddle")
def test_paddle_resumes_from_our_file(by_paddle):
    import paddle

    def run(resumes):
        paddle.seed(0)
        with paddle.utils.unique_name.guard():
            layer = paddle.nn.Linear(3, 2)
            adam = paddle.optimizer.Adam(paddle.optimizer.lr.StepDecay(0.1, 2), parameters=layer.parameters())
            for _ in range(3):
                (layer(paddle.to_tensor(W)) ** 2).sum().backward()
                adam.step()
                for part in (layer, adam) if resumes else ():
                    part.set_state_dict(by_paddle(part.state_dict()))
        return layer.weight.numpy()

    assert_same(run(resumes=True), run(resumes=False))


def test_numpy_reads_every_dtype_and_numbers(tmp_path):
    arrays = arrays_of(STANDARD_DTYPES) | {"strided": W.T, "模型/a.b": W.astype(">f4"), "": W, "file": W}
    numbers = {"step": 7, "rate": 0.5, "on": True, "scalar": np.float16(2)}
    interop.save(tmp_path / "w.NPZ", arrays | numbers, metadata={"a": "b"})
    expected = arrays | {"模型/a.b": W} | {name: np.array(number) for name, number in numbers.items()}
    with np.load(tmp_path / "w.NPZ") as loaded:
        assert_tensors(dict(loaded), expected, "numpy")
    mapped = interop.load(tmp_path / "w.NPZ", mmap=True)
    assert_tensors(mapped, expected, "numpy")
    assert mapped["strided"].ctypes.data % 64 == 0
    assert interop.loads(interop.dumps({}, format="npz")) == {}


@pytest.mark.needs("scipy")
@pytest.mark.parametrize("layout", ["csr", "coo", "lil"])
def test_scipy_reads_a_lone_sparse_matrix(layout):
    import scipy.sparse

    data = interop.dumps(scipy.sparse.csr_array(W).asformat(layout), format="npz")
    for loaded in (scipy.sparse.load_npz(io.BytesIO(data)), interop.loads(data)):
        assert loaded.format == layout.replace("lil", "coo")
        assert_same(loaded.toarray(), W)


@pytest.mark.parametrize("format", ["torch", "npz", "paddle"])
def test_interop_gets_back_ties_and_attributes(format):
    state = collections.OrderedDict(a=W, b=W, c=W.copy())
    state._metadata = {"": {"version": 2}}
    loaded = interop.loads(interop.dumps(state, format=format), to="numpy")
    assert_same_tree(loaded, state)
    assert loaded["a"] is loaded["b"] is not loaded["c"]
    assert loaded._metadata == state._metadata


@pytest.mark.parametrize("format", ["torch", "paddle"])
def test_classes_resume_by_name(format):
    @dataclasses.dataclass
    class State:
        pair: object
        step: int

    swapped = collections.namedtuple("Pair", "second first")
    loaded = interop.loads(interop.dumps(State(Pair(W, 1), 7), format=format), like=State(swapped(0, W), 0))
    assert (loaded.step, loaded.pair.second) == (7, 1)


DAY, RAGGED = datetime.date(2020, 1, 2), interop.Ragged(W, np.array([0, 2]))
REFUSED = [
    *((format, {"a": DAY}, "date") for format in ("torch", "npz", "paddle")),
    *((format, {"a": RAGGED}, "ragged") for format in ("torch", "npz", "paddle")),
    *((format, {"a": collections.deque([1])}, "deque") for format in ("torch", "paddle")),
    *((format, {"a": {frozenset()}}, "frozenset") for format in ("torch", "paddle")),
    ("torch", {"a": 1 << 3000}, "255 bytes"),
    ("paddle", {"a": W.astype("u2")}, "uint16, which Paddle would read as bfloat16"),
    ("paddle", {"a": W.astype("u8")}, "uint64"),
    ("paddle", {"a": np.ones((1,) * 10)}, "9 dimensions"),
    ("paddle", {"a": b"x"}, "bytes"),
    ("paddle", {"StructuredToParameterName@@": {}}, "keeps for itself"),
    ("npz", {"a": {"b": W}}, "nested"),
    ("npz", {"a": None}, "NoneType"),
    ("npz", {"a": 1 << 70}, "64 bits"),
    *(("npz", {key: W}, "the key") for key in (1, "a\0b", "a\\b", "\ud83d")),
    ("npz", {"a": W, "a.npy": W}, "both"),
]


@pytest.mark.parametrize(("format", "items", "message"), REFUSED, ids=lambda part: ascii(part)[:20])
def test_what_a_format_cannot_hold_is_refused_before_a_byte_is_written(format, items, message):
    file = io.BytesIO()
    with pytest.raises(interop.InteropError, match=f"{message}.*name the file .safetensors"):
        interop.save(file, {"first": W, **items}, format=format)
    assert not file.getvalue()


@pytest.mark.needs("ml_dtypes")
@pytest.mark.parametrize(
    ("format", "dtype"),
    [("npz", "bfloat16"), ("paddle", "float8_e4m3fn"), ("torch", "float8_e3m4"), ("torch", "float4_e2m1fn")],
)
def test_a_dtype_that_the_reader_lacks_is_refused(format, dtype):
    with pytest.raises(TypeError, match=rf"\['w'\].*{dtype}.*Cast it"):
        interop.dumps({"w": interop.to(W, "numpy", dtype=dtype)}, format=format)


def test_a_known_suffix_chooses_unless_format_does(tmp_path):
    endings = {"torch": [".pt", ".pth", ".pth.tar"], "npz": [".npz"], "paddle": [".pdparams", ".pdopt"]}
    for format, suffixes in (endings | {"ot": [".ot"], "safetensors": ["", ".ckpt", ".distcp"]}).items():
        for path in (tmp_path / f"w{suffix}" for suffix in suffixes):
            with path.open("wb") as file:
                interop.save(file, {"w": W})
            assert path.read_bytes() == interop.dumps({"w": W}, format=format)
            interop.save(path, {"w": W.astype("u2"), "day": DAY}, format="safetensors")
            assert_same_tree(interop.load(path), {"w": W.astype("u2"), "day": DAY})
    with pytest.raises(ValueError, match=r"\.h5 stands for a format that interop does not write"):
        interop.save(tmp_path / "w.h5", {"w": W})
    assert not (tmp_path / "w.h5").exists()


def test_an_archive_that_fails_midway_does_not_pass_for_a_whole_one():
    class Failing(io.BytesIO):
        def write(self, data):
            if len(data) == W.nbytes:
                raise KeyboardInterrupt
            return super().write(data)

    with pytest.raises(KeyboardInterrupt):
        interop.save(file := Failing(), {"a": W[0], "b": W}, format="npz")
    assert not zipfile.is_zipfile(file)


def test_the_writers_need_none_of_the_tools():
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["torch", "paddle", "scipy", "safetensors", "ml_dtypes"]))
        import numpy as np, interop
        for format in ("torch", "npz", "paddle"):
            print(interop.loads(interop.dumps({"w": np.arange(2)}, format=format), to="numpy")["w"])
    """
    assert run_isolated(code).splitlines() == ["[0 1]"] * 3
