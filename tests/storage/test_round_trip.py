"""What is stored in interop's own format comes back."""

import collections
import dataclasses
import enum
import importlib.util
import pickle
import warnings

import numpy as np
import pytest
from storage_cases import SAMPLES, assert_same_tree, header_of, index_dtype, plain_values

import interop
from interop._storage.records import tensors
from interop.testing.samples import DTYPES, assert_same, counting, random_bits
from interop.testing.suite.isolation import run_isolated

ROUTES = ["bytes", "zlib", "file", "mapped", "packed"]


@pytest.fixture(params=ROUTES)
def trip(request, tmp_path):
    """Stores a tree and brings it back, by each route."""

    def there_and_back(tree, to=None):
        if request.param == "packed":
            return interop.unpack(pickle.loads(pickle.dumps(interop.pack(tree), 5)), to=to)
        if request.param in ("bytes", "zlib"):
            return interop.loads(
                interop.dumps(tree, compress="zlib" if request.param == "zlib" else None), to=to
            )
        interop.save(tmp_path / "tree", tree)
        return interop.load(tmp_path / "tree", to=to, mmap=request.param == "mapped")

    return there_and_back


def has_sparse(*kits):
    return all(
        kit.capabilities.sparse and (kit.name != "numpy" or importlib.util.find_spec("scipy")) for kit in kits
    )


@pytest.mark.among(lambda kit: kit.capabilities.dense)
def test_every_dtype_and_shape_comes_back_in_its_framework(kit, trip):
    shapes = [(), (0, 3), (3, 5), (64,)]
    values = {(d, s): random_bits(d, s) for d in DTYPES if kit.holds(d) for s in shapes}
    loaded = trip({key: kit.make(array) for key, array in values.items()})
    assert list(loaded) == list(values)
    for key, array in values.items():
        assert kit.is_tensor(loaded[key])
        assert_same(kit.read(loaded[key]), array, str(key))


@pytest.mark.among(lambda source, target: source.capabilities.dense and target.capabilities.dense)
def test_any_framework_reads_any_other(source, target):
    values = [counting(d, (2, 3)) for d in DTYPES if source.holds(d) and target.holds(d)]
    loaded = interop.loads(interop.dumps([source.make(array) for array in values]), to=target.name)
    for tensor, array in zip(loaded, values, strict=True):
        assert target.is_tensor(tensor)
        assert_same(target.read(tensor), array)


def test_frameworks_mix_in_one_tree(kits, trip):
    dense = [kit for kit in kits if kit.capabilities.dense]
    loaded = trip([kit.make(counting("float32", (3,))) for kit in dense])
    assert list(map(interop.backend_of, loaded)) == [kit.name for kit in dense]


@pytest.mark.among(lambda kit: kit.capabilities.dense)
def test_views_are_stored_by_value(kit, trip):
    values = counting("float32", (3, 4, 5))
    views = [("whole", kit.make(values), values), *kit.views(values)]
    for loaded, (name, _, expected) in zip(trip([view for _, view, _ in views]), views, strict=True):
        assert_same(kit.read(loaded), expected, name)


@pytest.mark.parametrize("chunk", [8, 100, 1000])
def test_strided_and_swapped_arrays_are_written_in_chunks(chunk, monkeypatch):
    monkeypatch.setattr(tensors, "CHUNK_BYTES", chunk)
    base = random_bits("float64", (7, 6, 5))
    record = np.zeros(30, [("a", "u1"), ("b", "<i4")])
    record["b"] = np.arange(30)
    views = [base.T, base[::-1, :, ::2], base.astype(">f8"), np.broadcast_to(base[0, 0], (9, 5)), record["b"]]
    for loaded, view in zip(interop.loads(interop.dumps(views)), views, strict=True):
        assert_same(loaded, view)


@pytest.mark.among.with_args(has_sparse)
def test_sparse_tensors_move_between_frameworks(source, target):
    indices, values = (
        np.array([[0, 0, 0, 2], [3, 1, 3, 0]], index_dtype(source)),
        np.array([1, 0, 2, 4], np.float32),
    )
    for layout, tensor in source.sparse_forms(indices, values, (3, 4)):
        found, where, stored, shape = target.read_sparse(interop.loads(interop.dumps(tensor), to=target.name))
        assert found == (layout if target.capabilities.sparse.csr_index_dtypes else "coo")
        assert (where.tolist(), stored.tolist(), shape) == ([[0, 0, 2], [1, 3, 0]], [0, 3, 4], (3, 4))


# The layouts that come back as another, by framework and rank.
CHANGED_LAYOUTS = {("jax", "csc", 2): "coo", ("jax", "csr", 3): "coo"}


