"""like= fills a template. lane_checkpoints.py resumes real training states with it."""

import collections
import dataclasses
import pickle

import numpy as np
import pytest
from storage_cases import assert_same_tree

import interop
from interop.testing.suite.isolation import run_isolated

W = np.arange(6, dtype=np.float32).reshape(2, 3)
Moments = collections.namedtuple("Moments", "count mean")


@dataclasses.dataclass(frozen=True)
class Model:
    weight: object
    activation: object
    rule: object = dataclasses.field(default=(len, 1), metadata={"static": True})

    def __call__(self, x):
        return self.activation(self.weight @ x)


@pytest.mark.among(lambda kit: kit.capabilities.dense)
def test_the_result_has_the_templates_containers_and_frameworks(kit):
    data = interop.dumps({"state": [Moments(3, W), ()], "host": W, "name": "run"})
    template = collections.OrderedDict(name="", host=W * 0, state=(Moments(0, kit.make(W * 0)), ()))
    loaded = interop.loads(data, like=template)
    assert (type(loaded), list(loaded), loaded["name"]) == (collections.OrderedDict, list(template), "run")
    moments, _ = loaded["state"]
    assert (type(moments), moments.count, kit.is_tensor(moments.mean)) == (Moments, 3, True)
    assert_same_tree([kit.read(moments.mean), loaded["host"]], [W, W])
    assert not kit.read(template["state"][0].mean).any()


def test_fields_and_positions_match_by_name_too():
    stored = {"0": {"mean": W, "count": np.array(3)}, "1": None}
    loaded = interop.loads(interop.dumps(stored), like=[Moments(0, W * 0), ()])
    assert_same_tree(loaded, [Moments(3, W), ()])


def test_the_template_brings_the_classes_of_a_pickle():
    template = [Moments(np.array(0, np.int32), W * 0), Model(W * 0, None, 1)]
    moments, model = interop.loads(pickle.dumps([Moments(3, W), Model(W, None, 1)]), like=template)
    assert_same_tree([moments, model.weight], [Moments(np.array(3, np.int32), W), W])


def test_a_models_code_is_not_stored_and_comes_from_the_template():
    data = interop.dumps(Model(W, np.tanh))
    assert_same_tree(interop.loads(data), {"weight": W, "rule": (None, 1)})
    loaded = interop.loads(data, like=Model(W * 0, abs))
    assert (loaded(np.ones(3)).tolist(), loaded.rule) == ([3, 12], (len, 1))


def test_every_mismatch_is_named_in_one_error():
    stored = {"extra": W, "shape": W, "kind": [W], "none": W, "list": [W, W], "ok": W}
    template = {"lost": W, "shape": W.T, "kind": W, "none": None, "list": [W], "ok": W}
    message = r"Missing: 'lost'\. Extra: 'list\.1', 'extra'\. "
    message += r"Misshapen: 'shape' .*\(2, 3\).*\(3, 2\).*'kind'.*'none'"
    with pytest.raises(ValueError, match=message):
        interop.loads(interop.dumps(stored), like=template)


def test_keys_specs_ties_and_the_stored_dtype():
    data = interop.dumps({"a": W, "b": W, "c": 1})
    loaded = interop.loads(data, keys=["[ab]"], like={"a": interop.Spec(shape=(2, 3)), "b": W.astype("f8")})
    assert_same_tree(loaded, {"a": W, "b": W})
    assert loaded["a"] is loaded["b"]


@pytest.mark.needs("torch")
def test_meta_tensors_and_a_conflicting_target():
    import torch

    template = torch.nn.Linear(3, 2, bias=False, device="meta").state_dict()
    assert torch.equal(interop.loads(interop.dumps({"weight": W}), like=template)["weight"], torch.tensor(W))
    with pytest.raises(ValueError, match=r"to= asks for numpy.*torch at 'weight'"):
        interop.loads(interop.dumps({"weight": W}), like=template, to="numpy")


@pytest.mark.needs("jax")
def test_jax_devices_shardings_abstract_arrays_and_random_keys():
    code = """
        import interop, jax, numpy as np
        jax.config.update("jax_num_cpu_devices", 2)
        W = np.arange(6, dtype=np.float32).reshape(2, 3)
        first, second = jax.devices("cpu")
        rows = jax.NamedSharding(jax.sharding.Mesh([first, second], "x"), jax.P("x"))
        template = {
            "placed": jax.device_put(W * 0, second),
            "sharded": jax.device_put(W * 0, rows),
            "abstract": jax.ShapeDtypeStruct(W.shape, W.dtype, sharding=rows),
            "free": jax.eval_shape(lambda: W),
        }
        key = jax.random.key(5, impl="rbg")
        data = interop.dumps({**dict.fromkeys(template, W), "key": key})
        loaded = interop.loads(data, like={**template, "key": jax.random.key(0, impl="rbg")})
        assert all(loaded[name].sharding == template[name].sharding for name in list(template)[:3])
        assert not loaded["free"].committed
        assert all(loaded[name].tolist() == W.tolist() for name in template)
        assert jax.random.uniform(loaded["key"]) == jax.random.uniform(key)
        print("done")
    """
    assert run_isolated(code) == "done\n"