@pytest.mark.among(lambda kit: has_sparse(kit) and hasattr(kit, "other_sparse_forms"))
@pytest.mark.parametrize("shape", [(4, 6), (2, 4, 6)])
def test_sparse_layouts_come_back(kit, shape):
    dense = counting("float32", shape) * (np.arange(24).reshape(4, 6) % 5 == 0)
    with warnings.catch_warnings(action="ignore"):
        forms = list(kit.other_sparse_forms(dense))
    for name, tensor in forms:
        loaded, before = interop.loads(interop.dumps(tensor)), interop.spec(tensor)
        assert_same(interop.to(loaded, "numpy", layout="dense"), dense, name)
        assert interop.backend_of(loaded) == kit.name
        if kit.name in ("numpy", "torch", "paddle", "tensorflow", "jax"):
            expected = CHANGED_LAYOUTS.get((kit.name, before.layout, len(shape)), before.layout)
            assert interop.spec(loaded).layout == expected, name


@pytest.mark.among.with_args(has_sparse)
def test_sparse_tensors_without_entries_come_back(kit, trip):
    for layout, tensor in kit.sparse_forms(
        np.zeros((2, 0), index_dtype(kit)), np.zeros(0, np.float32), (3, 4)
    ):
        found = interop.spec(trip(tensor))
        assert (found.backend, found.layout, found.shape) == (kit.name, layout, (3, 4))


@pytest.mark.needs("torch")
def test_hybrid_tensors_keep_their_dense_dimensions():
    import torch

    embedding = torch.nn.Embedding(10, 3, sparse=True)
    embedding(torch.tensor([4, 1, 4])).sum().backward()
    loaded = interop.loads(interop.dumps(embedding.weight.grad))
    assert (loaded.indices().tolist(), loaded.values().tolist()) == ([[1, 4]], [[1] * 3, [2] * 3])


@pytest.mark.needs("scipy")
def test_an_invalid_sparse_tensor_is_refused_when_saved():
    import scipy.sparse

    matrix = scipy.sparse.csr_array(np.eye(2))
    matrix.indices[1] = 9
    with pytest.raises(interop.InteropError, match=r"x\['m'\].*out of range"):
        interop.dumps({"m": matrix})


def test_plain_values_keep_their_types_and_order(trip):
    tree = {**plain_values(), "long": [bytes(range(256)) * 1000, bytearray(70_000)], "huge": 7**9000}
    assert_same_tree(trip(tree), tree)
    assert_same_tree(trip(tree, to="numpy"), tree)
    for value in (None, 3, "text", [1, 2], np.arange(3), {}):
        assert_same_tree(trip(value), value)


def test_classes_come_back_as_plain_containers_and_values():
    @dataclasses.dataclass
    class State:
        step: int
        pair: tuple

    pair = collections.namedtuple("Pair", "a b")(enum.IntEnum("N", "one").one, enum.StrEnum("S", "x").x)
    tree = collections.OrderedDict(state=State(3, pair), counts=collections.defaultdict(int, a=2))
    expected = {"state": {"step": 3, "pair": (1, "x")}, "counts": {"a": 2}}
    assert_same_tree(interop.loads(interop.dumps(tree)), expected)


def test_names_that_clash_stay_apart(trip):
    keys = ["a.b", "a.b#1", "a.b#2", "__metadata__", "", 1, "1", "\ud800", "\\ud800", "tensor"]
    tree = {"a": {"b": np.array(-1)}, **{key: np.array(i) for i, key in enumerate(keys)}}
    assert_same_tree(trip(tree), tree)
    data = interop.dumps(tree)
    assert {"a.b", "a.b#1", "a.b#2", "", "1"} < set(header_of(data))


@pytest.mark.among(lambda kit: kit.capabilities.dense)
def test_tied_tensors_are_stored_once_and_come_back_tied(kit, trip):
    weight, twin = (kit.make(counting("float32", (100, 100))) for _ in range(2))
    loaded = trip({"in": weight, "out": [weight], "equal": twin})
    assert loaded["in"] is loaded["out"][0]
    assert kit.address(loaded["in"]) != kit.address(loaded["equal"])
    assert len(interop.dumps([weight, weight])) < 41_000


@pytest.mark.needs("torch")
def test_training_resumes_exactly(tmp_path):
    import torch

    def make():
        model = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.Dropout(), torch.nn.Linear(4, 5))
        model[2].weight = model[0].weight
        return model, torch.optim.Adam(model.parameters())

    def step(model, optimiser):
        optimiser.zero_grad()
        model(torch.arange(5)).square().sum().backward()
        optimiser.step()
        return model[0].weight.detach().clone()

    first, second = make(), make()
    step(*first)
    interop.save(tmp_path / "run", [first[0].state_dict(), first[1].state_dict(), torch.get_rng_state()])
    expected = step(*first)
    weights, moments, generator = interop.load(tmp_path / "run")
    assert weights["0.weight"] is weights["2.weight"]
    second[0].load_state_dict(weights)
    second[1].load_state_dict(moments)
    torch.set_rng_state(generator)
    assert torch.equal(step(*second), expected)


@pytest.mark.needs("torch")
def test_saving_leaves_its_argument_alone():
    import torch

    weight, lazy = torch.ones(3, requires_grad=True), torch.tensor([1 + 2j]).conj()
    tree = {"weight": weight, "lazy": lazy}
    assert interop.loads(interop.dumps(tree))["lazy"].item() == 1 - 2j
    assert (tree["weight"] is weight, weight.requires_grad, lazy.is_conj()) == (True, True, True)
    assert weight.untyped_storage().resizable()


def test_results_are_writable_and_independent_of_the_bytes():
    data = bytearray(interop.dumps(np.zeros(64)))
    loaded = interop.loads(data)
    loaded += 1
    assert not interop.loads(data).any()
    data.clear()  # would fail while anything still held it
    assert loaded.sum() == 64


@pytest.mark.parametrize(
    ("leaf", "message"),
    [
        (object(), "object cannot be stored"),
        (len, "cannot be stored"),
        (np.array(["a"]), "Strings are not numeric"),
        (np.array([None]), "Python objects"),
        (np.ma.masked_array([1], [True]), "masked"),
        (np.datetime64("2020"), "cannot be stored"),
        ({object(): 1}, "cannot be stored"),
        ({tuple(range(300)): 1}, "simpler key"),
    ],
)
def test_what_cannot_be_stored_is_refused_with_its_path(leaf, message):
    for store in (interop.dumps, interop.pack):
        with pytest.raises(interop.InteropError, match=rf"x\['a'\]\[0\].*{message}"):
            store({"a": [leaf]})


def test_nesting_stops_at_the_stated_limit():
    tree = np.ones(1)
    for _ in range(100):
        tree = {(("key",),): tree}
    assert_same_tree(interop.loads(interop.dumps(tree)), tree)
    with pytest.raises(ValueError, match="more than 100 deep"):
        interop.dumps([tree])


def test_cycles_and_exponential_sharing_are_refused():
    cycle, doubled = [], [0]
    cycle.append(cycle)
    for _ in range(60):
        doubled = [doubled, doubled]
    for tree, message in ((cycle, "holds itself"), (doubled, "shared containers")):
        with pytest.raises(interop.InteropError, match=message):
            interop.dumps(tree)


@pytest.mark.needs("torch")
def test_a_dtype_that_the_target_lacks_is_refused_with_a_way_forward():
    import torch

    data = interop.dumps({"w": torch.eye(2, dtype=torch.bfloat16).to_sparse()})
    with pytest.raises(TypeError, match=r"x\['w'\].*bfloat16.*load into another framework"):
        interop.loads(data, to="numpy")


def test_wrong_arguments_are_explained():
    data = interop.dumps(1)
    for call, message in [
        (lambda: interop.dumps(1, format="hdf5"), "format='hdf5' is not one of"),
        (lambda: interop.dumps(1, compress="gzip"), "not a codec"),
        (lambda: interop.loads(data, to="troch"), "Did you mean 'torch'"),
        (lambda: interop.loads(data, format="ot"), "the data is safetensors"),
        (lambda: interop.loads("model.pt"), "use interop.load"),
        (lambda: interop.load(data), "interop.loads"),
        (lambda: interop.load("model.pt", mmap="r"), "True or False"),
        (lambda: interop.save({"w": 1}, "model"), "first argument must be a path"),
        (lambda: interop.unpack(data), "what interop.pack returned"),
    ]:
        with pytest.raises(interop.InteropError, match=message):
            call()


@pytest.mark.needs("scipy", "ml_dtypes")
def test_a_file_of_version_1_still_opens():
    """The sample is never written again."""
    loaded = interop.load(SAMPLES / "version1.safetensors", to="numpy")
    assert_same_tree(loaded["plain"], plain_values())
    assert loaded["long bytes"] == bytes(range(256)) * 257
    assert sorted(loaded["dtypes"]) == DTYPES
    for dtype, array in loaded["dtypes"].items():
        assert_same(array, np.array([[1, 2], [4, 1]], np.float32).astype(dtype))
    assert loaded["tied"][0] is loaded["tied"][1]
    assert list(loaded["sparse"]) == ["coo", "csr", "csc", "bsr", "hybrid"]
    for layout, matrix in loaded["sparse"].items():
        assert matrix.toarray().tolist() == [[0, 1, 0, 0], [2, 0, 0, 3]]
        assert matrix.format == ("coo" if layout == "hybrid" else layout)


def test_a_reader_needs_only_the_framework_that_it_asks_for():
    """Without `to`, a framework that is not installed gives way to NumPy."""
    data = interop.dumps(np.arange(3)).replace(b"numpy", b"torch")
    code = """
        import sys
        sys.modules["torch"] = sys.modules["safetensors"] = None
        import interop
        print(repr(interop.loads(bytes.fromhex(sys.argv[1]))))
    """
    assert run_isolated(code, data.hex()) == "array([0, 1, 2])\n"
    assert interop.loads(data.replace(b"torch", b"other")).tolist() == [0, 1, 2]