def again(tree, like):
    return interop.loads(interop.dumps(tree), like=like)


def test_a_named_tuple_is_matched_by_name():
    swapped = collections.namedtuple("Moments", "mean count")
    assert again(Moments(1, 2), swapped(0, 0)) == swapped(mean=2, count=1)
    assert again(Moments(1, 2), {"mean": 0, "count": 0}) == {"mean": 2, "count": 1}
    assert (again(Moments(1, 2), [0, 0]), again((1, 2), swapped(0, 0))) == ([1, 2], (1, 2))
    with pytest.raises(ValueError, match=r"Missing: 'total'\. Extra: 'count'"):
        again(Moments(1, 2), collections.namedtuple("Moments", "total mean")(0, 0))


@pytest.mark.parametrize(
    ("stored", "empty"),
    [
        ([0.5, W], []),
        ((1, 2), ()),
        (collections.deque([1, 2]), collections.deque(maxlen=2)),
        ({0: {"step": W}}, {}),
        (collections.defaultdict(list, a=[1]), collections.defaultdict(list)),
        (collections.UserDict(a=1), collections.UserDict()),
    ],
)
def test_an_empty_container_takes_what_is_stored(stored, empty):
    loaded = again({"a": stored}, {"a": empty})["a"]
    assert (type(loaded), repr(loaded).replace(", maxlen=2", ""), len(empty)) == (
        type(empty),
        repr(stored),
        0,
    )


def test_an_empty_container_takes_only_what_it_can_hold():
    assert again({"1": "b", "0": "a"}, []) == ["a", "b"]
    nothing = collections.namedtuple("Nothing", "")()
    for stored, empty in (
        ([1, 2], collections.deque(maxlen=1)),
        ({"a": 1}, []),
        ([1], {}),
        ((1,), nothing),
        (W, []),
    ):
        with pytest.raises(ValueError, match="does not fit like="):
            again(stored, empty)


def test_a_spec_is_obeyed_if_it_names_a_dtype():
    stored, half = W.astype("f8"), interop.Spec(dtype="float16", shape=W.shape)
    template = [half, half, interop.Spec(dtype="float32", shape=W.shape), interop.Spec(shape=W.shape)]
    loaded = again([stored] * 4, template)
    assert_same_tree(loaded, [W.astype(dtype) for dtype in ("f2", "f2", "f4", "f8")])
    assert_same_tree(again(3, interop.Spec(dtype="int8")), np.array(3, "i1"))
    edges = np.array([np.nan, -np.inf, 65504, 1e-20])
    assert_same_tree(again(edges, interop.Spec(dtype="float16", shape=(4,))), edges.astype("f2"))


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        *((value, "int32") for value in (3_000_000_000, -(2**31) - 1, 2.0**31, 0.5, np.nan, np.inf)),
        (-1, "uint64"),
        (2**63, "int64"),
        (2.0**63, "int64"),
        (2, "bool"),
        (65536.0, "float16"),
        (70000, "float16"),
        (1e300, "complex64"),
        (1j, "float32"),
        pytest.param(1e39, "bfloat16", marks=pytest.mark.needs("ml_dtypes")),
        pytest.param(500.0, "float8_e4m3fn", marks=pytest.mark.needs("ml_dtypes")),
    ],
)
def test_a_cast_that_would_change_a_value_is_an_error(value, dtype):
    with pytest.raises(interop.InteropError, match=rf"x\['a'\].*does not fit {dtype}"):
        again({"a": np.array([value])}, {"a": interop.Spec(dtype=dtype, shape=(1,))})


@pytest.mark.among(lambda kit: kit.capabilities.dense and kit.holds("float16"))
def test_a_number_must_fit_the_templates_tensor(kit):
    for value, dtype in (
        (3_000_000_000, "int32"),
        (10**30, "int32"),
        (65536.0, "float16"),
        (2049, "float16"),
    ):
        with pytest.raises(interop.InteropError, match=f"does not fit {dtype}"):
            again(value, kit.make(np.zeros((), dtype)))
    assert_same_tree(kit.read(again(2**31 - 1, kit.make(np.zeros((), "i4")))), np.array(2**31 - 1, "i4"))


@pytest.mark.needs("scipy")
def test_a_sparse_tensor_is_cast_too():
    import scipy.sparse

    spec = interop.Spec(dtype="int8", shape=W.shape)
    assert_same_tree(again(scipy.sparse.csr_array(W), spec).toarray(), W.astype("i1"))
    repeated = scipy.sparse.coo_array(([100, 100], ([0, 0], [0, 0])), shape=W.shape)
    with pytest.raises(interop.InteropError, match="200 does not fit int8"):
        again(repeated, spec)


@pytest.mark.needs("jax", "torch")
def test_an_abstract_array_names_its_dtype_and_a_meta_tensor_does_not():
    import jax
    import torch

    assert again(W, jax.ShapeDtypeStruct(W.shape, "bfloat16")).dtype == "bfloat16"
    assert again(np.array(0.5, "f4"), jax.eval_shape(lambda: 0)) == 0.5
    assert again(W.astype("f2"), torch.empty(W.shape, device="meta")).dtype == torch.float16
